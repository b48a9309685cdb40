"""A batch of a MujocoTask's episodes in which rows start again on their own, and whose state can be saved."""

from typing import Any

import mujoco
import numpy as np

from raywm.stored import Tree
from raywm.worlds.real.mujoco.batch import BatchSim
from raywm.worlds.real.mujoco.world import MujocoWorld
from raywm.worlds.robots.task import MujocoTask

TRIAL_ROWS = 11  # An array that all episodes share is unlikely to be this long.


class RestartingWorld(MujocoWorld):
    def restart(self, rows: np.ndarray, seeds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        fresh = self._sim.part(rows)
        observations, oracle = self._begin(fresh, seeds, tasks)
        self._sim.take_back(fresh)
        if self._oracle is not None:
            self._oracle[rows] = oracle
        return observations

    def save(self) -> Tree:
        return self._sim.save()

    def load(self, saved: Tree) -> None:
        self._sim.load(saved)


def can_restart_rows(task: MujocoTask) -> bool:
    """Whether all that belongs to an episode is in its row of the state and of `sim.memory`. One step shows it."""
    model = task.model
    if model.nplugin or model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP:
        return False
    if task.derived == "lagged" and type(task).control is not MujocoTask.control:
        return False  # It may read fields that no saved state gives back.
    sim = BatchSim(model, TRIAL_ROWS, task.derived)
    task.begin_episodes(sim, [np.random.default_rng(row) for row in range(TRIAL_ROWS)], [None] * TRIAL_ROWS)
    at_start = _shapes(sim)
    task.step_episodes(sim, np.zeros((TRIAL_ROWS, *task.action_space.shape), task.action_space.dtype))  # type: ignore[misc]
    task.info(sim)
    by_row = all(map(_is_by_row, vars(sim.memory).values()))
    return by_row and _shapes(sim) == at_start and not sim.gave_steps


def _shapes(sim: BatchSim) -> dict[str, Any]:
    return {name: getattr(values, "shape", None) for name, values in vars(sim.memory).items()}


def _is_by_row(values: Any) -> bool:
    if values is None:
        return True
    return isinstance(values, np.ndarray) and values.shape[:1] == (TRIAL_ROWS,) and values.dtype.kind in "biuf"
