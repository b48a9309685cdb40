"""Running observation statistics."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

CLIP = 10.0


@dataclass(frozen=True)
class Normaliser:
    """Count, mean and summed squared deviation of each feature. Immutable: merging gives a new one."""

    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(*np.zeros((3, size)))

    @classmethod
    def of(cls, observations: np.ndarray) -> Self:  # [B, O]
        usable = np.abs(observations) < 1e100  # finite, and still so when squared
        if usable.all():
            mean = observations.mean(0)
            return cls(np.full(len(mean), float(len(observations))), mean, np.square(observations - mean).sum(0))
        count = usable.sum(0, np.float64)
        mean = np.where(usable, observations, 0).sum(0) / np.maximum(count, 1)
        return cls(count, mean, np.square(np.where(usable, observations, mean) - mean).sum(0))

    def merge(self, other: "Normaliser") -> "Normaliser":
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        return Normaliser(count, self.mean + gap * share, self.squares + other.squares + gap**2 * self.count * share)

    @cached_property
    def scale(self) -> np.ndarray:
        """1/std. The test for a constant feature is relative, so that tiny but varying ones still count."""
        std = np.sqrt(self.squares / np.maximum(self.count, 1))
        return 1 / np.where(std > 1e-12 * np.abs(self.mean) + 1e-30, std, np.maximum(1, 1e-6 * np.abs(self.mean)))

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        x = observations - self.mean
        x *= self.scale
        return np.fmin(np.fmax(x, -CLIP, out=x), CLIP, out=x).astype(np.float32)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"count": self.count, "mean": self.mean, "squares": self.squares}
