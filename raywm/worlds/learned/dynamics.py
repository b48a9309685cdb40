"""A dynamics ensemble as a world."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from raywm.data.logs import Log
from raywm.data.windows import Parts
from raywm.models.inference import ModelRef, Models, Shared
from raywm.seeds import EpisodeNoise, Purpose
from raywm.worlds.base import Step, World

MARGIN = 0.5  # How far beyond the real numbers an imagined one may go, as a share of their range.
MOST_STARTS = 1024


def limits_of(real: Parts) -> np.ndarray:  # -> [2, O + 1]
    """The lowest and highest observation and reward. Far from its data a model's errors feed on themselves."""
    low = np.append(np.minimum(real.observations.min(0), real.next_observations.min(0)), real.rewards.min())
    high = np.append(np.maximum(real.observations.max(0), real.next_observations.max(0)), real.rewards.max())
    outcomes = np.column_stack([real.next_observations, real.rewards[:, 0]])
    # A bound that several steps met is one that the environment clips to.
    below, above = (MARGIN * (high - low) * ((outcomes == bound).sum(0) < 2) for bound in (low, high))
    return np.array([low - below, high + above], np.float32)


def first_observations(log: Log) -> np.ndarray:
    firsts = log.firsts[:: 1 + (len(log.firsts) - 1) // MOST_STARTS]
    return log.layout.split(log.rows[firsts]).observations.copy()


@dataclass(frozen=True)
class Modelled:
    """Each step is drawn from one of the networks, chosen at random."""

    model: ModelRef
    networks: int
    starts: Shared[np.ndarray]  # [N, O]
    limits: np.ndarray  # [2, O + 1]
    max_steps: int
    find_rule: Callable[[], Callable[[np.ndarray], np.ndarray] | None]  # With no rule, the model's own head decides.
    width: int = 256

    def open(self, models: Models) -> World:
        return _ModelledWorld(self, models)


class _ModelledWorld:
    def __init__(self, spec: Modelled, models: Models) -> None:
        self._spec = spec
        self._models = models
        self._rule = spec.find_rule()
        self.steps = 0

    def reset(self, seeds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        starts = self._spec.starts.get()
        # A seed's low two bits only name its split.
        self._observations = starts[(seeds >> 2) % len(starts)]
        self._normal = EpisodeNoise(seeds, Purpose.IMAGINE, starts.shape[1] + 1)
        self._uniform = EpisodeNoise(seeds, Purpose.IMAGINE, 1, stream=1, uniform=True)
        self._time = 0
        self.steps = 0
        return self._observations

    def step(self, actions: np.ndarray) -> Step:
        spec = self._spec
        networks = (self._uniform.next()[:, 0] * spec.networks).astype(np.int64)
        inputs = self._observations, actions.clip(-1, 1).astype(np.float32), self._normal.next(), networks
        following, rewards, terminated, _ = self._models.call(spec.model, "step", *inputs)
        self._observations = following.clip(*spec.limits[:, :-1])
        if self._rule:
            terminated = self._rule(self._observations)
        self._time += 1
        self.steps += len(actions)
        truncated = np.full(len(actions), self._time >= spec.max_steps)
        return self._observations, rewards.clip(*spec.limits[:, -1]), terminated, truncated

    def keep(self, live: np.ndarray) -> None:
        self._observations = self._observations[live]
        self._normal.keep(live)
        self._uniform.keep(live)
