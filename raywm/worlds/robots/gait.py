"""The stride that a policy starts from and corrects: when each foot swings, and the joint motion that does it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raywm.errors import InputError
from raywm.worlds.robots.robot import Robot
from raywm.worlds.robots.stance import Legs

SERVO_LAG = 0.08  # The share of a stride by which the feet trail their targets.
SUPPORT = 0.3  # The share of the weight for which standing legs stretch. With all of it, a robot on soft servos hops.


class Style(NamedTuple):
    """How a kind of body walks, free of its size."""

    frequency: float  # Strides in a time scale.
    lift: float  # In leg lengths.
    overreach: float  # Soft servos fall short of their targets, so these go further.
    speed: float  # As a share of a brisk pace.
    sideways: float  # As a share of the speed.
    push: float  # As a share of a brisk pace.
    gamma: float  # A robot that balances must look further ahead.
    gae_lambda: float


BIPED = Style(0.53, 0.1, 1.0, 0.55, 0.4, 0.3, 0.985, 0.92)
MANY_LEGS = Style(0.43, 0.22, 1.25, 1.0, 0.5, 0.7, 0.97, 0.85)


def style_of(robot: Robot) -> Style:
    return BIPED if len(robot.feet) == 2 else MANY_LEGS


class Gait:
    """A stride takes a whole number of steps. Each foot swings for half of it, from its phase on."""

    def __init__(self, robot: Robot, period: float, steps: int, lift: float, phases: Sequence[float] | None) -> None:
        feet = robot.feet
        if phases is not None and len(phases) != len(feet):
            raise InputError(f"needs a number for each foot: {', '.join(feet.names)}.", "env.kwargs.phases")
        self.phases = _alternating(feet.home) if phases is None else np.array(phases)
        self.steps = steps
        self.lift = lift
        shares = np.arange(steps)[:, None] / steps
        cycles = (shares - self.phases) % 1  # [N, F]
        self.clock = np.hstack([np.sin(2 * np.pi * shares), np.cos(2 * np.pi * shares)])  # [N, 2]
        self.heights = lift * _rise(cycles - SERVO_LAG)  # [N, F], where the feet should be

        # The targets are pattern[step] · (1, command), by the legs' kinematics about the home pose.
        anatomy, servos = robot.anatomy, robot.servos
        legs = Legs(robot.model, anatomy, feet)
        self.freedom = legs.freedom()
        carried = np.clip(0.5 - 2 * np.sin(2 * np.pi * cycles), 0, 1)
        weights = SUPPORT * anatomy.mass * anatomy.gravity * carried / np.maximum(carried.sum(1, keepdims=True), 1)
        travel = style_of(robot).overreach * _travel(cycles) * steps * period / 2
        self.pattern = np.zeros((steps, 4, len(servos.joints)))
        self.pattern[:, 0] = servos.home
        for foot, (x, y, _) in enumerate(feet.home):
            to_servos = feet.legs[foot][:, None] == servos.joints
            inverse = legs.inverse(foot).T @ to_servos  # [6, J]
            yields = legs.jacobian(foot)[2] @ to_servos / servos.stiffness  # Radians for each newton on the foot.
            self.pattern[:, 0] += np.outer(lift * _rise(cycles[:, foot]), inverse[2]) - np.outer(
                weights[:, foot], yields
            )
            # How each part of a command moves and turns the place where the foot stands.
            speeds = np.array([[1, 0, 0, 0, 0, 0], [0, 1, 0, 0, 0, 0], [-y, x, 0, 0, 0, 1]])
            self.pattern[:, 1:] += travel[:, foot, None, None] * (speeds @ inverse)


def _alternating(home: np.ndarray) -> np.ndarray:
    """Around the body, neighbours take turns: a walk on two legs, a trot on four, and tripods on six."""
    x, y, _ = (home - home.mean(0)).T
    return np.arctan2(y, x).argsort().argsort() % 2 / 2


def _rise(cycles: np.ndarray) -> np.ndarray:
    return np.maximum(np.sin(2 * np.pi * cycles), 0) ** 2


def _travel(cycles: np.ndarray) -> np.ndarray:
    """A foot's place, from -1/2 to 1/2 of a step's length. It lands and leaves at the speed of the ground."""
    swing = 2 * cycles
    return np.where(cycles < 0.5, -0.5 - swing + 6 * swing**2 - 4 * swing**3, 1.5 - swing)
