"""The Tune driver: the Trainable, searchers, schedulers and cluster submission."""
