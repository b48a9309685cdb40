"""What `ask` returns: members that are built only where, and when, they are needed."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np


class Population(Protocol):
    def __len__(self) -> int: ...

    def members(self, start: int, stop: int) -> np.ndarray:
        """Parameters of a slice of the population, as float32 [P, D]."""


@dataclass(frozen=True)
class Dense:
    parameters: np.ndarray  # [P, D]

    def __len__(self) -> int:
        return len(self.parameters)

    def members(self, start: int, stop: int) -> np.ndarray:
        return np.array(self.parameters[start:stop], np.float32)


@dataclass(frozen=True)
class Seeded:
    """A mean, and one seed for each member or mirrored pair. Members 2i and 2i + 1 are mean ± σ·noise(i)."""

    mean: np.ndarray
    sigma: float | np.ndarray
    seeds: np.ndarray
    mirrored: bool = True
    last: np.ndarray | None = None  # takes the last slot, for elitism

    def __len__(self) -> int:
        return len(self.seeds) * (2 if self.mirrored else 1)

    def noise(self, index: int) -> np.ndarray:
        return np.random.Generator(np.random.SFC64(self.seeds[index])).standard_normal(len(self.mean), np.float32)

    def members(self, start: int, stop: int) -> np.ndarray:
        out = np.empty((stop - start, len(self.mean)), np.float32)
        for member in range(start, stop):
            index, negative = divmod(member, 2) if self.mirrored else (member, 0)
            if member == start or not negative:
                step = self.noise(index) * self.sigma
            out[member - start] = self.mean - step if negative else self.mean + step
        if self.last is not None and stop == len(self):
            out[-1] = self.last
        return out

    def combine(self, weights: np.ndarray) -> np.ndarray:
        """Σ weights[i] · noise(i), one row in memory at a time."""
        total = np.zeros(len(self.mean))
        for index in np.flatnonzero(weights):
            total += weights[index] * self.noise(int(index))
        return total
