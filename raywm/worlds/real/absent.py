"""What stands in the environment's place when a run has only logs."""

from typing import Any, NoReturn

import gymnasium as gym

from raywm import spaces
from raywm.errors import InputError
from raywm.stored import Tree
from raywm.worlds import ABSENT

LONGEST_EPISODE = 1000  # Of imagined episodes by default, as a plant's log may be a single one.


def no_environment() -> InputError:
    return InputError(
        "this run learned from logs, and has no environment to play in. Name one with env.id=ID, --env EXPERIMENT.yaml "
        "or the experiment's test.env. raywm.make_env(run, dream=True) gives the learned model as one."
    )


class Absent(gym.Env):
    """It has spaces, from which networks are sized, and cannot be played."""

    def __init__(self, observation_space: Tree, action_space: Tree, render_mode: str | None = None) -> None:
        self.observation_space = spaces.from_json(observation_space)
        self.action_space = spaces.from_json(action_space)

    def reset(self, **options: Any) -> NoReturn:
        raise no_environment()

    def step(self, action: Any) -> NoReturn:
        raise no_environment()


def lacks_env(experiment: Tree) -> bool:
    """Whether an experiment, as it was written, has `data` and leaves the spaces to it."""
    env = experiment.get("env") or {}
    return bool(experiment.get("data")) and isinstance(env, dict) and "id" not in env


def with_absent_env(experiment: Tree, observation_space: gym.Space, action_space: gym.Space, longest: int) -> Tree:
    """`longest` is the logs' longest episode. The experiment may have given `max_steps` and `terminated`."""
    env = experiment.get("env") or {}
    for key in sorted(env.keys() - {"max_steps", "terminated", "files"}):
        raise InputError("needs env.id. With only logs, env takes max_steps, terminated and files.", f"env.{key}")
    kwargs = spaces.pair_to_json(observation_space, action_space)
    return experiment | {"env": {"id": ABSENT, "kwargs": kwargs, "max_steps": min(longest, LONGEST_EPISODE)} | env}
