"""Reaching a cluster's head, and sending it work."""
