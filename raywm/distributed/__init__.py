"""Where work runs: Ray's start, Tune, the pool and its actors, and clusters."""
