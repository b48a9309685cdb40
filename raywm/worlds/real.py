"""A real environment: what it is like, and which path runs it."""

import importlib.util
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import gymnasium as gym

from raywm import spaces
from raywm.errors import InputError
from raywm.models.inference import Models
from raywm.policies.frames import FrameSettings
from raywm.worlds.base import World
from raywm.worlds.doom import DoomWorld
from raywm.worlds.gymnasium import GymWorld
from raywm.worlds.instances import Instances, instances
from raywm.worlds.mujoco_rules import RULES, beyond_rules
from raywm.worlds.settings import EnvSettings, TaskSettings

Path = Literal["mujoco.batch", "envpool", "numpy", "doom", "lockstep", "one at a time"]
_WIDTHS = {"mujoco.batch": 4096, "envpool": 256, "numpy": 128, "doom": 1, "lockstep": 64, "one at a time": 1}
DASHBOARD = 0.875  # where CarRacing's begins, from the top of its frame


@dataclass(frozen=True)
class RealWorld:
    env: EnvSettings
    tasks: TaskSettings | None
    frames: FrameSettings | None
    path: Path
    max_steps: int | None

    @property
    def width(self) -> int:
        return _WIDTHS[self.path]

    @property
    def instances(self) -> Instances:
        return instances(self.env, self.tasks, bool(self.frames and self.frames.source == "render"))

    @property
    def approximate(self) -> bool:
        """Whether this is a stand-in that differs from the environment. `mujoco.batch` gives the same states."""
        return self.path in ("envpool", "numpy")

    def plain(self) -> Self:
        return replace(self, path="lockstep") if self.approximate else self

    def open(self, models: Models) -> World:
        if self.path == "mujoco.batch":
            from raywm.worlds.mujoco_batch import MujocoWorld

            return MujocoWorld(self.instances, RULES[self.env.id], self.tasks)
        if self.path == "envpool" and self.frames:
            from raywm.worlds.envpool import EnvPoolWorld

            return EnvPoolWorld(self.env.id, self.instances.take(1)[0].action_space, self.max_steps, self.frames)
        if self.path == "numpy" and self.frames:
            from raywm.worlds.racing.world import RacingWorld

            return RacingWorld(self.instances, self.max_steps, self.frames)
        return (DoomWorld if self.path == "doom" else GymWorld)(self.instances, self.frames)


@dataclass(frozen=True)
class Described:
    world: RealWorld
    observation_space: gym.Space
    action_space: gym.Space
    survival_bonus: float
    note: str  # which path is used, and why not a faster one

    @property
    def inputs(self) -> int:
        return gym.spaces.flatdim(self.observation_space)

    @property
    def actions(self) -> spaces.Actions:
        return spaces.Actions(self.action_space)


def describe(env: EnvSettings, tasks: TaskSettings | None = None, frames: FrameSettings | None = None) -> Described:
    built = instances(env, tasks, bool(frames and frames.source == "render")).take(1)[0]
    for space in (built.observation_space, built.action_space):
        spaces.to_tree(space)  # refuses those with no fixed size
    if frames and (frames := _find_frames(frames, built, env.id)).source == "render":
        built = instances(env, tasks, True).take(1)[0]
    path, note = _choose_path(env, frames, built)
    limit = env.max_steps or (built.spec and built.spec.max_episode_steps)
    sim: Any = built.unwrapped
    survives = env.id in RULES and not env.wrappers and getattr(sim, "_terminate_when_unhealthy", False)
    bonus = float(getattr(sim, "_healthy_reward", 0)) if survives else 0.0
    world = RealWorld(env, tasks, frames, path, limit or None)
    return Described(world, built.observation_space, built.action_space, bonus, note)


def _choose_path(env: EnvSettings, frames: FrameSettings | None, built: gym.Env) -> tuple[Path, str]:
    if env.simulator == "numpy":
        _require_racing(env, frames)
        return "numpy", "tuned path (CarRacing in NumPy)"
    if frames and env.id.startswith("Vizdoom") and env.simulator == "auto" and not (env.wrappers or env.kwargs):
        return "doom", "ViZDoom, drawing only the frames that are used"
    stand_in = "mujoco.batch" if env.id in RULES else "envpool" if env.id == "CarRacing-v3" and frames else None
    if env.simulator == "gymnasium":
        obstacle = "env.simulator is gymnasium"
    elif env.wrappers:
        obstacle = "it has wrappers"
    elif kwargs := (beyond_rules(env.kwargs) if env.id in RULES else list(env.kwargs)):
        obstacle = f"of the kwargs {', '.join(kwargs)}"
    elif frames and frames.source == "render":
        obstacle = "frames are rendered"
    elif stand_in == "envpool" and not importlib.util.find_spec("envpool"):
        obstacle = "the envpool extra is not installed"
    elif stand_in:
        return ("envpool" if stand_in == "envpool" else "mujoco.batch"), f"tuned path ({stand_in})"
    else:
        obstacle = ""
    trusted = type(built.unwrapped).__module__.startswith("gymnasium.") and all(":" not in w.id for w in env.wrappers)
    lockstep = trusted and not (frames and frames.source == "render") if env.lockstep == "auto" else env.lockstep
    note = f"general path ({'lockstep' if lockstep else 'one instance a process'})"
    return (
        "lockstep" if lockstep else "one at a time",
        f"{note}, not {stand_in} because {obstacle}" if stand_in else note,
    )


def _require_racing(env: EnvSettings, frames: FrameSettings | None) -> None:
    if env.id != "CarRacing-v3" or env.wrappers or env.kwargs or not frames or frames.source == "render":
        raise InputError(
            "numpy stands in only for World Models on CarRacing-v3's own observations, with no kwargs or wrappers. "
            "Use auto.",
            "env.simulator",
        )
    if frames.crop[1] > DASHBOARD:
        raise InputError(f"env.simulator: numpy draws no dashboard. Crop it: [0, {DASHBOARD}, 0, 1].", "frames.crop")


def _find_frames(frames: FrameSettings, built: gym.Env, name: str) -> FrameSettings:
    space = built.observation_space
    images = spaces.image_keys(space)
    if frames.key is not None and frames.key not in images:
        raise InputError(f"the observation has no image {frames.key!r}. Its images: {images or 'none'}.", "frames.key")
    if images and frames.source != "render":
        return frames.model_copy(
            update={"source": "observation", "key": images[0] if frames.key is None else frames.key}
        )
    if frames.source == "observation" or "rgb_array" not in built.metadata.get("render_modes", ()):
        raise InputError(
            f"{name} gives no frames: its observation is {space}"
            + (
                ". Set frames.source: render."
                if frames.source == "observation"
                else ", and it does not render rgb_array."
            )
            + " World Models needs images; algorithm: es takes vectors.",
            "env.id",
        )
    return frames.model_copy(update={"source": "render", "key": None})
