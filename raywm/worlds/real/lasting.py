"""A world that lasts from job to job, whatever else its process plays in between."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from raywm.models.inference import LocalModels
from raywm.stored import Tree
from raywm.user_code.generators import Generators
from raywm.worlds.base import Step, latest_info
from raywm.worlds.real.description import RealWorld
from raywm.worlds.real.guarded import Guarded, layers
from raywm.worlds.real.instances import Instances


class LastingWorld:
    """It has environments of its own, unless it borrows the process's. An episode's seed also draws its task.

    The user's code may draw from generators that the whole process shares, so such worlds take turns with them.
    """

    _in_turn: ClassVar["LastingWorld | None"] = None

    def __init__(self, real: RealWorld, borrows: bool = False) -> None:
        self._borrows = borrows
        self._instances = real.instances if borrows else Instances(real.env, real.tasks, real.renders)
        try:
            self._world: Any = replace(real, lasting=self._instances).open(LocalModels())
        except BaseException:
            self.close()
            raise
        self._opened = self._instances.opened
        self._generators = _generators_in_use(real, self._instances)
        self._restore_generators: Callable[[], None] = lambda: None
        self._all_rows = np.ones(0, bool)
        self.restarts_rows = hasattr(self._world, "restart")

    @property
    def steps(self) -> int:
        return getattr(self._world, "steps", 0)  # A user's world may not have it before its first reset.

    @property
    def playing(self) -> np.ndarray:
        return getattr(self._world, "playing", self._all_rows)

    @property
    def is_intact(self) -> bool:
        """False once another job has used the environments that it borrows."""
        return self._instances.opened == self._opened

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        self._take_turn()
        self._all_rows = np.ones(len(seeds), bool)
        if self._generators:
            self._generators.seed(int(seeds[0]))
        return np.array(self._world.reset(seeds, seeds))

    def step(self, actions: np.ndarray) -> Step:
        self._take_turn()
        return self._world.step(actions)

    def restart(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        self._take_turn()
        return self._world.restart(rows, seeds, seeds)

    def info(self, rows: np.ndarray) -> list[Mapping[str, Any]]:
        return latest_info(self._world, rows)

    def save(self) -> Tree | None:
        return self._world.save() if hasattr(self._world, "save") else None

    def load(self, seeds: np.ndarray, saved: Tree) -> None:
        self.reset(seeds)
        self._world.load(saved)

    def close(self) -> None:
        if not self._borrows:
            self._instances.close()

    @classmethod
    def end_turn(cls) -> None:
        """Call this before any other code may use the shared generators."""
        world = cls._in_turn
        if world and world._generators:
            world._restore_generators = world._generators.snapshot()
        cls._in_turn = None

    def _take_turn(self) -> None:
        if self._generators and LastingWorld._in_turn is not self:
            LastingWorld.end_turn()
            self._restore_generators()
            LastingWorld._in_turn = self


def _generators_in_use(real: RealWorld, built: Instances) -> Generators | None:
    """None where no code of the user's runs."""
    for env in built.envs:
        for layer in layers(env):
            if isinstance(layer, Guarded):
                return layer.generators
    return Generators() if ":" in real.simulator_name else None
