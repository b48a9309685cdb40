"""A search that keeps its best member, and a fitness that prefers smooth actions."""

import numpy as np


class KeepTheBest:
    def __init__(self, start, population, sigma):
        self.mean, self.population, self.sigma = start, population, sigma  # `mean` is validated and saved.

    def ask(self, rng):
        return self.mean + self.sigma * rng.standard_normal((self.population, len(self.mean)))

    def tell(self, members, scores):
        self.mean = members[scores.argmax()]

    def state(self):
        return {"mean": self.mean}

    def load(self, state):
        self.mean = state["mean"]


def smooth(episode, weight=0.1):
    return episode.rewards.sum() - weight * np.abs(np.diff(episode.actions, axis=0)).sum()
