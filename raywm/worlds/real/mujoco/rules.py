"""Gymnasium's v5 locomotion tasks as batched rules. Numbers are read from a built environment, so kwargs hold."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

# (environment, positions without x and y, then velocities) -> [B]. Each uses only operators, so it takes a tensor too.
Healthy = Callable[[Any, np.ndarray], np.ndarray]
_FINITE = (-np.inf, np.inf)


def _between(values: np.ndarray, ends: tuple[float, float]) -> np.ndarray:
    return (ends[0] < values) & (values < ends[1])


def _pendulum(env: Any, state: np.ndarray) -> np.ndarray:
    return _between(state, _FINITE).all(1) & (abs(state[:, 1]) <= 0.2)


def _walker(env: Any, state: np.ndarray) -> np.ndarray:
    return _between(state[:, 0], env._healthy_z_range) & _between(state[:, 1], env._healthy_angle_range)


def _hopper(env: Any, state: np.ndarray) -> np.ndarray:
    return _walker(env, state) & _between(state[:, 1:], env._healthy_state_range).all(1)


def _ant(env: Any, state: np.ndarray) -> np.ndarray:
    low, high = env._healthy_z_range
    return _between(state, _FINITE).all(1) & (low <= state[:, 0]) & (state[:, 0] <= high)


def _humanoid(env: Any, state: np.ndarray) -> np.ndarray:
    return _between(state[:, 0], env._healthy_z_range)


@dataclass(frozen=True)
class Rules:
    hidden: int  # leading positions that the observation leaves out
    healthy: Healthy | None = None
    position: Literal["qpos", "body", "centre_of_mass"] | None = "qpos"  # whose x gives the forward velocity
    normal_velocity_noise: bool = False
    clipped_velocity: bool = False
    extras: tuple[tuple[str, int], ...] = ()  # more observed fields, each with the first row that is observed


RULES = {
    "InvertedPendulum-v5": Rules(0, _pendulum, position=None),
    "Swimmer-v5": Rules(2),
    "Hopper-v5": Rules(1, _hopper, clipped_velocity=True),
    "Walker2d-v5": Rules(1, _walker, clipped_velocity=True),
    "HalfCheetah-v5": Rules(1, normal_velocity_noise=True),
    "Ant-v5": Rules(2, _ant, "body", normal_velocity_noise=True, extras=(("cfrc_ext", 1),)),
    "Humanoid-v5": Rules(
        2, _humanoid, "centre_of_mass", extras=(("cinert", 1), ("cvel", 1), ("qfrc_actuator", 6), ("cfrc_ext", 1))
    ),
}

_COVERED = (
    "_weight",
    "_range",
    "_observation",
    "_reward",
    "_scale",
    "_unhealthy",
    "frame_skip",
    "main_body",
    "xml_file",
)


def beyond_rules(kwargs: dict[str, Any]) -> list[str]:
    return [name for name in kwargs if not name.endswith(_COVERED)]


def shows_position(env: Any) -> bool:
    return not getattr(env, "_exclude_current_positions_from_observation", True)


def termination_rule(name: str, env: Any) -> Callable[[Any], Any]:
    """The task's own rule, from an array or a tensor of observations to `terminated`."""
    rules = RULES[name]
    healthy, start = rules.healthy, rules.hidden if shows_position(env) else 0
    if healthy is None or not getattr(env, "_terminate_when_unhealthy", True):
        return lambda observations: observations[:, 0] > np.inf  # This is never so.
    return lambda observations: ~healthy(env, observations[:, start:])
