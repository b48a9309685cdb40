"""Ways in which an environment is unfit for training, as random episodes show them."""

import contextlib
import pickle
import sys
import time
from typing import Any

import gymnasium as gym
import numpy as np

from raywm.errors import InputError
from raywm.policies.policy import ENDLESS
from raywm.user_code.libraries import is_library
from raywm.worlds.real.guarded import Guarded, layers
from raywm.worlds.real.mujoco.entry import is_mujoco
from raywm.worlds.real.rehearsal.traces import Player, Trace
from raywm.worlds.settings import EnvSettings

ENDLESS_SECONDS = 1
REPLAY_SECONDS = 0.2  # A longer episode is compared with itself only as far as it got by then.
EPISODES_AHEAD = 10**7

OWN_NORMALISER = (
    "Each worker would have its own statistics, so results would depend on the workers, and no policy file would "
    "hold them. Remove it: policy.normalise scales observations, and saves the statistics with the policy."
)
_UNSCALED_REWARDS = (
    "Each worker would have its own statistics, and every reported return would be a scaled one. Remove it: evolution "
    "ranks returns whatever their scale (search.shaping), and TransformReward scales by a constant. "
    "For observations, use policy.normalise."
)


def refuse_normalisers(env: gym.Env) -> None:
    """Gymnasium's own are found wherever they were applied. Frozen statistics do no harm."""
    reasons = {"NormalizeObservation": OWN_NORMALISER, "NormalizeReward": _UNSCALED_REWARDS}
    for layer in layers(env):
        for kind in type(layer).__mro__:
            if kind.__name__ in reasons and getattr(layer, "update_running_mean", False):
                message = f"{type(layer).__name__} keeps running statistics. {reasons[kind.__name__]}"
                raise InputError(message, "env.wrappers")


def require_ending(player: Player, seed: int, name: str) -> None:
    actions = [pickle.loads(action) for action in player.actions]
    player.env.reset(seed=seed)
    stop = time.monotonic() + ENDLESS_SECONDS
    for step in range(ENDLESS):
        _, _, terminated, truncated, _ = player.env.step(actions[step % len(actions)])
        if terminated or truncated or time.monotonic() > stop:
            return
    message = f"{name} has no time limit, and did not end in {ENDLESS:,} random steps. Set one, such as 1000."
    raise InputError(message, "env.max_steps")


def fixed_actions(env: gym.Env) -> list[str]:
    space = env.action_space
    fixed = np.flatnonzero(space.low == space.high).tolist() if isinstance(space, gym.spaces.Box) else []
    if not fixed:
        return []
    remedy = "Give each actuator a ctrlrange in the model." if is_mujoco(env) else "Widen the action space."
    return [f"Warning: the actions {fixed} have no range, so no policy can move them. {remedy}"]


def other_limit(settings: EnvSettings, limit: int | None) -> list[str]:
    if not settings.max_steps or not limit or limit >= settings.max_steps:
        return []
    return [f"env.max_steps is {settings.max_steps:,}, but the environment's own limit of {limit:,} steps comes first."]


def left_over(player: Player, first: Trace) -> str | None:
    """Where an instance no longer repeats its first episode: by now, or once what it counts has grown very large."""
    own = [layer for layer in layers(player.env) if not is_library(type(layer).__module__)]
    holders = [*own, *map(type, own), *(sys.modules.get(type(layer).__module__) for layer in own)]
    player.play(first.seed, 1)
    before = _counts(holders)
    player.play(first.seed, 1)
    after = _counts(holders)
    grown = {key: after[key] - count for key, count in before.items() if after.get(key, count) > count}
    difference = first.difference(player.replay(first, REPLAY_SECONDS))
    if difference or not grown:
        return difference
    # A count that is used as an index may not bear this.
    with contextlib.suppress(Exception):
        for (index, name), growth in grown.items():
            setattr(holders[index], name, after[index, name] + EPISODES_AHEAD * growth)
        return first.difference(player.replay(first, REPLAY_SECONDS))
    return None


def _counts(holders: list[Any]) -> dict[tuple[int, str], int]:
    return {
        (index, name): value
        for index, holder in enumerate(holders)
        for name, value in getattr(holder, "__dict__", {}).items()
        if type(value) is int
    }


def drifting_wrapper(env: gym.Env, seed: int) -> str | None:
    """The innermost wrapper through which each replay of an episode differs, though its environment repeats it."""
    guard = next((layer for layer in layers(env) if isinstance(layer, Guarded)), None)
    for layer in reversed(list(layers(guard.env if guard else env))):
        player = Player(Guarded(layer, guard.sources) if guard else layer)
        trace = player.play(seed, ENDLESS, REPLAY_SECONDS)
        if trace.difference(player.replay(trace)):
            return type(layer).__name__ if isinstance(layer, gym.Wrapper) else None
    return None
