"""`raywm.MujocoTask`: a model and a few NumPy methods over a whole batch of episodes."""

import inspect
import math
import os
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym
import mujoco
import numpy as np

from raywm import user_code
from raywm.errors import InputError
from raywm.settings import Settings
from raywm.stored import Tree
from raywm.worlds.robots.actuators import control_ranges, driven_controls, require_actuators
from raywm.worlds.robots.model import KEY, ModelSource, home_keyframe, is_mjcf_text, load_model
from raywm.worlds.robots.sim import Derived, Sim, SingleSim

DEFAULT_PERIOD = 0.02  # Seconds between actions.
INSTABILITIES = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{field}")) for field in ("QPOS", "QVEL", "QACC")]


class MujocoTask(gym.Env):
    """Subclass it, name a `model`, and write `observe` and `reward`. It is also a plain `gymnasium.Env`.

    Every array that a method takes or gives has one row for each live episode. One object serves many episodes at
    once, so what belongs to an episode goes in `sim.memory`, and random numbers come from `sim`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1 / DEFAULT_PERIOD}  # noqa: RUF012

    model: Any = None  # A path from the subclass's file, MJCF text, an MjSpec or an MjModel. Once built, the MjModel.
    frame_skip: int = 0  # Physics steps for each action. With 0, the number that comes closest to 50 actions a second.
    max_steps: int = 1000
    camera: str | None = None  # One of the model's cameras. With None, the picture follows the robot.
    derived: Derived = "current"
    starts_at_home: ClassVar[bool] = True
    ends_when_unstable: ClassVar[bool] = True
    reads_goals: ClassVar[bool] = False  # Whether it takes `direction` and `velocity` from `sim.tasks`.
    followed_body: int | None = None
    # By algorithm, the settings that suit the task. An experiment's own come first.
    suggested: Tree = {}  # noqa: RUF012

    def __init__(self, model: ModelSource | None = None, render_mode: str | None = None) -> None:
        if "sim" in inspect.signature(self.reset).parameters:
            raise InputError(f"{self._name}.reset is Gymnasium's. Name your method start(self, sim).", KEY)
        self.model = load_model(self._declared_model() if model is None else model)
        self.data = mujoco.MjData(self.model)
        self._controls = driven_controls(self.model)
        self.frame_skip = self.frame_skip or max(1, round(DEFAULT_PERIOD / self.model.opt.timestep))
        for name in ("frame_skip", "max_steps"):
            value = getattr(self, name)
            if not isinstance(value, int | np.integer) or value < 1:
                raise InputError(f"{self._name}.{name} must be a whole number above 0; got {value!r}.", KEY)
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": 1 / self.dt}
        self._sim: SingleSim | None = None
        self._widths: dict[str, int] = {}  # Of the parts of a Dict observation.
        self._task: Any = None
        self._camera: Any = None

    @property
    def dt(self) -> float:
        """Seconds between actions."""
        return self.model.opt.timestep * self.frame_skip

    # What a subclass writes. In a step the order is control, the physics, measure, reward, ended, observe.

    def start(self, sim: Sim) -> None:
        """Vary the starting state, which is the `home` keyframe if there is one, and otherwise the model's default."""

    def control(self, sim: Sim, actions: np.ndarray) -> None:
        """Apply the actions, which lie in `action_space`."""
        sim.ctrl[:, self._controls] = actions

    def measure(self, sim: Sim) -> None:
        """Put what several methods need into `sim.memory`. It is also called after `start`."""

    def reward(self, sim: Sim, actions: np.ndarray) -> np.ndarray:  # [B]
        raise InputError(f"{self._name} needs a method reward(self, sim, actions).", KEY)

    def ended(self, sim: Sim) -> np.ndarray:  # [B]
        """Which episodes terminate. The time limit is `max_steps`."""
        return np.zeros(len(sim), bool)

    def observe(self, sim: Sim) -> np.ndarray | Mapping[str, np.ndarray]:  # [B, O]
        """A dict of such arrays gives a Dict observation."""
        raise InputError(f"{self._name} needs a method observe(self, sim).", KEY)

    def info(self, sim: Sim) -> Mapping[str, Any]:
        """Arrays by name, such as `is_success`. Training asks only when an episode ends, so it must change nothing."""
        return {}

    def training_copy(self) -> "MujocoTask":
        """The task that training plays in its place, with the same spaces. Validation and tests play this one."""
        return self

    def notes(self) -> list[str]:
        """What `check` and `launch` tell the user."""
        return []

    def arrows(self, sim: Sim) -> list[tuple[np.ndarray, np.ndarray]]:
        """The tail and the tip of each arrow that a video draws, for the first episode."""
        return []

    # The course of an episode, which is the same for a batch and for the plain environment.

    def begin_episodes(self, sim: Sim, generators: Sequence[np.random.Generator], tasks: Sequence[Any]) -> np.ndarray:
        sim.begin(generators, [self._own_task(g) if t is None else t for g, t in zip(generators, tasks, strict=True)])
        key = home_keyframe(self.model)
        if key is not None and self.starts_at_home:
            for field, values in _keyframe(self.model, key).items():
                getattr(sim, field)[:] = values
        if self.derived == "current":
            sim.forward()  # `start` may read positions.
        self.start(sim)
        sim.forward()
        self.measure(sim)
        return self._observations(sim)

    def step_episodes(self, sim: Sim, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The observations, rewards and terminations that follow the actions."""
        self.control(sim, actions)
        sim.advance(self.frame_skip)
        self.measure(sim)
        rewards = self._one_for_each("reward", self.reward(sim, actions), len(actions), np.float64)
        terminated = self._one_for_each("ended", self.ended(sim), len(actions), np.bool_)
        if self.ends_when_unstable:
            terminated = terminated | self.blew_up(sim)
        return self._observations(sim), rewards, terminated

    def blew_up(self, sim: Sim) -> np.ndarray:  # [B]
        """MuJoCo warns of an unstable state, and may silently reset it, but only when it next steps."""
        state = np.concatenate([sim.qpos, sim.qvel], 1)
        return sim.warning_counts()[:, INSTABILITIES].any(1) | ~(np.abs(state) < mujoco.mjMAXVAL).all(1)

    def episode_infos(self, sim: Sim, rows: Sequence[int]) -> list[dict[str, Any]]:
        columns = self.info(sim)
        if not isinstance(columns, Mapping):
            raise InputError(f"{self._name}.info must give a dict of arrays, not {type(columns).__name__}.", KEY)
        infos: list[dict[str, Any]] = [{} for _ in rows]
        for name, column in columns.items():
            values = np.array(column)
            if values.ndim and len(values) != len(sim):
                raise self._wrong_shape(f"info, under {name!r},", "one row", values, len(sim))
            for info, row in zip(infos, rows, strict=True):
                info[name] = values[row] if values.ndim else values[()]
        return infos

    def _observations(self, sim: Sim) -> np.ndarray:
        """The parts of a dict are joined in their order."""
        observed = self.observe(sim)
        parts = [np.asarray(part) for part in (observed.values() if isinstance(observed, Mapping) else [observed])]
        for part in parts:
            if part.ndim != 2 or len(part) != len(sim):
                raise self._wrong_shape("observe", "one row of numbers", part, len(sim))
        if isinstance(observed, Mapping):
            self._widths = {key: part.shape[1] for key, part in zip(observed, parts, strict=True)}
        return np.concatenate(parts, 1, dtype=np.float64)  # It is a copy, since a task may give a view of the state.

    def _shaped(self, observation: np.ndarray) -> Any:
        if not self._widths:
            return observation
        return dict(zip(self._widths, np.split(observation, np.cumsum([*self._widths.values()])[:-1]), strict=True))

    def _one_for_each(self, method: str, given: Any, count: int, dtype: type) -> np.ndarray:
        values: np.ndarray = np.array(given, dtype)
        if values.shape == (count,):
            return values
        if values.shape == (count, 1):
            return values[:, 0]
        # A single number is refused too, as it is most often a sum over the whole batch that lacks axis=1.
        raise self._wrong_shape(method, "one value", values, count)

    def _wrong_shape(self, method: str, wanted: str, values: np.ndarray, count: int) -> InputError:
        return InputError(
            f"{self._name}.{method} must give {wanted} for each episode, but with {count} in the batch its shape is "
            f"{values.shape}. Every array has the episodes on its first axis, so sum or join along axis=1.",
            KEY,
        )

    # The plain Gymnasium environment.

    @cached_property
    def action_space(self) -> gym.Space:  # type: ignore[override]
        """The actuators' ranges. A task that sets its own also writes `control`."""
        self._require_built()
        require_actuators(self.model)
        low, high = control_ranges(self.model, self._controls).astype(np.float32).T
        return gym.spaces.Box(low, high)

    @cached_property
    def observation_space(self) -> gym.Space:  # type: ignore[override]
        """It is found by a trial episode, and not before it is needed, when the subclass's `__init__` has run."""
        self._require_built()
        sim = SingleSim(self.model, mujoco.MjData(self.model), self.derived)
        try:
            size = self.begin_episodes(sim, [np.random.default_rng(0)], [None]).shape[1]
        except AttributeError as error:  # Callers would take this for a lack of the space itself.
            raise InputError(f"{self._name} failed at the start of an episode: {error}", KEY) from error
        if self._widths:
            return gym.spaces.Dict([(key, _unbounded(width)) for key, width in self._widths.items()])
        return _unbounded(size)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._require_built()
        self._task = (options or {}).get("task", self._task)
        self._sim = SingleSim(self.model, self.data, self.derived)
        return self._shaped(self.begin_episodes(self._sim, [self.np_random], [self._task])[0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._sim is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        observations, rewards, terminated = self.step_episodes(self._sim, np.array(action)[None])
        truncated = bool(self._sim.ages[0] >= self.max_steps)
        info = self.episode_infos(self._sim, [0])[0]
        return self._shaped(observations[0]), float(rewards[0]), bool(terminated[0]), truncated, info

    def render(self) -> Any:
        from raywm.worlds.robots.camera import Camera  # It loads a back end for graphics.

        if self._camera is None:
            self._camera = Camera(self.model, self.data, self.camera, self.followed_body)
        return self._camera.render(self.arrows(self._sim) if self._sim else [])

    def close(self) -> None:
        if getattr(self, "_camera", None) is not None:
            self._camera.close()
            self._camera = None

    def _own_task(self, generator: np.random.Generator) -> Any:
        """A task with a family of its own always has a member of it, even where the experiment has no `tasks`."""
        return self.sample_task(generator) if hasattr(self, "sample_task") else None

    @property
    def overrides_gymnasium(self) -> bool:
        """A batch calls neither `reset` nor `step`, so it would train another task than such a subclass plays."""
        return type(self).step is not MujocoTask.step or type(self).reset is not MujocoTask.reset

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _require_built(self) -> None:
        if "data" not in vars(self):
            raise InputError(f"{self._name}.__init__ must call super().__init__().", KEY)

    def _declared_model(self) -> ModelSource:
        """A relative path starts at the file of the class that names it, or else at the experiment's folder."""
        source = self.model
        if source is None:
            raise InputError(f'{self._name} needs a model, as in: model = "robot.xml"', KEY)
        if is_mjcf_text(source) or not isinstance(source, str | os.PathLike):
            return source
        owner = type(self) if "model" in vars(self) else next(c for c in type(self).__mro__ if "model" in vars(c))
        file = getattr(sys.modules.get(owner.__module__), "__file__", None)
        if file and (Path(file).parent / source).is_file():
            return Path(file).parent / source
        return user_code.locate(os.fspath(source))


def parse_kwargs(kind: type[Settings], kwargs: Mapping[str, Any]) -> Any:
    try:
        return kind.parse(kwargs)
    except InputError as error:
        raise InputError(error.message, f"env.kwargs.{error.key}") from None


def _unbounded(size: int) -> gym.spaces.Box:
    return gym.spaces.Box(-math.inf, math.inf, (size,), np.float64)


def _keyframe(model: mujoco.MjModel, key: int) -> dict[str, np.ndarray]:
    return {
        "qpos": model.key_qpos[key],
        "qvel": model.key_qvel[key],
        "act": model.key_act[key],
        "ctrl": model.key_ctrl[key],
        "mocap_pos": model.key_mpos[key].reshape(-1, 3),
        "mocap_quat": model.key_mquat[key].reshape(-1, 4),
    }
