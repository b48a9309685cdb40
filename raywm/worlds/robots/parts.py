"""Parts of a legged task. Each keeps an episode's values in `sim.memory`, and is started from the task's `start`."""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from raywm.worlds.robots.anatomy import Anatomy
from raywm.worlds.robots.sim import Sim

LEAST_UPRIGHT = 0.5  # The cosine of the tilt at which the robot has fallen.
LEAST_HEIGHT = 0.5  # The share of its standing height at which it has fallen.


@dataclass(frozen=True)
class Commands:
    """`sim.memory.command` is the wanted forward speed, sideways speed and rate of turn."""

    most: Sequence[float]
    every: int  # steps
    reversals: float = 0.0  # The share of commands that are the opposite of the one before.

    def start(self, sim: Sim) -> None:
        sim.memory.command = np.array([self._draw(generator) for generator in sim.generators])

    def update(self, sim: Sim) -> None:
        for row in np.flatnonzero((sim.ages % self.every == 0) & (sim.ages > 0)):
            generator = sim.generators[row]
            reverses = self.reversals and generator.random() < self.reversals
            sim.memory.command[row] = -sim.memory.command[row] if reverses else self._draw(generator)

    def _draw(self, generator: np.random.Generator) -> np.ndarray:
        """People often steer along one axis, or stop, which even draws would never ask for."""
        return generator.uniform(-1, 1, 3) * self.most * (generator.random(3) > 0.15)


@dataclass(frozen=True)
class Delay:
    """Holds back what is sent to the motors. With `fewest`, each episode has its own delay between the two."""

    steps: int
    fewest: int | None = None

    def start(self, sim: Sim, resting: np.ndarray) -> None:
        sim.memory.waiting = np.tile(resting, (len(sim), self.steps, 1))
        if self.fewest is not None:
            sim.memory.delay = sim.uniform(self.fewest, self.steps + 1).astype(int)

    def __call__(self, sim: Sim, sent: np.ndarray) -> np.ndarray:
        """What arrives now."""
        if not self.steps:
            return sent
        rows = np.arange(len(sim))
        delay = np.full(len(sim), self.steps) if self.fewest is None else sim.memory.delay
        due = sim.memory.waiting[rows, (sim.ages - delay) % self.steps]
        sim.memory.waiting[rows, sim.ages % self.steps] = sent
        return np.where(delay[:, None] > 0, due, sent)


@dataclass(frozen=True)
class Pushes:
    """Adds a speed to the trunk, in a random level direction."""

    anatomy: Anatomy
    speed: float
    every: int  # steps
    varies: bool = False  # Whether each push has a random share of that speed.

    def start(self, sim: Sim) -> None:
        sim.memory.first_push = (sim.uniform(0, 1) * self.every).astype(int)

    def __call__(self, sim: Sim) -> None:
        if not self.speed:
            return
        first = self.anatomy.qvel_start
        for row in np.flatnonzero(sim.memory.first_push == sim.ages % self.every):
            generator = sim.generators[row]
            angle = generator.uniform(0, 2 * np.pi)
            speed = self.speed * generator.random() if self.varies else self.speed
            sim.qvel[row, first : first + 2] += speed * np.array([np.cos(angle), np.sin(angle)])


class Trunk:
    """The trunk's true motion. `measure` sets these in `sim.memory`, with x ahead, y to the left and z up:

    `velocity` and `spin` [B, 3] in its own frame, `up` [B, 3], the vertical in that frame, and `sag` [B], how far it is
    below its standing height. `gyro` and `gravity` [B, 3] are along the axes that the file gives it, as an IMU's are.
    """

    def __init__(self, anatomy: Anatomy) -> None:
        self._anatomy = anatomy
        self._orientation = slice(anatomy.qpos_start + 3, anatomy.qpos_start + 7)
        standing = np.zeros(9)
        mujoco.mju_quat2Mat(standing, anatomy.pose[self._orientation])
        self.standing_axes = standing.reshape(3, 3)  # From the file's axes to those of the standing robot.

    def measure(self, sim: Sim) -> None:
        anatomy = self._anatomy
        memory = sim.memory
        rates = sim.qvel[:, anatomy.qvel_start :]
        inverse = sim.qpos[:, self._orientation] * [1, -1, -1, -1]
        memory.gyro = rates[:, 3:6].copy()
        vectors = np.zeros((len(sim), 3, 3))
        vectors[:, 0] = rates[:, :3]
        vectors[:, 1, 2] = 1
        vectors = _rotated(vectors, inverse)
        vectors[:, 2] = memory.gyro
        memory.gravity = -vectors[:, 1]
        memory.velocity, memory.up, memory.spin = np.einsum("ij,bvj->vbi", self.standing_axes, vectors)
        memory.sag = anatomy.pose[anatomy.qpos_start + 2] - sim.qpos[:, anatomy.qpos_start + 2]

    def fell(self, sim: Sim) -> np.ndarray:  # [B]
        has_sunk = sim.memory.sag > (1 - LEAST_HEIGHT) * self._anatomy.height
        return has_sunk | (sim.memory.up[:, 2] < LEAST_UPRIGHT)


def _rotated(vectors: np.ndarray, quaternions: np.ndarray) -> np.ndarray:  # [B, V, 3], [B, 4]
    axes = quaternions[:, None, 1:]
    twice = 2 * _cross(axes, vectors)
    return vectors + quaternions[:, None, :1] * twice + _cross(axes, twice)


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """It takes a third of the time of NumPy's."""
    return a[..., [1, 2, 0]] * b[..., [2, 0, 1]] - a[..., [2, 0, 1]] * b[..., [1, 2, 0]]
