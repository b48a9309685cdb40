"""Randomness laid over an agent's actions, drawn from each episode's seed."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from raywm.rollouts.episodes import Agent
from raywm.seeds import EpisodeNoise, Purpose
from raywm.spaces import LOG_STD


@dataclass(frozen=True)
class Exploration:
    kind: Literal["noise", "random", "gaussian"]
    """Add Gaussian noise; act uniformly at random; or read outputs as the mean and log-std of a tanh-Gaussian."""
    scale: float = 0.0
    """The noise's standard deviation."""
    hold: int = 1
    """A random action is kept for 1 to this many steps."""
    low: tuple[float, ...] = (-1.0,)
    high: tuple[float, ...] = (1.0,)
    """The range of random actions: one number, or one for each action."""

    def wrap(self, agent: Agent, seeds: np.ndarray, outputs: int) -> Agent:
        return _Exploring(self, agent, seeds, outputs // 2 if self.kind == "gaussian" else outputs)


def tanh_gaussian(outputs: np.ndarray, noise: np.ndarray) -> np.ndarray:
    half = outputs.shape[-1] // 2
    return np.tanh(outputs[..., :half] + np.exp(outputs[..., half:].clip(*LOG_STD)) * noise)


class _Exploring:
    def __init__(self, how: Exploration, agent: Agent, seeds: np.ndarray, size: int) -> None:
        self._how, self._agent = how, agent
        self._noise = EpisodeNoise(seeds, Purpose.ACT, size + 1, uniform=how.kind == "random")
        self._held, self._left = np.zeros((len(seeds), size), np.float32), np.zeros(len(seeds), np.int64)

    def act(self, observations: np.ndarray) -> np.ndarray:
        draws = self._noise.next()
        if self._how.kind == "gaussian":
            return tanh_gaussian(self._agent.act(observations), draws[:, 1:])
        if self._how.kind == "noise":
            return (self._agent.act(observations) + self._how.scale * draws[:, 1:]).clip(-1, 1)
        fresh = self._left == 0
        low, high = (np.array(ends, np.float32) for ends in (self._how.low, self._how.high))
        self._held = np.where(fresh[:, None], low + (high - low) * draws[:, 1:], self._held)
        self._left = np.where(fresh, (draws[:, 0] * self._how.hold).astype(np.int64), self._left - 1)
        return self._held

    def keep(self, live: np.ndarray) -> None:
        self._held, self._left = self._held[live], self._left[live]
        self._noise.keep(live)
        self._agent.keep(live)
