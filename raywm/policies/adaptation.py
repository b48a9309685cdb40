"""ES-MAML's inner loop: U(θ, task), from a few episodes of the task."""

from collections.abc import Callable
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from raywm import seeds
from raywm.errors import InputError
from raywm.search.shaping import pair_differences, repair
from raywm.settings import Settings

# Scores candidates [P, K, D] at an inner step, giving [P, K].
Query = Callable[[np.ndarray, int], np.ndarray]


class AdaptSettings(Settings):
    method: Literal["gradient", "hill-climb"] = "hill-climb"
    """Step along the ES gradient of the task, or move to the best query."""
    queries: int = Field(10, ge=2, le=10_000)
    """Episodes played at each inner step."""
    steps: int = Field(3, ge=1, le=1000)
    """Inner steps."""
    sigma: PositiveFloat = 0.1
    """Standard deviation of the queries' noise."""
    learning_rate: PositiveFloat = 0.05
    """For `gradient`: the step size along the gradient of standardised returns."""

    read_if: ClassVar = {"learning_rate": ("method", "gradient")}

    @model_validator(mode="after")
    def _whole_pairs(self) -> Self:
        if self.method == "gradient" and self.queries % 2:
            raise InputError(f"must be even, as queries are mirrored pairs. Use {self.queries + 1}.", "queries")
        return self


def query_seed(task: int, step: int) -> int:
    """The episode seed that all queries of an inner step share. It is not the seed of the scored episode."""
    return seeds.episode(int(task), seeds.Purpose.TRAIN, step)


def adapt(settings: AdaptSettings, members: np.ndarray, tasks: np.ndarray, query: Query) -> np.ndarray:
    """Adapt each member [P, D] to its task. Noise follows the task's seed, so a mirrored pair shares it."""
    count, size = members.shape
    pairs = (settings.queries + 1) // 2
    for step in range(settings.steps):
        generators = [seeds.rng(int(task), seeds.Purpose.ADAPT, step) for task in tasks]
        directions = np.stack([rng.standard_normal((pairs, size), np.float32) for rng in generators])
        noise = np.stack([directions, -directions], 2).reshape(count, -1, size)[:, : settings.queries]
        if settings.method == "hill-climb":
            noise[:, -1] = 0  # Staying put is a candidate too.
        candidates = members[:, None] + settings.sigma * noise
        members = members.copy()
        for index, scores in enumerate(query(candidates, step)):
            if not np.isfinite(scores).any():
                continue
            scores = repair(scores)
            std = scores.std()
            if std == 0:
                continue
            if settings.method == "hill-climb":
                members[index] = candidates[index, scores.argmax()]
            else:
                # U(θ, T) = θ + α·Σ (f⁺ − f⁻)·n / (K·σ), from standardised returns f (Song et al. 2020).
                gradient = pair_differences(scores / std) @ directions[index] / (settings.queries * settings.sigma)
                members[index] += settings.learning_rate * gradient
    return members
