"""What a robot can measure of itself."""

import numpy as np

from raywm.worlds.robots.robot import Servos
from raywm.worlds.robots.sim import Sim

# The deviations of a cheap IMU and of joint encoders, in rad/s, a unit vector's parts, rad and rad/s.
NOISE = {"gyro": 0.1, "gravity": 0.02, "joint_positions": 0.01, "joint_velocities": 0.5}


class Sensors:
    """Readings in the order of `NOISE`, with that noise times `noise`. A `Trunk` must have measured first."""

    def __init__(self, servos: Servos, noise: float = 1.0) -> None:
        self._servos = servos
        self.widths = dict(zip(NOISE, (3, 3, len(servos.names), len(servos.names)), strict=True))
        self._deviations = noise * np.repeat(list(NOISE.values()), list(self.widths.values()))

    def __call__(self, sim: Sim) -> np.ndarray:  # [B, 6 + 2J]
        servos = self._servos
        true = np.concatenate([sim.memory.gyro, sim.memory.gravity, servos.angles(sim), servos.rates(sim)], 1)
        return true + self._deviations * sim.normal(len(self._deviations))
