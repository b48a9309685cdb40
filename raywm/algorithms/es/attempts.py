"""The rules by which `search.method: auto` chooses its settings, and changes them when progress stalls.

A trial is a series of attempts. An attempt that stalls first gets less noise and more episodes, and is then replaced
by one with another network or wider noise. The rules read steps and returns, never a clock, so a run repeats exactly.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

from raywm.search.settings import ARSSettings, AutoSettings, OpenESSettings
from raywm.stored import Tree

REVIEW_EVERY = 10  # Generations. A review plays the search's mean on a fixed set of training episodes.
REVIEW_EPISODES = 32
# Seconds. Usual simulators are ten times faster or more, so that a busy machine does not make them seem costly.
COSTLY_STEP = 0.002
COSTLY_REVIEW_EVERY = 20  # Generations that overlap each gain less, so an attempt is given more of them.
COSTLY_REVIEW_EPISODES = 16
COSTLY_LAG = 3  # The generations that it takes to fill the workers while one long episode ends.
PATIENCE = 3  # The fewest reviews without a gain that make a stall.
LEAST_GAIN = 0.02  # As a share of what the attempt has gained so far.
LINEAR_LEAST_GAIN = 0.2  # As a share of the returns' deviation. Smaller gains are not worth a larger network's wait.
STALLS = 3  # Those that an attempt may have before the one that ends it.
LINEAR_STALLS = 1  # A linear policy that stalls twice has most likely reached its limit.
GENERATION_STEPS = 5_000  # A generation of short, noisy episodes grows to about this many steps.
MOST_MULTIPLIER = 16
WIDER = (1, 4, 0.3)  # Factors on the noise, which rounds of attempts take in turn.
# With tanh, the search often settles for what a linear policy can do.
HIDDEN_LAYERS: Tree = {"kind": "mlp", "hidden": (32, 32), "activation": "relu"}


@dataclass(frozen=True)
class Attempt:
    number: int = 0
    stalls: int = 0
    multiplier: int = 1  # On a generation's episodes.
    noisy: bool = False  # Whether one policy's episodes differed at the latest review.
    reviews: int = 0
    first: float | None = None  # The fitness at its first review.
    best: float | None = None
    reviews_since_gain: int = 0

    def after_review(self, fitness: float, deviation: float, leads: bool, linear: bool) -> Self:
        """`deviation` is that of the review's returns.

        `leads` if no earlier attempt did better than this one, and `linear` if a larger network is to follow.
        """
        least_gain = LINEAR_LEAST_GAIN * deviation if linear else 0
        attempt = replace(self._noting(fitness, least_gain), noisy=deviation > 0)
        if not attempt._has_stalled:
            return attempt
        has_gained = attempt.best != attempt.first
        if leads and has_gained and self.stalls < (LINEAR_STALLS if linear else STALLS):
            return replace(attempt, stalls=self.stalls + 1, reviews_since_gain=0)
        return type(self)(self.number + 1, noisy=attempt.noisy)

    def after_generation(self, steps: float) -> Self:
        """`steps` is what the generation would have taken with a multiplier of 1."""
        # Powers of two keep the multiplier from changing at every generation.
        doublings = max(0, round(math.log2(GENERATION_STEPS / steps))) if self.noisy else 0
        return replace(self, multiplier=min(MOST_MULTIPLIER, 2 ** (doublings + self.stalls)))

    @property
    def may_stall(self) -> bool:
        """Whether the next review could change the settings."""
        return self._noting(math.nan, 0)._has_stalled

    @property
    def _has_stalled(self) -> bool:
        # An attempt that has climbed for long may also rest for long.
        return self.reviews_since_gain >= max(PATIENCE, self.reviews // 3)

    def _noting(self, fitness: float, least_gain: float) -> Self:
        attempt = replace(self, reviews=self.reviews + 1, reviews_since_gain=self.reviews_since_gain + 1)
        if not math.isfinite(fitness):
            return attempt
        if self.first is None or self.best is None:
            return replace(attempt, first=fitness, best=fitness, reviews_since_gain=0)
        if fitness > self.best + max(least_gain, LEAST_GAIN * (self.best - self.first)):
            return replace(attempt, best=fitness, reviews_since_gain=0)
        return attempt

    def tries_linear(self, given: AutoSettings) -> bool:
        """Where the network is open, a linear one goes first in each round: it learns fastest, if it is enough."""
        return "policy" in given.chooses and self.number % 2 == 0

    def network(self, given: AutoSettings) -> Tree:
        """The changes to the `policy` settings."""
        if "policy" not in given.chooses:
            return {}
        return {"kind": "linear"} if self.tries_linear(given) else HIDDEN_LAYERS

    def episodes(self, given: AutoSettings, episodes: int) -> int:
        """New members bring new directions as well as new episodes, so these grow only if the population cannot."""
        grows = "episodes" in given.chooses and "population" not in given.chooses
        return episodes * self.multiplier if grows else episodes

    def search(self, given: AutoSettings, linear: bool, inputs: int) -> ARSSettings | OpenESSettings:
        """Both let each pair meet its own episodes. CMA-ES, whose members all meet the same, follows luck too often."""
        sigma = self._sigma(linear, inputs, "policy" in given.chooses) if "sigma" in given.chooses else given.sigma
        # With half the members and longer steps, the chosen MLP settles less often for the first habit that pays.
        bold = "policy" in given.chooses and not linear
        population = given.population
        if "population" in given.chooses:
            population = (2 * math.ceil(population / 4) if bold else population) * self.multiplier
        shared = {"population": population, "sigma": sigma, "weight_decay": given.weight_decay}
        if linear:
            return ARSSettings(method="ars", **shared, top=max(1, population // 4), learning_rate=0.4 * sigma)
        return OpenESSettings(method="openes", **shared, sigma_decay=1, learning_rate=(0.5 if bold else 0.3) * sigma)

    def _sigma(self, linear: bool, inputs: int, alternates: bool) -> float:
        # Standardised inputs add their noise up, so an action's noise grows with the root of their number.
        usual = 0.2 / math.sqrt(inputs) if linear else 0.1
        rounds = self.number // 2 if alternates else self.number
        return usual * WIDER[rounds % len(WIDER)] * 0.5**self.stalls
