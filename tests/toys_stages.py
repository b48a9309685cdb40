"""An environment whose rewards show the keywords that it was built with."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Paid(gym.Env):
    """Each step pays `pay`, less a little for the distance from the origin."""

    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, pay=0.0, inputs=1, length=5):
        self.observation_space = spaces.Box(-np.inf, np.inf, (inputs,), np.float64)
        self.pay = pay
        self.times = range(length)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, self.observation_space.shape)
        self.t = 0
        return self.x, {}

    def step(self, action):
        self.x = self.x + 0.2 * float(action[0])
        self.t += 1
        return self.x, self.pay - 0.01 * abs(self.x[0]), False, self.t not in self.times, {"pay": self.pay}
