"""A world whose rewards are clipped, for training."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from raywm.models.inference import Models
from raywm.worlds.base import Step, World, Wrapping, latest_info


@dataclass(frozen=True)
class Clipped(Wrapping):
    bounds: tuple[float, float]

    def open(self, models: Models) -> World:
        return _ClippedWorld(self.inner.open(models), self.bounds)


class _ClippedWorld:
    def __init__(self, world: World, bounds: tuple[float, float]) -> None:
        self._world = world
        self._bounds = bounds
        self.steps = 0

    def reset(self, seeds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return self._world.reset(seeds, tasks)

    def step(self, actions: np.ndarray) -> Step:
        observations, rewards, terminated, truncated = self._world.step(actions)
        self.steps = self._world.steps
        return observations, rewards.clip(*self._bounds), terminated, truncated

    def keep(self, live: np.ndarray) -> None:
        self._world.keep(live)

    def info(self, rows: np.ndarray) -> list[Mapping[str, Any]]:
        return latest_info(self._world, rows)
