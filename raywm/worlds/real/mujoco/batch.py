"""The live episodes of a block, held in a `mujoco.batch`."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch

from raywm.errors import InputError
from raywm.stored import Tree
from raywm.worlds.robots.sim import POSE_FIELDS, STATE_FIELDS, Derived, Sim, read_only

_NO_STAGE = int(mujoco.mjtStage.mjSTAGE_NONE)
_ALL_STAGES = int(mujoco.mjtStage.mjSTAGE_ACC)


def make_batch(model: mujoco.MjModel, count: int, persistent: bool = False, integrator: str | None = None) -> Batch:
    model = copy.copy(model)
    if integrator:
        model.opt.integrator = getattr(mujoco.mjtIntegrator, f"mjINT_{integrator.upper()}")
    # One robot is one island, so the search for islands costs a twentieth of a step and changes no bit.
    if model.ntree == 1 and not model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP:
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND
    return Batch(model, count, nthread=1, persistent=persistent)


class BatchSim(Sim):
    """A fixed number of episodes in a `mujoco.batch`. It can be begun again and again."""

    def __init__(self, model: mujoco.MjModel, count: int, derived: Derived, integrator: str | None = None) -> None:
        super().__init__(model, derived)
        # Only a persistent batch keeps each episode's whole MjData, which also holds that of sleep and of plugins.
        sleeps = model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP
        needs_data = derived in ("current", "lagged") or model.nplugin or sleeps
        self.batch = make_batch(model, count, bool(needs_data), integrator)
        self._stage = _ALL_STAGES if derived == "current" else _NO_STAGE
        self._scratch = mujoco.MjData(model)
        # The derived fields that the batch copies out after each call.
        self._outputs = {name: self.batch.bind(name) for name in POSE_FIELDS if derived == "poses"}
        self._set_by_tasks: set[str] = set()  # Fields of the model.
        self._unfilled: set[str] = set()  # Those of them that were first asked for after the latest call.
        self._part: np.ndarray | None = None
        self._bound_before: set[str] = set()
        self._columns: dict[str, slice] = {}
        first = 0
        for name, part in STATE_FIELDS.items():
            size = mujoco.mj_stateSize(model, part)
            self._columns[name] = slice(first, first + size)
            first += size

    def begin(self, generators: Sequence[np.random.Generator], tasks: Sequence[Any]) -> None:
        super().begin(generators, tasks)
        ids = self._part
        self.batch.reset(ids, stage=_NO_STAGE)
        self._select(ids, self.batch.state if ids is None else self.batch.state[ids])

    @property
    def simulations(self) -> np.ndarray | slice:
        """Where in the batch the episodes that `begin` starts are."""
        return slice(None) if self._part is None else self._part

    def set_model_fields(self, fields: Sequence[dict[str, np.ndarray]]) -> None:
        """Give each episode that `begin` will start its own values of some of the model's fields."""
        self._set_by_tasks = set(fields[0])
        for name in fields[0]:
            self.batch.expand(name)[self.simulations] = [each[name] for each in fields]
        if fields[0]:
            self.batch.set_const(self._part)

    def scale_model(self, factors: dict[str, np.ndarray]) -> None:
        for name, factor in factors.items():
            values = self.batch.expand(name)
            base = values[self.simulations] if name in self._set_by_tasks else getattr(self.model, name)
            values[self.simulations] = base * factor
        self.batch.set_const(self._part)

    def part(self, rows: np.ndarray) -> "BatchSim":
        """Some rows of the same batch, in which to begin new episodes while the others wait."""
        part = object.__new__(BatchSim)
        vars(part).update(vars(self), _part=rows.astype(np.int32), _unfilled=set(self._unfilled))
        part._bound_before = set(self._outputs)
        return part

    def take_back(self, part: "BatchSim") -> None:
        """Go on with the episodes that were begun in a part."""
        rows = part._part
        assert rows is not None
        self.batch.state[rows] = part._state
        self.ages[rows] = 0
        self._touches = None
        # A field that the part was first to ask for is not yet filled in the other rows.
        self._unfilled.update(self._outputs.keys() - part._bound_before)
        for index, row in enumerate(rows.tolist()):
            self.generators[row] = part.generators[index]
            self.tasks[row] = part.tasks[index]
        memory = vars(self.memory)
        for name, values in memory.items():
            if values is None:
                continue
            if not hasattr(part.memory, name):
                raise InputError(f"sim.memory.{name} appears during an episode. Set it in start too.", "env.id")
            memory[name] = np.array(values)  # It may be read-only, or a view of another.
            memory[name][rows] = getattr(part.memory, name)

    def save(self) -> Tree:
        return {
            "state": self.batch.state.copy(),
            "ages": self.ages.copy(),
            "generators": [generator.bit_generator.state for generator in self.generators],
            "memory": {name: values.copy() for name, values in vars(self.memory).items() if values is not None},
        }

    def load(self, saved: Tree) -> None:
        self.batch.state[:] = saved["state"]
        self.forward()
        self.batch.state[:] = saved["state"]
        self.ages = saved["ages"].copy()
        for generator, state in zip(self.generators, saved["generators"], strict=True):
            generator.bit_generator.state = state
        vars(self.memory).update({name: values.copy() for name, values in saved["memory"].items()})

    def keep(self, live: np.ndarray) -> None:
        """Drop the episodes that are False in `live`."""
        rows = np.flatnonzero(live)
        self._select(rows.astype(np.int32) if self._ids is None else self._ids[rows], self._state[rows])
        self.generators = [self.generators[row] for row in rows]
        self.tasks = [self.tasks[row] for row in rows]
        self.ages = self.ages[rows]
        self._touches = None
        memory = vars(self.memory)
        for name, values in memory.items():
            if isinstance(values, np.ndarray) and values.shape[:1] == live.shape:
                memory[name] = values[rows]

    def _select(self, ids: np.ndarray | None, state: np.ndarray) -> None:
        """Once an episode has ended, `state` is a copy of the live rows, so that fields stay views that can be set."""
        self._ids = ids
        self._state = state
        for name in STATE_FIELDS:
            vars(self).pop(name, None)

    def forward(self) -> None:
        self._call(self.batch.forward)
        self._touches = None

    def each_data(self) -> Iterator[mujoco.MjData]:
        for simulation in range(len(self)) if self._ids is None else self._ids.tolist():
            yield self.batch.get_data(simulation, self._scratch)

    def warning_counts(self) -> np.ndarray:
        counts = self.batch.warning[:, :, 1]
        return counts if self._ids is None else counts[self._ids]

    def _advance(self, physics_steps: int) -> None:
        self._call(self.batch.step, physics_steps, self._stage)

    def _call(self, method: Any, *arguments: int) -> None:
        self._unfilled.clear()
        if self._ids is None:
            method(None, *arguments)
            return
        self.batch.state[self._ids] = self._state
        method(self._ids, *arguments)
        self.batch.state.take(self._ids, 0, self._state, "clip")

    def _state_field(self, name: str) -> np.ndarray:
        shape = np.shape(getattr(self._scratch, name))
        view = self._state[:, self._columns[name]].reshape(len(self._state), *shape)
        vars(self)[name] = view  # It is then found without a call to __getattr__.
        return view

    def _derived_field(self, name: str) -> np.ndarray:
        if name not in self._outputs:
            self._outputs[name] = self.batch.bind(name)
            self._unfilled.add(name)
        if name in self._unfilled:
            return read_only(np.array([np.array(getattr(data, name)) for data in self.each_data()]))
        # It is a copy, since the batch writes over its own array at the next step.
        return read_only(self._outputs[name].copy() if self._ids is None else self._outputs[name][self._ids])
