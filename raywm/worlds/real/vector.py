"""A `gymnasium.vector.VectorEnv`: as a world for training, and as one plain environment for everything else."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from raywm import spaces
from raywm.errors import InputError
from raywm.user_code.generators import from_fixed_seed
from raywm.worlds.base import Step
from raywm.worlds.real.vector_rows import Rows, row_of

MAX_WIDTH = 4096
# Rows share a generator, so a lost stream is replayed from the last reset of them all. To keep that short, rows stop
# restarting after this many times the longest episode, and then start again together.
EPISODES_BETWEEN_RESETS = 20


def build(factory: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
    """Call an environment's class or factory. If it gives a VectorEnv, the result is a plain view of that."""
    if not _takes_num_envs(factory):
        built = factory(**kwargs)
        return OneOfMany(built, None, built.num_envs) if isinstance(built, VectorEnv) else built
    width = kwargs.get("num_envs", MAX_WIDTH)
    if not isinstance(width, int) or width < 1:
        raise InputError(f"must be a whole number above 0; got {width!r}.", "env.kwargs.num_envs")

    def make(count: int) -> Any:
        return factory(**{**copy.deepcopy(kwargs), "num_envs": count})

    built = make(1)
    if not isinstance(built, VectorEnv):
        return built
    if built.num_envs != 1:  # It takes no notice of the argument.
        return OneOfMany(built, None, built.num_envs)
    return OneOfMany(built, make, width)


def _takes_num_envs(factory: Callable[..., Any]) -> bool:
    if isinstance(factory, type) and issubclass(factory, gym.Env):
        return False
    return "num_envs" in inspect.signature(factory).parameters


class OneOfMany(gym.Env):
    """The first row of a VectorEnv. It also builds the wider copies that training uses, and closes them."""

    def __init__(self, env: VectorEnv, make: Callable[[int], VectorEnv] | None, width: int) -> None:
        self._rows = Rows(env)
        self._make = make  # None if the VectorEnv comes in one size only.
        self._copies: dict[int, Rows] = {}
        self.width = width
        self.has_one_size = make is None
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self.metadata = {key: value for key, value in env.metadata.items() if key != "autoreset_mode"}
        self.render_mode = env.render_mode
        limit = getattr(env.unwrapped, "max_episode_steps", None) or (env.spec and env.spec.max_episode_steps)
        if limit:
            self.spec = gym.envs.registration.EnvSpec("Vector-v0", max_episode_steps=int(limit))

    def rows(self, count: int) -> Rows:
        """A VectorEnv with room for this many episodes."""
        if self._make is None:
            return self._rows
        if count not in self._copies:
            with from_fixed_seed():
                self._copies[count] = Rows(self._make(count))
        return self._copies[count]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        observations = self._rows.reset(None if seed is None else [seed])
        return _copied(row_of(observations, 0)), self._rows.info(0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        rows = self._rows
        observations, rewards, terminated, truncated = rows.step(rows.batch_actions([action] * rows.count))
        observation = rows.final_observations().get(0, row_of(observations, 0))
        return _copied(observation), float(rewards[0]), bool(terminated[0]), bool(truncated[0]), rows.info(0)

    def render(self) -> Any:
        frames: Any = self._rows.env.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        for rows in (self._rows, *self._copies.values()):
            rows.env.close()
        self._copies.clear()


def _copied(observation: Any) -> Any:
    """A VectorEnv may write its next observations over these."""
    return observation.copy() if isinstance(observation, np.ndarray) else observation


class VectorWorld:
    """A row whose episode has ended is stepped with the others, unheeded, until it is restarted and can begin."""

    def __init__(self, env: OneOfMany, max_steps: int | None) -> None:
        self._env = env
        self._max_steps = max_steps or np.inf
        self._actions = spaces.Actions(env.action_space)
        self.steps = 0

    def reset(self, seeds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        count = len(seeds)
        self._rows = self._env.rows(count)
        self._live = np.arange(count)
        self.playing = np.ones(count, bool)
        self._ages = np.zeros(count, np.int64)
        self._begin_next_step = np.zeros(count, bool)
        self._time = 0
        self._longest = 0
        self._is_winding_down = False
        self.steps = 0
        self._rows.generators.seed(int(seeds[0]))
        self._shown = self._rows.flatten(self._rows.reset(seeds.tolist()))
        return self._shown[self._live]

    def step(self, actions: np.ndarray) -> Step:
        rows = self._rows
        live = self._live
        playing = self.playing
        padded = np.zeros((rows.count, actions.shape[1]), actions.dtype)
        padded[live] = actions
        observations, rewards, terminated, truncated = rows.step(self._legal(padded))
        self._shown = rows.flatten(observations)
        flat = self._shown.copy()
        for row, observation in rows.final_observations().items():
            flat[row] = spaces.flatten(self._env.observation_space, observation)
        self.steps += int(np.count_nonzero(playing))
        self._time += 1
        self._ages += playing
        self.playing = playing | self._begin_next_step
        self._begin_next_step[:] = False
        truncated = truncated[live] | (self._ages >= self._max_steps)
        return flat[live], np.where(playing, rewards[live], 0), terminated[live] & playing, truncated & playing

    def restart(self, rows: np.ndarray, seeds: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        vector = self._rows
        self._longest = max(self._longest, int(self._ages.max()))
        self._ages[rows] = 0
        resets_itself = vector.mode != AutoresetMode.DISABLED and vector.done[rows].all()
        self._is_winding_down |= not (resets_itself or vector.can_reset_rows)
        self._is_winding_down |= self._time >= EPISODES_BETWEEN_RESETS * self._longest
        if self._is_winding_down:
            self.playing[rows] = False
        elif vector.can_reset_rows:
            return vector.flatten(vector.reset_rows(rows, seeds))[rows]
        elif vector.mode == AutoresetMode.SAME_STEP:
            vector.accept_autoreset(rows)
        else:
            self.playing[rows] = False
            self._begin_next_step[rows] = True
        return self._shown[rows]

    def info(self, rows: np.ndarray) -> list[Mapping[str, Any]]:
        return [self._rows.info(row) for row in self._live[rows]]

    def keep(self, live: np.ndarray) -> None:
        self._live = self._live[live]
        self.playing = self.playing[live]
        self._ages = self._ages[live]
        self._begin_next_step = self._begin_next_step[live]

    def _legal(self, actions: np.ndarray) -> Any:
        space = self._env.action_space
        if isinstance(space, gym.spaces.Box):
            return self._actions.box(actions).reshape(len(actions), *space.shape)
        if isinstance(space, gym.spaces.Discrete):
            return space.start + actions.argmax(1)
        return self._rows.batch_actions([self._actions.legal(action) for action in actions])
