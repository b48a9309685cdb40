"""Networks that act, and the policy file."""
