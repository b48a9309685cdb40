"""Replay, k-step windows and Parquet episodes."""
