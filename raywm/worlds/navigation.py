"""A point that must reach a goal that it cannot see: a small family of tasks, and an example of writing one."""

from typing import Any

import gymnasium as gym
import numpy as np


class Navigation(gym.Env):
    """The reward is minus the distance to the goal, which lies in the square of side 2 around the start."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self) -> None:
        self.goal = np.zeros(2)

    def sample_task(self, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(-1, 1, 2)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if options and "task" in options:
            self.goal = np.asarray(options["task"], np.float64)
        self.position = np.zeros(2)
        return self.position, {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.position = self.position + 0.25 * action
        return self.position, -float(np.hypot(*(self.position - self.goal))), False, False, {}
