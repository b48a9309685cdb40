"""Worlds whose observations are a controller's features: the real one seen through V and M, and M's dream."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from raywm.models.inference import ModelRef, Models, Shared
from raywm.policies.perception import Feature, Perception
from raywm.seeds import EpisodeNoise, Purpose
from raywm.spaces import Actions
from raywm.worlds.base import Step, World, Wrapping, latest_info

LEAST_SURVIVAL = 0.01  # A dream with expected endings stops once it is less likely than this to be going on.


@dataclass(frozen=True)
class PerceptionSpec:
    model: ModelRef
    latent: int
    hidden: int
    features: tuple[Feature, ...]
    sample: bool
    actions: Actions

    def begin(self, models: Models, seeds: np.ndarray) -> Perception:
        return Perception(partial(models.call, self.model), self.latent, self.hidden, self.features, self.sample, seeds)


@dataclass(frozen=True)
class Perceived(Wrapping):
    perception: PerceptionSpec

    def open(self, models: Models) -> World:
        return _PerceivedWorld(self.inner.open(models), self.perception, models)


class _PerceivedWorld:
    def __init__(self, world: World, perception: PerceptionSpec, models: Models) -> None:
        self._world = world
        self._perception_spec = perception
        self._models = models
        self.steps = 0

    def reset(self, seeds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        self._perception = self._perception_spec.begin(self._models, seeds)
        return self._perception.see(self._world.reset(seeds, tasks), None)

    def step(self, actions: np.ndarray) -> Step:
        frames, rewards, terminated, truncated = self._world.step(actions)
        self.steps = self._world.steps
        features = self._perception.see(frames, self._perception_spec.actions.effect(actions))
        return features, rewards, terminated, truncated

    def keep(self, live: np.ndarray) -> None:
        self._world.keep(live)
        self._perception.keep(live)

    def info(self, rows: np.ndarray) -> list[Mapping[str, Any]]:
        return latest_info(self._world, rows)


@dataclass(frozen=True)
class Impatient(Wrapping):
    """A training shortcut: cuts an episode that has earned nothing for `patience` actions."""

    patience: int
    actions_left: int  # In a whole episode. With 0, the rewards stay as they were earned.
    ends: bool = False  # Whether the cut counts as an ending, and not as a time limit.

    def open(self, models: Models) -> World:
        return _ImpatientWorld(self.inner.open(models), self)


class _ImpatientWorld:
    def __init__(self, world: World, spec: Impatient) -> None:
        self._world = world
        self._spec = spec
        self.steps = 0

    def reset(self, seeds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        self._idle = np.zeros(len(seeds), int)
        self._left = self._spec.actions_left
        return self._world.reset(seeds, tasks)

    def step(self, actions: np.ndarray) -> Step:
        observations, rewards, terminated, truncated = self._world.step(actions)
        self.steps = self._world.steps
        self._left = max(0, self._left - 1)
        self._idle = np.where(rewards > 0, 0, self._idle + 1)
        cut = (self._idle >= self._spec.patience) & ~terminated
        # The steps that are skipped cost what this one did, or giving up early would pay.
        rewards = rewards * (1 + cut * self._left)
        if self._spec.ends:
            return observations, rewards, terminated | cut, truncated
        return observations, rewards, terminated, truncated | cut

    def keep(self, live: np.ndarray) -> None:
        self._world.keep(live)
        self._idle = self._idle[live]

    def info(self, rows: np.ndarray) -> list[Mapping[str, Any]]:
        return latest_info(self._world, rows)


def dropout_mask(uniform: np.ndarray, rate: float) -> np.ndarray:
    """Zero where a unit is dropped. The rest are scaled up, so that a sum keeps its expected value."""
    return ((uniform >= rate) / (1 - rate)).astype(np.float32)


@dataclass(frozen=True)
class Dream:
    perception: PerceptionSpec
    starts: Shared[np.ndarray]  # [N, 2, Z]: the mean and log-variance of z at real frames.
    temperature: float
    max_steps: int
    reward: float | None  # For each step, in place of M's reward head.
    dropout: float = 0.0
    # [N, 2, H]: M's h and c at those frames, or None at first frames. A paired model has [N, 4, H].
    memories: Shared[np.ndarray] | None = None
    expected_endings: bool = False
    reward_bounds: tuple[float, float] = (-np.inf, np.inf)  # For each step.
    width: int = 4096

    def open(self, models: Models) -> World:
        return DreamWorld(self, models)


def is_sound(z: Any, rewards: Any) -> Any:
    """False where a dream has broken down. It then scores NaN, so that it ranks last and is counted."""
    return (abs(z) < 1e6).all(1) & (abs(rewards) < 1e8)


class DreamWorld:
    def __init__(self, spec: Dream, models: Models) -> None:
        self._spec = spec
        self._models = models
        self.steps = 0

    def reset(self, seeds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        spec = self._spec
        latent = spec.perception.latent
        self._normal = EpisodeNoise(seeds, Purpose.IMAGINE, latent)
        # One uniform draw decides the ending, and one for each dimension of z picks its Gaussian.
        self._uniform = EpisodeNoise(seeds, Purpose.IMAGINE, 1 + latent, stream=1, uniform=True)
        self._drops = None
        if spec.dropout:
            self._drops = EpisodeNoise(seeds, Purpose.IMAGINE, latent + spec.perception.hidden, stream=2, uniform=True)
        starts = spec.starts.get()
        # A seed's low two bits only name its split.
        picks = (seeds >> 2) % len(starts)
        mean, log_variance = starts[picks].swapaxes(0, 1)
        self.state = spec.perception.begin(self._models, seeds)
        self.state.z = mean + spec.perception.sample * np.exp(0.5 * log_variance) * self._normal.next()
        if spec.memories:
            memories = spec.memories.get()[picks]
            self.state.h = memories[:, 0]
            self.state.c = memories[:, 1:].reshape(len(picks), -1)
        self._survival = np.ones(len(seeds))
        self._time = 0
        self.steps = 0
        return self.state.features()

    def draw(self) -> list[np.ndarray]:
        """A step's uniform and normal numbers, and its dropout if there is any."""
        mask = [dropout_mask(self._drops.next(), self._spec.dropout)] if self._drops else []
        return [self._uniform.next(), self._normal.next(), *mask]

    def imagine(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Move on by a step. Gives the rewards, the chance that each dream ended, and whether it did."""
        spec = self._spec
        state = self.state
        uniform, normal, *mask = self.draw()
        effects = spec.perception.actions.effect(actions)
        temperature = np.full((len(actions), 1), spec.temperature, np.float32)
        inputs = [state.z, effects, state.h, state.c, temperature, uniform[:, 1:], normal, *mask]
        state.z, state.h, state.c, rewards, ending = self._models.call(spec.perception.model, "dream", *inputs)
        self._time += 1
        self.steps += len(actions)
        rewards = np.where(is_sound(state.z, rewards), rewards if spec.reward is None else spec.reward, np.nan)
        return rewards.clip(*spec.reward_bounds), ending, uniform[:, 0] < ending

    def step(self, actions: np.ndarray) -> Step:
        rewards, ending, ended = self.imagine(actions)
        if self._spec.expected_endings:
            rewards = rewards * self._survival
            self._survival = self._survival * (1 - ending)
            ended = self._survival < LEAST_SURVIVAL
        truncated = np.full(len(actions), self._time >= self._spec.max_steps)
        return self.state.features(), rewards, ended | np.isnan(rewards), truncated

    def keep(self, live: np.ndarray) -> None:
        self.state.keep(live)
        self._survival = self._survival[live]
        self._normal.keep(live)
        self._uniform.keep(live)
        if self._drops:
            self._drops.keep(live)
