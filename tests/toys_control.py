"""Small control tasks for the off-policy algorithms."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Ledge(gym.Env):
    """Stay within 1 of the origin on a slope. Doing nothing scores about 7, and a good policy about 19."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = spaces.Box(np.float32([0]), np.float32([4]))

    def __init__(self, length=20, poison=None):
        self.length, self.poison = length, poison

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-0.5, 0.5, 1), 0
        return self.x, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.x, self.t = 1.2 * self.x + 0.2 * (action - 2), self.t + 1
        reward = np.nan if self.poison in (self.t, "always") else 1 - abs(self.x[0])
        return self.x, reward, bool(abs(self.x[0]) > 1), self.t == self.length, {}


def fell(observations):
    return np.abs(observations[:, 0]) > 1


def fell_early(observations):
    return np.abs(observations[:, 0]) > 0.3


def one_flag(observations):
    return False


class Counter(gym.Env):
    """Shows the time and the last action, and pays the time. It ends at step `fall`, or is cut off at step 5."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float64)
    action_space = spaces.Box(np.float32([-1, 0, 2]), np.float32([1, 0.4, 5]))

    def __init__(self, fall=None):
        self.fall = fall

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(4), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        return np.array([self.t, *action]), float(self.t), self.t == self.fall, self.t == 5, {}


class Configured(Ledge):
    """In RLlib's manner, with one dict."""

    def __init__(self, config):
        super().__init__(config["length"])


class Pixels(Ledge):
    observation_space = spaces.Dict(screen=spaces.Box(0, 255, (16, 16, 3), np.uint8))
