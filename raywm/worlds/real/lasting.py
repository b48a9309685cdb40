"""Worlds that last from job to job, whatever else their process plays in between."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from enum import Enum, auto
from typing import Any, Protocol

import numpy as np

from raywm.errors import InputError
from raywm.infos import numbers_in
from raywm.models.inference import LocalModels
from raywm.stored import Tree
from raywm.user_code.generators import Generators
from raywm.worlds.base import Step, latest_info
from raywm.worlds.real import instances
from raywm.worlds.real.child import Child
from raywm.worlds.real.description import RealWorld
from raywm.worlds.real.guarded import Guarded, layers
from raywm.worlds.real.simulators import Vector, allows_several_worlds

HANG_AFTER_FORK = ("jax", "tensorflow")


class Room(Enum):
    """What else a lasting world must expect in its process."""

    ONE_OF_MANY = auto()  # Other lasting worlds, and other jobs.
    ONLY_WORLD = auto()  # Other jobs.
    WHOLE_PROCESS = auto()  # Nothing.


class LastingWorld(Protocol):
    """A World with all its optional members, in which an episode's seed also draws its task."""

    @property
    def steps(self) -> int: ...

    @property
    def playing(self) -> np.ndarray: ...

    @property
    def is_intact(self) -> bool:
        """False once another job has used its environment."""

    def reset(self, seeds: np.ndarray) -> np.ndarray: ...

    def step(self, actions: np.ndarray) -> Step: ...

    def restart(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray: ...

    def info(self, rows: np.ndarray) -> list[Mapping[str, Any]]: ...

    def save(self) -> Tree | None: ...

    def load(self, seeds: np.ndarray, saved: Tree) -> None: ...

    def close(self) -> None: ...


def open_lasting(real: RealWorld, rows: int, room: Room, mask_key: str | None) -> list[LastingWorld]:
    """One world for all the rows if it can restart some of them, and otherwise one for each."""
    worlds: list[LastingWorld] = []
    try:
        if allows_several_worlds(real, real.simulator):
            first = LocalWorld(real)
            worlds.append(first)
            while len(worlds) < (1 if first.restarts_rows else rows):
                worlds.append(LocalWorld(real))
        elif room is Room.ONE_OF_MANY:
            _require_fork(real)
            while len(worlds) < (1 if isinstance(real.simulator, Vector) else rows):
                worlds.append(ChildWorld(real, mask_key))
        else:
            apart = _apart_if_possible(real, mask_key) if room is Room.ONLY_WORLD else None
            worlds.append(apart or LocalWorld(real, borrowed=True))
    except BaseException:
        for world in worlds:
            world.close()
        raise
    return worlds


def _require_fork(real: RealWorld) -> None:
    for library in HANG_AFTER_FORK:
        if library in sys.modules:
            raise InputError(
                f"each live episode of {real.env.id} needs a process of its own, which {library} does not allow. If "
                "several instances can share a process, set this to true. Otherwise set envs: 1.",
                "env.lockstep",
            )


def _apart_if_possible(real: RealWorld, mask_key: str | None) -> "ChildWorld | None":
    """None for an environment, such as a rig, of which even two processes cannot have one each."""
    world = None
    try:
        _require_fork(real)
        world = ChildWorld(real, mask_key)
        real.instances.take(1)
    except Exception:
        if world:
            world.close()
        return None
    return world


class LocalWorld:
    """It has environments of its own, unless it borrows the process's, and its own turn of the global generators."""

    def __init__(self, real: RealWorld, borrowed: bool = False, interleaved: bool = True) -> None:
        self._borrowed = borrowed
        self._instances = real.instances if borrowed else instances.Instances(real.env, real.tasks, real.renders)
        try:
            self._world: Any = replace(real, lasting=self._instances).open(LocalModels())
        except BaseException:
            self.close()
            raise
        self._opened = self._instances.opened
        self._generators = _generators_in_use(real, self._instances)
        self._interleaved = interleaved
        self._restore_generators: Callable[[], None] | None = None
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
        return self._instances.opened == self._opened

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        self._all_rows = np.ones(len(seeds), bool)
        self._restore_generators = None
        if self._generators:
            self._generators.seed(int(seeds[0]))
        return np.array(self._in_turn(self._world.reset, seeds, seeds))

    def step(self, actions: np.ndarray) -> Step:
        return self._in_turn(self._world.step, actions)

    def restart(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        return self._in_turn(self._world.restart, rows, seeds, seeds)

    def info(self, rows: np.ndarray) -> list[Mapping[str, Any]]:
        return latest_info(self._world, rows)

    def save(self) -> Tree | None:
        return self._world.save() if hasattr(self._world, "save") else None

    def load(self, seeds: np.ndarray, saved: Tree) -> None:
        self.reset(seeds)
        self._world.load(saved)

    def close(self) -> None:
        if not self._borrowed:
            self._instances.close()

    def _in_turn(self, method: Callable[..., Any], *arguments: Any) -> Any:
        if self._restore_generators:
            self._restore_generators()
        result = method(*arguments)
        if self._generators and self._interleaved:
            self._restore_generators = self._generators.snapshot()
        return result


def _generators_in_use(real: RealWorld, built: instances.Instances) -> Generators | None:
    """None where no code of the user's runs."""
    for env in built.envs:
        for layer in layers(env):
            if isinstance(layer, Guarded):
                return layer.generators
    return Generators() if ":" in real.simulator_name else None


class ChildWorld:
    """A LocalWorld in a process of its own, for an environment of which a process may have only one."""

    is_intact = True

    def __init__(self, real: RealWorld, mask_key: str | None) -> None:
        instances.close_shared()  # The child would count them as its own.
        self._child = Child(lambda: _Reporting(LocalWorld(real, interleaved=False), mask_key))
        self.steps = 0
        self.playing = np.ones(0, bool)
        self._infos: list[Mapping[str, Any]] | None = None

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        return self._call("reset", seeds)

    def step(self, actions: np.ndarray) -> Step:
        return self._call("step", actions)

    def restart(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        return self._call("restart", rows, seeds)

    def info(self, rows: np.ndarray) -> list[Mapping[str, Any]]:
        return self._child.call("info", rows) if self._infos is None else [self._infos[row] for row in rows]

    def save(self) -> None:
        return None

    def load(self, seeds: np.ndarray, saved: Tree) -> None:
        self._call("load", seeds, saved)

    def close(self) -> None:
        self._child.close()

    def _call(self, method: str, *arguments: Any) -> Any:
        result, self.steps, self.playing, self._infos = self._child.call("run", method, arguments)
        return result


class _Reporting:
    """The child's side. A call costs more than a cheap step, so each answer holds all that may be asked next."""

    def __init__(self, world: LocalWorld, mask_key: str | None) -> None:
        self._world = world
        self._mask_key = mask_key
        self.close = world.close

    def run(self, method: str, arguments: tuple[Any, ...]) -> tuple[Any, int, np.ndarray, Any]:
        world = self._world
        result = getattr(world, method)(*arguments)
        infos = self.info(np.arange(len(world.playing))) if self._mask_key else None
        return result, world.steps, world.playing, infos

    def info(self, rows: np.ndarray) -> list[dict[str, Any]]:
        """Only the numbers and the mask, as the rest may not pickle."""
        key = self._mask_key
        return [numbers_in(info) | ({key: info[key]} if key in info else {}) for info in self._world.info(rows)]
