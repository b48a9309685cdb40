"""What `ask` returns: members that are built only where, and when, they are needed."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

PART_DRAWS = 2**20  # The normal numbers in one part of a sum of noise, about 12 ms of work.
SUM_BYTES = 64 * 2**20  # The most that all parts' results may take, as they can reach the driver at once.
SEEDING_DRAWS = 2000  # Seeding a generator takes as long as this many draws.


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


def unflatten(vectors: np.ndarray, shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
    """Views of the rows [P, D] as one [P, *shape] array for each shape."""
    arrays = []
    start = 0
    for shape in shapes:
        stop = start + math.prod(shape)
        arrays.append(vectors[:, start:stop].reshape(len(vectors), *shape))
        start = stop
    return arrays


def standard_noise(seed: int, size: int) -> np.ndarray:
    return np.random.Generator(np.random.SFC64(seed)).standard_normal(size, np.float32)


@dataclass(frozen=True)
class NoiseSum:
    """A job: Σ weights[i] · noise(seeds[i]), one row in memory at a time."""

    seeds: np.ndarray
    weights: np.ndarray
    size: int

    def run(self, models: object = None) -> np.ndarray:
        total = np.zeros(self.size)
        for seed, weight in zip(self.seeds, self.weights, strict=True):
            total += weight * standard_noise(seed, self.size)
        return total


@dataclass(frozen=True)
class Seeded:
    """A mean, and one seed for each member or mirrored pair. Members 2i and 2i + 1 are mean ± σ·noise(i)."""

    mean: np.ndarray
    sigma: float | np.ndarray
    seeds: np.ndarray
    mirrored: bool = True
    last: np.ndarray | None = None  # Takes the last slot, for elitism.
    map_jobs: Callable[[list[NoiseSum]], Iterable[np.ndarray]] | None = None  # Runs the parts of a large sum.

    def __len__(self) -> int:
        return len(self.seeds) * (2 if self.mirrored else 1)

    def noise(self, index: int) -> np.ndarray:
        return standard_noise(self.seeds[index], len(self.mean))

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
        """Σ weights[i] · noise(i). Its parts follow from the sizes alone, so the bits never depend on who sums them."""
        used = np.flatnonzero(weights)
        size = len(self.mean)
        most_parts = max(1, SUM_BYTES // (8 * size))
        rows = max(16, PART_DRAWS // (size + SEEDING_DRAWS), math.ceil(len(used) / most_parts))
        parts = [NoiseSum(self.seeds[at], weights[at], size) for at in np.split(used, range(rows, len(used), rows))]
        sums = self.map_jobs(parts) if self.map_jobs and len(parts) > 1 else (part.run() for part in parts)
        return sum(sums, np.zeros(size))
