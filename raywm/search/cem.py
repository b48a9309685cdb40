"""The separable cross-entropy method, as CEM-RL uses it."""

import numpy as np

from raywm.search.base import Search
from raywm.search.population import Population, Seeded
from raywm.search.settings import CEMSettings


class CEM(Search):
    learned = ("variance", "damping", "champion")

    def __init__(self, settings: CEMSettings, mean: np.ndarray, seed: int) -> None:
        super().__init__(settings, mean, seed)
        self.variance = np.full(len(mean), settings.sigma**2, np.float32)
        self.damping = settings.damping
        self.champion: np.ndarray | None = None

    @property
    def sigma(self) -> float:
        return float(np.sqrt(self.variance).mean())

    def ask(self) -> Seeded:
        return self._sample(np.sqrt(self.variance), self.champion)

    def _update(self, population: Population, scores: np.ndarray) -> None:
        settings = self.settings
        count = settings.elites or len(scores) // 2
        elites = np.argsort(-self._penalised(population, scores), kind="stable")[:count]
        weights = np.log((count + 1) / np.arange(1, count + 1))
        mean, spread = np.zeros((2, len(self.mean)))
        for weight, index in zip(weights / weights.sum(), elites, strict=True):
            member = population.members(index, index + 1)[0]
            mean += weight * member
            spread += weight * np.square(member - self.mean)  # about the old mean
        self.damping = settings.damping_decay * self.damping + (1 - settings.damping_decay) * settings.damping_floor
        self.mean, self.variance = mean.astype(np.float32), (spread / count + self.damping).astype(np.float32)
        self.champion = population.members(elites[0], elites[0] + 1)[0] if settings.elitism else None

    def _widen(self, factor: float) -> None:
        self.variance = self.variance * factor**2
