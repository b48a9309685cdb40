"""What a MujocoTask's methods are handed: the live episodes, as arrays with one row for each."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, Literal

import mujoco
import numpy as np
from mujoco.batch import DATA_FIELDS

from raywm.errors import InputError, nearest
from raywm.worlds.robots.model import find

# How fields such as positions of sites follow the state. `current` ones describe the state after a step; `lagged` ones
# the state before its last physics step, as in Gymnasium; with `none` they cannot be read, which is the fastest.
# `poses` is nearly as fast: only the bodies' lagged `POSE_FIELDS` can be read, and `control` must not read them.
Derived = Literal["current", "lagged", "poses", "none"]
POSE_FIELDS = ("xpos", "xmat")
Shape = int | tuple[int, ...]

# The fields that a task may write, each with its part of a batch's state row.
STATE_FIELDS = {
    "time": mujoco.mjtState.mjSTATE_TIME,
    "qpos": mujoco.mjtState.mjSTATE_QPOS,
    "qvel": mujoco.mjtState.mjSTATE_QVEL,
    "act": mujoco.mjtState.mjSTATE_ACT,
    "history": mujoco.mjtState.mjSTATE_HISTORY,
    "qacc_warmstart": mujoco.mjtState.mjSTATE_WARMSTART,
    "ctrl": mujoco.mjtState.mjSTATE_CTRL,
    "qfrc_applied": mujoco.mjtState.mjSTATE_QFRC_APPLIED,
    "xfrc_applied": mujoco.mjtState.mjSTATE_XFRC_APPLIED,
    "eq_active": mujoco.mjtState.mjSTATE_EQ_ACTIVE,
    "mocap_pos": mujoco.mjtState.mjSTATE_MOCAP_POS,
    "mocap_quat": mujoco.mjtState.mjSTATE_MOCAP_QUAT,
    "userdata": mujoco.mjtState.mjSTATE_USERDATA,
    "plugin_state": mujoco.mjtState.mjSTATE_PLUGIN,
    "plastic": mujoco.mjtState.mjSTATE_PLASTIC,
}


class Sim(ABC):
    """Each field of MjData is an attribute, with a first axis over the live episodes: `qpos` is [B, nq].

    State fields, such as `qpos`, `ctrl` and `mocap_pos`, can be written. Those that MuJoCo derives are read-only.
    """

    def __init__(self, model: mujoco.MjModel, derived: Derived) -> None:
        self.model = model
        self._derived = derived
        self._indices: dict[tuple[str, str], int] = {}
        self.gave_steps = False

    def begin(self, generators: Sequence[np.random.Generator], tasks: Sequence[Any]) -> None:
        """Start one episode for each generator, in the model's default state."""
        self.generators = list(generators)
        self.tasks = list(tasks)  # Each episode's member of the family of tasks, or None.
        self.memory = SimpleNamespace()  # The task's own arrays. The rows of finished episodes are dropped from them.
        self.ages = np.zeros(len(generators), np.int64)  # The steps that each episode has taken.
        self._touches: list[np.ndarray] | None = None

    @property
    def steps(self) -> int:
        """The steps so far, as one number. A task that reads it is given only episodes of one age."""
        self.gave_steps = True
        if self.ages.min() != self.ages.max():
            raise InputError("sim.steps is one number, but these episodes differ in age. Use sim.ages.", "env.id")
        return int(self.ages[0])

    def __len__(self) -> int:
        return len(self.generators)

    def __getattr__(self, name: str) -> np.ndarray:
        if name in STATE_FIELDS:
            return self._state_field(name)
        if name not in DATA_FIELDS:
            raise AttributeError(f"sim has no {name}. {nearest(name, DATA_FIELDS)}".strip())
        self._require_derived(name)
        return self._derived_field(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in STATE_FIELDS:
            getattr(self, name)[...] = value
        elif name in DATA_FIELDS:
            raise InputError(f"sim.{name} is worked out by MuJoCo, so it cannot be set.", "env.id")
        else:
            object.__setattr__(self, name, value)

    def body(self, name: str) -> np.ndarray:  # [B, 3]
        """The position of a body in the world."""
        return self.xpos[:, self.index("body", name)]

    def rotation(self, body: str) -> np.ndarray:  # [B, 3, 3]
        """A body's own axes in the world, as columns."""
        return self.xmat[:, self.index("body", body)].reshape(-1, 3, 3)

    def site(self, name: str) -> np.ndarray:  # [B, 3]
        return self.site_xpos[:, self.index("site", name)]

    def geom(self, name: str) -> np.ndarray:  # [B, 3]
        return self.geom_xpos[:, self.index("geom", name)]

    def sensor(self, name: str) -> np.ndarray:  # [B, the sensor's size]
        sensor = self.index("sensor", name)
        first = self.model.sensor_adr[sensor]
        return self.sensordata[:, first : first + self.model.sensor_dim[sensor]]

    def joint(self, name: str) -> np.ndarray:  # [B, 1], or [B, 4] for a ball and [B, 7] for a free joint
        """A joint's part of `qpos`, which can be written."""
        joint = self.index("joint", name)
        starts = self.model.jnt_qposadr
        return self.qpos[:, starts[joint] : starts[joint + 1] if joint + 1 < len(starts) else None]

    def mocap(self, body: str) -> np.ndarray:  # [B, 3]
        """A mocap body's part of `mocap_pos`, which can be written."""
        mocap = self.model.body_mocapid[self.index("body", body)]
        if mocap < 0:
            raise InputError(f'the body {body!r} cannot be placed. Give it mocap="true" in the model.', "env.id")
        return self.mocap_pos[:, mocap]

    def touching(self, name: str, other: str | None = None) -> np.ndarray:  # [B]
        """Whether a geom or body is in contact with another, or with anything."""
        if self._touches is None:
            self._require_derived("touching")
            self._touches = [data.contact.geom[data.contact.exclude == 0] for data in self.each_data()]
        first = self._geoms(name)
        second = np.ones_like(first) if other is None else self._geoms(other)
        one, two = np.concatenate(self._touches).T
        matches = (first[one] & second[two]) | (first[two] & second[one])
        rows = np.repeat(np.arange(len(self)), [len(pairs) for pairs in self._touches])
        return np.bincount(rows[matches], minlength=len(self)) > 0

    def uniform(self, low: Any, high: Any, shape: Shape | None = None) -> np.ndarray:  # [B, *shape]
        """Each row comes from its own episode's generator, so it never depends on the rest of the batch."""
        return np.array([generator.uniform(low, high, shape) for generator in self.generators])

    def normal(self, shape: Shape | None = None) -> np.ndarray:  # [B, *shape]
        return np.array([generator.standard_normal(shape) for generator in self.generators])

    def index(self, kind: str, name: str) -> int:
        if (kind, name) not in self._indices:
            self._indices[kind, name] = find(self.model, kind, name)
        return self._indices[kind, name]

    def _geoms(self, name: str) -> np.ndarray:
        """A mask over the geoms: the one of this name, or else those of the body."""
        is_geom = mujoco.mj_name2id(self.model, mujoco.mjtObj.mjOBJ_GEOM, name) >= 0
        is_body = mujoco.mj_name2id(self.model, mujoco.mjtObj.mjOBJ_BODY, name) >= 0
        if is_body and not is_geom:
            return self.model.geom_bodyid == self.index("body", name)
        return np.arange(self.model.ngeom) == self.index("geom", name)

    def _require_derived(self, name: str) -> None:
        if self._derived == "none" or (self._derived == "poses" and name not in POSE_FIELDS):
            raise InputError(f'sim.{name} cannot be read in a task that sets derived = "{self._derived}".', "env.id")

    def scale_model(self, factors: dict[str, np.ndarray]) -> None:
        """In the `start` of a training copy, multiply fields of each episode's model by factors [B, ...]."""
        raise InputError("only a task's training copy can scale its model. Use `tasks:` for the rest.", "env.id")

    def advance(self, physics_steps: int) -> None:
        self._advance(physics_steps)
        vars(self).update(ages=self.ages + 1, _touches=None)

    @abstractmethod
    def forward(self) -> None:
        """Bring the derived fields up to date with a state that was written."""

    @abstractmethod
    def each_data(self) -> Iterator[mujoco.MjData]:
        """The whole MjData of each live episode in turn, to read or to pass to MuJoCo's functions."""

    @abstractmethod
    def warning_counts(self) -> np.ndarray:  # [B, mjNWARNING]
        """How often MuJoCo has given each of its warnings in each episode."""

    @abstractmethod
    def _advance(self, physics_steps: int) -> None: ...

    @abstractmethod
    def _state_field(self, name: str) -> np.ndarray: ...

    @abstractmethod
    def _derived_field(self, name: str) -> np.ndarray: ...


class SingleSim(Sim):
    """One episode, in an MjData that other code may also read and write."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, derived: Derived) -> None:
        super().__init__(model, derived)
        self._data = data

    def begin(self, generators: Sequence[np.random.Generator], tasks: Sequence[Any]) -> None:
        super().begin(generators, tasks)
        mujoco.mj_resetData(self.model, self._data)

    def forward(self) -> None:
        mujoco.mj_forward(self.model, self._data)
        self._touches = None

    def each_data(self) -> Iterator[mujoco.MjData]:
        yield self._data

    def warning_counts(self) -> np.ndarray:
        return self._data.warning.number[None]

    def _advance(self, physics_steps: int) -> None:
        mujoco.mj_step(self.model, self._data, physics_steps)
        if self._derived == "current":
            mujoco.mj_forward(self.model, self._data)

    def _state_field(self, name: str) -> np.ndarray:
        return np.asarray(getattr(self._data, name))[None]

    def _derived_field(self, name: str) -> np.ndarray:
        return read_only(np.array(getattr(self._data, name))[None])


def read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
