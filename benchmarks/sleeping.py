"""A simulator that is slow without using a core, so that two cores can stand in for sixteen."""

import time

import gymnasium as gym


class Sleeping(gym.Env):
    """Each step of the Gymnasium environment `inner` takes `seconds`, its own time included."""

    def __init__(self, inner: str, seconds: float) -> None:
        self._inner = gym.make(inner)
        self._seconds = seconds
        self.observation_space = self._inner.observation_space
        self.action_space = self._inner.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._inner.reset(seed=seed)

    def step(self, action):
        ends_at = time.monotonic() + self._seconds
        result = self._inner.step(action)
        time.sleep(max(0.0, ends_at - time.monotonic()))
        return result
