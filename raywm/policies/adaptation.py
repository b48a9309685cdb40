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


def adapt(settings: AdaptSettings, members: np.ndarray, tasks: np.ndarray, query: Query) -> np.ndarray:
    """Adapt each member [P, D] to its task. Noise follows the task's seed, so a mirrored pair shares it."""
    for step in range(settings.steps):
        shape = ((settings.queries + 1) // 2, members.shape[1])
        half = np.stack(
            [seeds.rng(int(t), seeds.Purpose.ADAPT, step).standard_normal(shape, np.float32) for t in tasks]
        )
        noise = np.stack([half, -half], 2).reshape(len(members), -1, shape[1])[:, : settings.queries]
        if settings.method == "hill-climb":
            noise[:, -1] = 0  # staying put is a candidate too
        candidates = members[:, None] + settings.sigma * noise
        members = members.copy()
        for index, scores in enumerate(query(candidates, step)):
            if not np.isfinite(scores).any() or not (spread := (scores := repair(scores)).std()):
                continue
            if settings.method == "hill-climb":
                members[index] = candidates[index, scores.argmax()]
            else:
                gradient = pair_differences(scores / spread) @ half[index] / (settings.queries * settings.sigma)
                members[index] += settings.learning_rate * gradient
    return members
