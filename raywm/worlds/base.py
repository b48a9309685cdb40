"""What a world is, and how one is described to a worker."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from raywm.models.inference import Models

Step = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # observations, rewards, terminated, truncated


class World(Protocol):
    """A batch of episodes. Actions are in [-1, 1], and every array has one row for each live episode.

    A world may have more members:

    - `info(rows)` gives the `info` dict of the latest reset or step for each of those rows.
    - `restart(rows, seeds, tasks)` starts new episodes in those rows, and gives their observations. Without it, each
      live episode of a stream has a world of its own.
    - `playing` is False for the rows that are restarted but have yet to begin. Their steps give no reward and no
      ending, and the step after which a row plays again gives its first observation.
    - `save()` gives a tree of arrays, from which `load(tree)` goes on after a `reset` with the live episodes' seeds.
      Without them, a stream that has lost its world replays the actions.
    """

    steps: int  # taken since the reset, over all rows

    def reset(self, seeds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        """Start one episode for each seed. A world with a family of tasks draws each row's from `tasks`."""

    def step(self, actions: np.ndarray) -> Step: ...

    def keep(self, live: np.ndarray) -> None:
        """Drop the rows that are False in `live`."""


def latest_info(world: World, rows: np.ndarray) -> list[Mapping[str, Any]]:
    """The latest `info` of the live episodes at these indices. Each is empty if the world keeps none."""
    if hasattr(world, "info"):
        return world.info(rows)
    return [{} for _ in rows]


class WorldSpec(Protocol):
    """Small and picklable: all that a worker needs to build the world."""

    @property
    def width(self) -> int:
        """The most episodes that can run at once."""

    @property
    def max_steps(self) -> int | None:
        """The time limit, if there is one."""

    def open(self, models: Models) -> World: ...


@dataclass(frozen=True)
class Wrapping:
    """The base of a spec that changes what another world gives, and keeps its sizes."""

    inner: WorldSpec

    @property
    def width(self) -> int:
        return self.inner.width

    @property
    def max_steps(self) -> int | None:
        return self.inner.max_steps
