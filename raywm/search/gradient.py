"""Searches that estimate a gradient from mirrored pairs: OpenES, NES, ARS and PGPE."""

from typing import Any, ClassVar

import numpy as np

from raywm.schedules import rate_at
from raywm.search import optimisers
from raywm.search.base import Search
from raywm.search.low_rank import LowRank
from raywm.search.population import Seeded
from raywm.search.shaping import centred_ranks, pair_differences, utilities
from raywm.stored import Tree


class GradientSearch(Search):
    learned: ClassVar[tuple[str, ...]] = ("optimiser",)

    def __init__(self, settings: Any, mean: np.ndarray, seed: int) -> None:
        super().__init__(settings, mean, seed)
        self.optimiser: Tree = {}

    def _decayed(self, name: str) -> float:
        start = rate_at(getattr(self.settings, name), self.clock)
        decay = getattr(self.settings, f"{name}_decay")
        floor = getattr(self.settings, f"{name}_floor")
        return max(start * decay**self.generation, min(start, floor))

    @property
    def sigma(self) -> float:
        return self._decayed("sigma")

    def ask(self) -> Seeded | LowRank:
        if not self.settings.rank:
            return self._sample(self.sigma)
        pairs = self._noise_seeds(self.settings.population // 2)
        return LowRank(self.mean, self.sigma, pairs, self.shapes, self.settings.rank)

    def _ascend(self, gradient: np.ndarray) -> None:
        step = self._step(gradient - self.settings.weight_decay * self.mean, self._decayed("learning_rate"))
        self.mean = (self.mean + step).astype(np.float32)

    def _step(self, gradient: np.ndarray, rate: float) -> np.ndarray:
        return rate * gradient


class OpenES(GradientSearch):
    """g = Σ F_i n_i / (Nσ), with centred ranks F (Salimans et al. 2017, algorithm 1)."""

    def _update(self, population: Seeded | LowRank, scores: np.ndarray) -> None:
        weights = pair_differences(centred_ranks(scores))
        # If every pair ties, Adam would turn weight decay alone into a full step.
        if weights.any():
            self._ascend(population.combine(weights) / (len(scores) * self.sigma))

    def _step(self, gradient: np.ndarray, rate: float) -> np.ndarray:
        return optimisers.adam(self.optimiser, gradient, rate)


class NES(GradientSearch):
    """g = Σ u_i n_i / σ, with log-rank utilities u (Wierstra et al. 2014)."""

    def _update(self, population: Seeded | LowRank, scores: np.ndarray) -> None:
        self._ascend(population.combine(pair_differences(utilities(scores))) / self.sigma)


class ARS(GradientSearch):
    """g = Σ (r⁺ − r⁻) n / (b·σ_R), over the best b pairs (Mania et al. 2018, algorithm 2)."""

    def _update(self, population: Seeded | LowRank, scores: np.ndarray) -> None:
        pairs = scores.reshape(-1, 2)
        count = self.settings.top or max(1, len(pairs) // 2)
        top = np.argsort(-pairs.max(1), kind="stable")[:count]
        deviation = pairs[top].std()
        if deviation:
            weights = np.zeros(len(pairs))
            weights[top] = pair_differences(scores)[top] / (len(top) * deviation)
            self._ascend(population.combine(weights))


class PGPE(GradientSearch):
    """The mean follows each pair's difference, and σ each pair's level (Sehnke et al. 2010, symmetric sampling)."""

    learned = ("optimiser", "sigmas")

    def __init__(self, settings: Any, mean: np.ndarray, seed: int) -> None:
        super().__init__(settings, mean, seed)
        self.sigmas = np.full(len(mean), settings.sigma, np.float32)

    @property
    def sigma(self) -> float:
        return float(self.sigmas.mean())

    def ask(self) -> Seeded:
        return self._sample(self.sigmas)

    def _update(self, population: Seeded, scores: np.ndarray) -> None:
        fitness = centred_ranks(scores) if self.settings.ranks else scores
        differences = pair_differences(fitness) / 2
        levels = fitness.reshape(-1, 2).mean(1) - fitness.mean()
        toward_mean = np.zeros(len(self.mean))
        toward_sigma = np.zeros(len(self.mean))
        for pair in range(len(levels)):
            # With e = σ·n, the paper's (e² − σ²)/σ is σ(n² − 1).
            noise = population.noise(pair)
            toward_mean += differences[pair] * noise
            toward_sigma += levels[pair] * (noise * noise - 1)
        if differences.any():
            self._ascend(self.sigmas * toward_mean / len(levels))
        change = rate_at(self.settings.sigma_learning_rate, self.clock) * toward_sigma / len(levels)
        limit = self.settings.sigma_max_change
        self.sigmas = (self.sigmas * (1 + change.clip(-limit, limit))).astype(np.float32)

    def _step(self, gradient: np.ndarray, rate: float) -> np.ndarray:
        if self.settings.optimizer == "adam":
            return optimisers.adam(self.optimiser, gradient, rate)
        max_speed = self.settings.max_speed or 2 * rate
        return optimisers.clipup(self.optimiser, gradient, rate, max_speed, self.settings.momentum)

    def _widen(self, factor: float) -> None:
        self.sigmas = self.sigmas * factor
