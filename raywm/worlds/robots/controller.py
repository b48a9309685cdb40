"""All that lies around a joystick policy's network. `reports/onnx/controller.py` writes the same as a graph."""

from dataclasses import dataclass

import numpy as np

from raywm.worlds.robots.gait import Gait
from raywm.worlds.robots.robot import Servos


@dataclass(frozen=True)
class Controller:
    """A frame is the sensors' readings and the action before them."""

    servos: Servos
    gait: Gait
    period: float
    widths: dict[str, int]  # Of the readings, by name.
    history: int  # The frames that the network sees.
    most_command: np.ndarray  # [3]
    reach: np.ndarray  # [J], how far an action of 1 moves each target

    @property
    def frame_size(self) -> int:
        return sum(self.widths.values()) + len(self.reach)

    def inputs(self, frames: np.ndarray, commands: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return np.concatenate([frames, commands, self.gait.clock[steps % self.gait.steps]], 1)

    def stride(self, commands: np.ndarray, steps: np.ndarray) -> np.ndarray:  # [B, J]
        pattern = self.gait.pattern[steps % self.gait.steps]
        return pattern[:, 0] + np.einsum("bc,bcj->bj", commands, pattern[:, 1:])

    def targets(self, actions: np.ndarray, commands: np.ndarray, steps: np.ndarray) -> np.ndarray:  # [B, J]
        return np.clip(self.stride(commands, steps) + self.reach * actions, *self.servos.ranges)
