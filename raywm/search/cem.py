"""The separable cross-entropy method."""

import numpy as np

from raywm.search.base import Search
from raywm.search.population import Population, Seeded
from raywm.search.settings import CEMSettings


class CEM(Search):
    """As CEM-RL's authors ran it (Pourchot and Sigaud 2019)."""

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
        # λ_i ∝ log((1 + K)/i). The new mean is Σ λ_i z_i, and the scatter Σ λ_i (z_i − μ)² is about the old mean μ.
        weights = np.log((count + 1) / np.arange(1, count + 1))
        mean = np.zeros(len(self.mean))
        scatter = np.zeros(len(self.mean))
        for weight, index in zip(weights / weights.sum(), elites, strict=True):
            member = population.members(index, index + 1)[0]
            mean += weight * member
            scatter += weight * np.square(member - self.mean)
        self.damping = settings.damping_decay * self.damping + (1 - settings.damping_decay) * settings.damping_floor
        self.mean = mean.astype(np.float32)
        self.variance = (self._variance_from(scatter, count) + self.damping).astype(np.float32)
        self.champion = population.members(elites[0], elites[0] + 1)[0] if settings.elitism else None

    def _variance_from(self, scatter: np.ndarray, elites: int) -> np.ndarray:
        """The weights already sum to 1, so this shrinks the noise quickly. CEM-RL's gradient steps widen it again."""
        return scatter / elites

    def _widen(self, factor: float) -> None:
        self.variance = self.variance * factor**2


class PlainCEM(CEM):
    """`search.method: cem`. With no gradient steps to widen it, the variance must be the elites' own."""

    def _variance_from(self, scatter: np.ndarray, elites: int) -> np.ndarray:
        return scatter
