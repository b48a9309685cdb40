"""Small pixel environments."""

import sys
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Chase(gym.Env):
    """Keep a green bar under a red one, on 16×16 frames. Random play scores about 12 of 20, and good play over 17."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = spaces.Box(0, 255, (16, 16, 3), np.uint8)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.target, self.x), self.t = self.np_random.uniform(0, 1, 2), 0
        return self.observe(), {}

    def step(self, action):
        self.x, self.t = float(np.clip(self.x + 0.15 * action[0], 0, 1)), self.t + 1
        return self.observe(), 1 - abs(self.x - self.target), False, self.t == 20, {}

    def observe(self):
        return self.render()

    def render(self):
        frame, columns = np.zeros((16, 16, 3), np.uint8), np.linspace(0, 1, 16)
        frame[:8, :, 0] = 255 * np.exp(-(((columns - self.target) / 0.25) ** 2))
        frame[8:, :, 1] = 255 * np.exp(-(((columns - self.x) / 0.25) ** 2))
        return frame


class RenderedChase(Chase):
    """Its observation says nothing, so frames must be rendered."""

    observation_space = spaces.Box(0, 1, (1,))

    def observe(self):
        return np.zeros(1, np.float32)


class SometimesNaN(Chase):
    def reset(self, *, seed=None, options=None):
        self.broken = seed % 8 == 0
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, np.nan if self.broken else reward, *rest


class Faulty(Chase):
    """Exits or hangs in its sixth step."""

    def __init__(self, fault):
        self.fault = fault

    def step(self, action):
        if self.t == 5:
            sys.exit() if self.fault == "exit" else time.sleep(60)
        return super().step(action)


class Noise(gym.Env):
    """Random pixels between the bounds of any Box, or up to `top`. It renders a flat grey, and takes no render_mode."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, low, high, shape, dtype, top=None):
        self.observation_space = spaces.Box(low, high, tuple(shape), np.dtype(dtype).type)
        self.low = low
        self.top = high if top is None else top

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look(), {}

    def step(self, action):
        return self.look(), float(action[0]), False, False, {}

    def look(self):
        space = self.observation_space
        return self.np_random.integers(self.low, self.top + 1, space.shape).astype(space.dtype)

    def render(self):
        return np.full((16, 16, 3), 128, np.uint8)


class Sprites(gym.Env):
    """Steer a small paddle under a small falling ball, on a black 32×32 ground. Each catch pays 1, of at most 4."""

    observation_space = spaces.Box(0, 255, (32, 32, 3), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.paddle, self.ball = self.np_random.integers(2, 30, 2)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.paddle = np.clip(self.paddle + 2 * (action - 1), 2, 29)
        self.t += 1
        landed = self.t % 14 == 0
        caught = landed and abs(self.ball - self.paddle) <= 3
        if landed:
            self.ball = self.np_random.integers(2, 30)
        return self.observe(), float(caught), False, self.t == 56, {}

    def observe(self):
        frame = np.zeros((32, 32, 3), np.uint8)
        row = 2 * (self.t % 14)
        frame[row : row + 2, self.ball - 1 : self.ball + 1] = 255
        frame[30:, self.paddle - 2 : self.paddle + 2, 1] = 255
        return frame
