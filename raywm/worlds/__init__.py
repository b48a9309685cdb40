"""Anything that resets and steps as a batch."""
