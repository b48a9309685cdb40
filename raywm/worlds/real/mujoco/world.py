"""The tuned path: a block of a MujocoTask's episodes, stepped by one call."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from raywm.spaces import Actions
from raywm.worlds.base import Step
from raywm.worlds.real.mujoco.batch import BatchSim
from raywm.worlds.real.tasks import Tasks, task_vector
from raywm.worlds.robots.task import MujocoTask


class MujocoWorld:
    def __init__(
        self,
        task: MujocoTask,
        family: Tasks | None,
        max_steps: int,
        cache: dict[Any, Any],
        integrator: str | None = None,
    ) -> None:
        self._task = task
        self._family = family
        self._max_steps = max_steps
        self._cache = cache
        self._integrator = integrator
        self._actions = Actions(task.action_space)
        self.steps = 0

    def reset(self, seeds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        count = len(seeds)
        key = BatchSim, id(self._task), count, self._integrator
        if key not in self._cache:
            self._cache[key] = BatchSim(self._task.model, count, self._task.derived, self._integrator)
        self._sim: BatchSim = self._cache[key]
        self.steps = 0
        observations, self._oracle = self._begin(self._sim, seeds, tasks)
        return observations

    def step(self, actions: np.ndarray) -> Step:
        observations, rewards, terminated = self._task.step_episodes(self._sim, self._actions.box(actions))
        self.steps += len(actions)
        return _with_oracle(observations, self._oracle), rewards, terminated, self._sim.ages >= self._max_steps

    def info(self, rows: np.ndarray) -> list[Mapping[str, Any]]:
        if not self._sim.ages[rows].any():
            return [{} for _ in rows]
        return list(self._task.episode_infos(self._sim, rows.tolist()))

    def keep(self, live: np.ndarray) -> None:
        self._sim.keep(live)
        if self._oracle is not None:
            self._oracle = self._oracle[live]

    def _begin(self, sim: BatchSim, seeds: np.ndarray, task_seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The first observations, and the tasks as the oracle shows them."""
        family = self._family
        tasks: list[Any] = [family.task(seed) if family else None for seed in task_seeds]
        if family and family.ranges:
            sim.set_model_fields([family.ranges.arrays(task) for task in tasks])
        oracle = np.array([task_vector(task) for task in tasks]) if family and family.oracle else None
        generators = [np.random.default_rng(seed) for seed in seeds.tolist()]
        return _with_oracle(self._task.begin_episodes(sim, generators, tasks), oracle), oracle


def _with_oracle(observations: np.ndarray, oracle: np.ndarray | None) -> np.ndarray:
    return observations if oracle is None else np.concatenate([observations, oracle], 1)
