"""The ask/tell interface."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from raywm import seeds
from raywm.errors import RunError
from raywm.schedules import Clock
from raywm.search.population import Population, Seeded
from raywm.search.shaping import repair
from raywm.stored import Tree


class Search(ABC):
    """`ask` depends only on the state, so a generation that failed can be asked for again."""

    learned: ClassVar[tuple[str, ...]] = ()  # The attributes that a checkpoint holds, beyond the mean.

    def __init__(self, settings: Any, mean: np.ndarray, seed: int) -> None:
        self.settings = settings
        self.seed = seed
        self.mean = np.array(mean, np.float32)
        self.shapes: Sequence[tuple[int, ...]] = [self.mean.shape]  # Of the arrays that lie in the mean.
        self.generation = 0
        self.clock = Clock()  # For the settings that follow a schedule.

    @property
    @abstractmethod
    def sigma(self) -> float:
        """The typical standard deviation of a parameter, for logs."""

    @abstractmethod
    def ask(self) -> Population: ...

    @abstractmethod
    def _update(self, population: Any, scores: np.ndarray) -> None: ...

    def _update_flat(self, population: Any, scores: np.ndarray) -> None:  # noqa: B027
        """Called in place of `_update` when all scores are equal."""

    def tell(self, population: Population, scores: np.ndarray) -> bool:
        """Learn from a generation. False if all scores were equal, which teaches nothing and moves nothing."""
        if np.shape(scores) != (len(population),):
            raise ValueError(f"expected {len(population)} scores, got shape {np.shape(scores)}")
        if not np.isfinite(scores).any():
            raise RunError("Every member scored NaN or infinity. Check the environment's rewards and observations.")
        scores = repair(scores)
        informative = bool(np.ptp(scores) > 0)
        if informative:
            self._update(population, scores)
        else:
            self._update_flat(population, scores)
        self.generation += 1
        return informative

    def state(self) -> Tree:
        state = {name: getattr(self, name) for name in ("mean", "generation", *self.learned)}
        return {**state, "method": self.settings.method, "sigma_setting": self.settings.sigma}

    def load(self, state: Tree) -> None:
        for name in ("mean", "generation", *self.learned):
            setattr(self, name, dict(state[name]) if isinstance(state[name], dict) else state[name])
        if state["sigma_setting"] != self.settings.sigma:
            self._widen(self.settings.sigma / state["sigma_setting"])

    def _widen(self, factor: float) -> None:  # noqa: B027
        """Scale a learned deviation, so that a `sigma` mutated by PBT takes effect."""

    def _sample(self, sigma: float | np.ndarray, last: np.ndarray | None = None) -> Seeded:
        mirrored = self.settings.population % 2 == 0
        count = self.settings.population // (2 if mirrored else 1)
        return Seeded(self.mean, sigma, self._noise_seeds(count), mirrored, last)

    def _noise_seeds(self, count: int) -> np.ndarray:
        return seeds.rng(self.seed, seeds.Purpose.NOISE, self.generation).integers(2**63, size=count)

    def _penalised(self, population: Population, scores: np.ndarray) -> np.ndarray:
        if not self.settings.weight_decay:
            return scores
        sizes = [np.square(population.members(index, index + 1)).mean() for index in range(len(population))]
        return scores - self.settings.weight_decay * np.array(sizes)
