"""Gymnasium's own wrappers around the episodes of a MuJoCo batch."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from raywm import spaces
from raywm.worlds.real.guarded import layers
from raywm.worlds.real.make import wrap
from raywm.worlds.real.simulator import EnvRequest

# These are plain arithmetic, which takes a whole batch of actions.
OF_ACTIONS = ("ClipAction", "RescaleAction")
# These change only the observation, the reward or `info`, and read nothing of the simulator.
OF_OUTCOMES = (
    *("ClipReward", "DelayObservation", "DtypeObservation", "FilterObservation", "FlattenObservation"),
    *("FrameStackObservation", "RescaleObservation", "ReshapeObservation", "TimeAwareObservation"),
    "RecordEpisodeStatistics",
)


class _Row(gym.Env):
    """It gives its wrappers what the batch has already worked out for one episode."""

    observation: np.ndarray
    reward: float
    terminated: bool
    info: dict[str, Any]  # What its wrappers added at the latest step.

    def __init__(self, like: gym.Env) -> None:
        self.observation_space = like.observation_space
        self.action_space = like.action_space

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        return gym.spaces.unflatten(self.observation_space, self.observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return gym.spaces.unflatten(self.observation_space, self.observation), self.reward, self.terminated, False, {}


class WrappedTask:
    """To a `MujocoWorld`, it is a MujocoTask. Each episode has wrappers of its own."""

    def __init__(self, task: Any, request: EnvRequest) -> None:
        self._task = task
        self._request = request
        self.model = task.model
        self.derived = task.derived
        self.action_space = request.plain_env.action_space
        self._of_actions = [layer for layer in layers(request.plain_env) if isinstance(layer, gym.ActionWrapper)]
        self._rows: list[tuple[_Row, gym.Env]] = []

    def _new_row(self) -> tuple[_Row, gym.Env]:
        request = self._request
        row = _Row(request.plain_env.unwrapped)
        wrappers = [wrapper for wrapper in request.env.at().wrappers if wrapper.id in OF_OUTCOMES]
        # Some wrappers look for the limit.
        return row, wrap(gym.wrappers.TimeLimit(row, request.max_steps or 1), request.env, wrappers)

    def begin_episodes(self, sim: Any, generators: Sequence[np.random.Generator], tasks: Sequence[Any]) -> np.ndarray:
        observations = self._task.begin_episodes(sim, generators, tasks)
        self._rows += [self._new_row() for _ in observations[len(self._rows) :]]
        sim.memory.wrapped_rows = np.arange(len(observations))
        shown = []
        for (row, env), observation in zip(self._rows, observations, strict=False):
            row.observation = observation
            shown.append(spaces.flatten(env.observation_space, env.reset()[0]))
        return np.array(shown)

    def step_episodes(self, sim: Any, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        for layer in self._of_actions:
            actions = layer.action(actions)
        observations, rewards, terminated = self._task.step_episodes(sim, actions)
        shown = []
        for place, index in enumerate(sim.memory.wrapped_rows.tolist()):
            row, env = self._rows[index]
            row.observation = observations[place]
            row.reward = rewards.item(place)
            row.terminated = terminated.item(place)
            observation, rewards[place], _, _, row.info = env.step(None)
            shown.append(spaces.flatten(env.observation_space, observation))
        return np.array(shown), rewards, terminated

    def episode_infos(self, sim: Any, rows: Sequence[int]) -> list[dict[str, Any]]:
        added = [self._rows[index][0].info for index in sim.memory.wrapped_rows[rows]]
        return [own | more for own, more in zip(self._task.episode_infos(sim, rows), added, strict=True)]
