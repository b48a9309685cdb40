"""Environments that show what PPO makes of masks, images and observations that only its critic sees."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Doors(gym.Env):
    """Two of four doors are open, and the higher pays 1. A closed one is an error. Random play scores 0.5."""

    observation_space = spaces.Box(0, 1, (4,))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.open = self.np_random.permutation([0, 0, 1, 1]).astype(np.int8)
        return self.open.astype(np.float32), {"action_mask": self.open}

    def step(self, action):
        assert self.open[action], "a closed door"
        reward = float(action == np.flatnonzero(self.open)[-1])
        return self.open.astype(np.float32), reward, True, False, {"action_mask": self.open}


class Hinted(gym.Env):
    """The answer is among the observations, and pays 1. An actor that is not shown it scores 0.5."""

    observation_space = spaces.Dict(privileged=spaces.Box(-1, 1, (1,)), sensors=spaces.Box(-1, 1, (2,)))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer = int(self.np_random.integers(2))
        noise = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        self.shown = {"privileged": np.float32([2 * self.answer - 1]), "sensors": noise}
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action == self.answer), True, False, {}


class Spot(gym.Env):
    """Pays 1 for naming the half of the image that holds the spot."""

    observation_space = spaces.Box(0, 255, (12, 12, 1), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        row, self.column = self.np_random.integers(6, size=2)
        self.image = np.zeros((12, 12, 1), np.uint8)
        self.image[2 * row : 2 * row + 2, 2 * self.column : 2 * self.column + 2] = 255
        return self.image, {}

    def step(self, action):
        return self.image, float(action == self.column // 3), True, False, {}
