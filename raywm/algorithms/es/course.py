"""The rules by which `search.method: auto` chooses its settings, and changes them when progress stalls.

A trial is a series of attempts. An attempt that stalls is first given more episodes, and is then replaced by one
with another network or wider noise. The rules read steps and returns, never a clock, so a run repeats exactly.
"""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from raywm.search.settings import ARSSettings, AutoSettings, OpenESSettings, SearchBase
from raywm.stored import Tree

if TYPE_CHECKING:
    from raywm.algorithms.es.settings import ESExperiment

REVIEW_EVERY = 10  # Generations. A review plays the search's mean on a fixed set of training episodes.
REVIEW_EPISODES = 32
PATIENCE = 3  # The fewest reviews without a gain that make a stall.
LEAST_GAIN = 0.02  # As a share of what the attempt has gained so far.
LINEAR_LEAST_GAIN = 0.2  # As a share of the spread of returns. Smaller gains are not worth a larger network's wait.
REFINEMENTS = 3  # Stalls that an attempt may have before the one that ends it.
LINEAR_REFINEMENTS = 1  # A linear policy that stalls twice has most likely reached its limit.
GENERATION_STEPS = 5_000  # A generation of short, noisy episodes grows to about this many steps.
MOST_EFFORT = 16
WIDER = (1, 4, 0.3)  # Factors on the noise, which rounds of attempts take in turn.
# With tanh, the search often settles for what a linear policy can do.
HIDDEN_LAYERS: Tree = {"kind": "mlp", "hidden": (32, 32), "activation": "relu"}


@dataclass(frozen=True)
class Course:
    attempt: int = 0
    refinements: int = 0
    effort: int = 1  # The factor on a generation's episodes.
    noisy: bool = False  # Whether one policy's episodes differed at the latest review.
    reviews: int = 0  # In this attempt, as are the three below.
    first: float | None = None
    best: float | None = None
    reviews_since_gain: int = 0

    def after_review(self, fitness: float, spread: float, leads: bool, linear: bool) -> Self:
        """`spread` is the deviation of the review's returns.

        `leads` if no earlier attempt did better than this one, and `linear` if a larger network is to follow.
        """
        noisy = spread > 0
        course = replace(self._noting(fitness, LINEAR_LEAST_GAIN * spread if linear else 0), noisy=noisy)
        # An attempt that has climbed for long may also rest for long.
        if course.reviews_since_gain < max(PATIENCE, course.reviews // 3):
            return course
        if leads and course.has_gained and self.refinements < (LINEAR_REFINEMENTS if linear else REFINEMENTS):
            return replace(course, refinements=self.refinements + 1, reviews_since_gain=0)
        return type(self)(self.attempt + 1, noisy=noisy)

    def after_generation(self, steps: float) -> Self:
        """`steps` is what the generation would have taken at an effort of 1."""
        # Powers of two keep the effort from changing at every generation.
        doublings = max(0, round(math.log2(GENERATION_STEPS / steps))) if self.noisy else 0
        return replace(self, effort=min(MOST_EFFORT, 2 ** (doublings + self.refinements)))

    def _noting(self, fitness: float, least_gain: float) -> Self:
        course = replace(self, reviews=self.reviews + 1, reviews_since_gain=self.reviews_since_gain + 1)
        if not math.isfinite(fitness):
            return course
        if self.first is None or self.best is None:
            return replace(course, first=fitness, best=fitness, reviews_since_gain=0)
        if fitness > self.best + max(least_gain, LEAST_GAIN * (self.best - self.first)):
            return replace(course, best=fitness, reviews_since_gain=0)
        return course

    @property
    def has_gained(self) -> bool:
        return self.best != self.first

    def is_linear(self, chooses: tuple[str, ...]) -> bool:
        """Where the network is open, a linear one goes first in each round: it learns fastest, if it is enough."""
        return "policy" in chooses and self.attempt % 2 == 0

    def widening(self, chooses: tuple[str, ...]) -> float:
        attempts_in_a_round = 2 if "policy" in chooses else 1
        return WIDER[self.attempt // attempts_in_a_round % len(WIDER)]


def plain_settings(settings: "ESExperiment", course: Course, inputs: int) -> "ESExperiment":
    """What `auto` trains with at this point of its course, on observations of `inputs` numbers.

    Both searches let each pair meet its own episodes. CMA-ES, whose members all meet the same, follows luck too often.
    """
    given = settings.search
    assert isinstance(given, AutoSettings)
    policy = settings.policy
    if "policy" in given.chooses:
        policy = policy.model_copy(update={"kind": "linear"} if course.is_linear(given.chooses) else HIDDEN_LAYERS)
    linear = policy.kind == "linear"
    sigma = given.sigma
    if "sigma" in given.chooses:
        # Standardised inputs add their noise up, so an action's noise grows with the root of their number.
        usual = 0.2 / math.sqrt(inputs) if linear else 0.1
        sigma = usual * course.widening(given.chooses) * 0.5**course.refinements
    # With half the members and longer steps, the chosen MLP settles less often for the first habit that pays.
    bold = "policy" in given.chooses and not linear
    population = given.population
    episodes = settings.episodes
    # New members bring new directions as well as new episodes.
    if "population" in given.chooses:
        population = (2 * math.ceil(population / 4) if bold else population) * course.effort
    elif "episodes" in given.chooses:
        episodes *= course.effort
    shared = {"population": population, "sigma": sigma, "weight_decay": given.weight_decay}
    search: SearchBase
    if linear:
        search = ARSSettings(**shared, top=max(1, population // 4), learning_rate=0.4 * sigma)
    else:
        search = OpenESSettings(**shared, sigma_decay=1, learning_rate=(0.5 if bold else 0.3) * sigma)
    return settings.model_copy(update={"policy": policy, "search": search, "episodes": episodes})
