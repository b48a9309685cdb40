"""Where the rest of raywm meets MuJoCo tasks. Importing this does not import MuJoCo."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from raywm import user_code
from raywm.errors import InputError, nearest
from raywm.stored import Tree
from raywm.worlds import robots

ROBOTS = Path(robots.__file__).parent
SHIPPED_PREFIX = "raywm/"
# The legged task scales its observations, actions and time by the robot, so one set of values serves every body.
SUGGESTED: Tree = {
    "policy": {"kind": "linear", "normalise": False},
    "search": {
        "method": "ars",
        "population": 32,
        "sigma": 0.04,
        "learning_rate": 0.025,
    },
    "same_episodes": True,
    "train_steps": 200,
    "eval": {"every": 30, "episodes": 16},
}


def names_model(reference: str) -> bool:
    """Whether an `env.id` is an MJCF or URDF file."""
    return reference.lower().endswith((".xml", ".mjcf", ".urdf"))


def shipped_robots() -> dict[str, Path]:
    return {SHIPPED_PREFIX + path.name: path for path in sorted(ROBOTS.glob("*.xml"))}


def robot_factory(reference: str) -> Callable[..., gym.Env]:
    """Builds a task for the robot's file that an `env.id` names."""
    path = Path(user_code.locate(reference)).expanduser()
    if not path.is_absolute():  # It is none of the experiment's files.
        path = shipped_robots().get(reference, path)
    if not (path.is_absolute() and path.is_file()):
        hint = nearest(reference, shipped_robots()) if reference.startswith(SHIPPED_PREFIX) else ""
        advice = hint or "Put it in the experiment's folder, or in a folder below."
        raise InputError(f"there is no model {reference}. {advice}", "env.id")
    return partial(_robot_task, path)


def _robot_task(path: Path, /, task: Any = "walk", **kwargs: Any) -> gym.Env:
    from raywm.worlds.robots.joystick import Joystick
    from raywm.worlds.robots.legged import Legged

    kinds = {"walk": Legged, "stand": Legged, "joystick": Joystick}
    name = str(task).strip().lower()
    if name not in kinds:
        raise InputError(f"unknown value {task!r}. {nearest(name, kinds)}", "env.kwargs.task")
    return kinds[name](path, task=name, **kwargs)


def is_mujoco(env: gym.Env) -> bool:
    return hasattr(getattr(env.unwrapped, "model", None), "body_mass")


def mujoco_task(env: gym.Env) -> Any:
    """The MujocoTask inside an environment's wrappers, or None."""
    if not is_mujoco(env):
        return None
    from raywm.worlds.robots.task import MujocoTask

    return env.unwrapped if isinstance(env.unwrapped, MujocoTask) else None


def set_time_limit(env: gym.Env, max_steps: int | None) -> None:
    """A MujocoTask has a limit of its own, which gives way to `max_steps` and to that of a registration."""
    task = mujoco_task(env)
    if task is not None:
        task.max_steps = max_steps or (env.spec and env.spec.max_episode_steps) or task.max_steps


def with_suggested_search(experiment: Tree) -> Tree:
    """An ES experiment on an MJCF file, with the settings that suit it wherever it says nothing itself."""
    env = experiment.get("env")
    reference = env.get("id") if isinstance(env, dict) else env
    if not (isinstance(reference, str) and names_model(reference)):
        return experiment
    suggested = dict(SUGGESTED)
    search = experiment.get("search")
    if isinstance(search, dict) and str(search.get("method", "ars")).strip().lower() != "ars":
        suggested["search"] = {"sigma": SUGGESTED["search"]["sigma"]}  # The rest is in ARS's own units.
    policy = experiment.get("policy")
    if isinstance(policy, dict) and policy.keys() & {"hidden", "activation"}:
        suggested["policy"] = {"normalise": False}  # These ask for a network with hidden layers.
    merged = suggested | experiment
    for name, group in suggested.items():
        if isinstance(group, dict) and isinstance(merged[name], dict):
            merged[name] = group | merged[name]
    return merged
