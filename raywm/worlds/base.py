"""What a world is, and how one is described to a worker."""

from typing import Protocol

import numpy as np

from raywm.models.inference import Models

Step = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # observations, rewards, terminated, truncated


class World(Protocol):
    """A batch of episodes. Actions are in [-1, 1], and every array has one row for each live episode."""

    steps: int  # taken since the reset, over all rows

    def reset(self, seeds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        """Start one episode for each seed. A world with a family of tasks draws each row's from `tasks`."""

    def step(self, actions: np.ndarray) -> Step: ...

    def keep(self, live: np.ndarray) -> None:
        """Drop the rows that are False in `live`."""


class WorldSpec(Protocol):
    """Small and picklable: all that a worker needs to build the world."""

    @property
    def width(self) -> int:
        """The most episodes that can run at once."""

    @property
    def max_steps(self) -> int | None:
        """The time limit, if there is one."""

    def open(self, models: Models) -> World: ...
