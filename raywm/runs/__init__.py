"""Experiment files, the trial loop, and the run folder."""
