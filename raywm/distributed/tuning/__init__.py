"""The Tune driver: the Trainable, searchers and schedulers."""
