"""The tuned path: a block of a MujocoTask's episodes, stepped by one call."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from raywm.spaces import Actions
from raywm.worlds.base import Step
from raywm.worlds.real.mujoco.batch import BatchSim
from raywm.worlds.real.mujoco.task import MujocoTask
from raywm.worlds.real.tasks import Tasks, task_vector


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
        key = BatchSim, count, self._integrator
        if key not in self._cache:
            self._cache[key] = BatchSim(self._task.model, count, self._task.derived, self._integrator)
        self._sim: BatchSim = self._cache[key]
        self._all_false = np.zeros(count, bool)
        self._oracle: np.ndarray | None = None
        self.steps = 0
        drawn = self._draw_tasks(self._family, tasks) if self._family else [None] * count
        generators = [np.random.default_rng(seed) for seed in seeds.tolist()]
        return self._with_oracle(self._task.begin_episodes(self._sim, generators, drawn))

    def step(self, actions: np.ndarray) -> Step:
        observations, rewards, terminated = self._task.step_episodes(self._sim, self._actions.box(actions))
        self.steps += len(actions)
        truncated = ~self._all_false if self._sim.steps >= self._max_steps else self._all_false
        return self._with_oracle(observations), rewards, terminated, truncated

    def info(self, rows: np.ndarray) -> list[Mapping[str, Any]]:
        return list(self._task.episode_infos(self._sim, rows.tolist())) if self._sim.steps else [{} for _ in rows]

    def keep(self, live: np.ndarray) -> None:
        self._sim.keep(live)
        self._all_false = self._all_false[live]
        if self._oracle is not None:
            self._oracle = self._oracle[live]

    def _draw_tasks(self, family: Tasks, seeds: np.ndarray) -> list[Any]:
        """Each episode's task, with the model's fields set to it."""
        tasks = [family.task(seed) for seed in seeds]
        if family.oracle:
            self._oracle = np.array([task_vector(task) for task in tasks])
        if family.ranges:
            fields = [family.ranges.arrays(task) for task in tasks]
            for name in fields[0]:
                self._sim.batch.expand(name)[:] = [each[name] for each in fields]
            if fields[0]:
                self._sim.batch.set_const()
        return tasks

    def _with_oracle(self, observations: np.ndarray) -> np.ndarray:
        return observations if self._oracle is None else np.concatenate([observations, self._oracle], 1)
