"""Anything that resets and steps as a batch."""

ABSENT = "logs"  # The `env.id` that a run with `data` and no environment records.
