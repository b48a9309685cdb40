"""A `gymnasium.vector.VectorEnv`: as a world for training, and as one plain environment for everything else."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper, utils
from gymnasium.wrappers import vector as vector_wrappers

from raywm import spaces
from raywm.errors import InputError
from raywm.user_code.generators import Generators, from_fixed_seed
from raywm.worlds.base import Step

KEY = "env.id"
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


class Rows:
    """A VectorEnv under any autoreset mode, with what it gives checked."""

    def __init__(self, env: VectorEnv) -> None:
        _require_usable(env)
        self.env = env
        self.count = env.num_envs
        self.generators = Generators({"env": env})
        # Gymnasium's own two share their metadata with the environment's class, so another may have changed it.
        self._of_plain_envs = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        declared = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        try:
            self.mode = AutoresetMode(declared or AutoresetMode.NEXT_STEP)
        except ValueError:
            raise InputError(f"{declared!r} is not a gymnasium.vector.AutoresetMode.", KEY) from None
        self._resets_rows = self.mode == AutoresetMode.DISABLED and (self._of_plain_envs or self._obeys_reset_mask())
        self.done = np.zeros(self.count, bool)  # By the latest step.
        self._info: Any = {}  # As Gymnasium gives it, or a dict for each row.
        self._began_anew = np.zeros(self.count, bool)  # The rows whose `info` is that of a new episode.

    def reset(self, seeds: list[int] | None) -> Any:
        """Rows beyond the seeds are padding. Most VectorEnvs have one generator, which takes the first seed."""
        seed: Any = None
        if seeds:
            seed = seeds + seeds[-1:] * (self.count - len(seeds)) if self._of_plain_envs else seeds[0]
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise InputError("a VectorEnv's reset() must return (observations, infos), with infos as one dict.", KEY)
        observations, self._info = result
        self._began_anew[:] = False
        self.done = np.zeros(self.count, bool)
        return observations

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        if self._resets_rows and self.done.any():
            self.env.reset(options={"reset_mask": self.done})
        result = self.env.step(actions)
        if len(result) != 5:
            raise InputError("step() must return (observations, rewards, terminations, truncations, infos).", KEY)
        observations, rewards, terminated, truncated, self._info = result
        rewards = self._column("rewards", rewards, np.float64)
        terminated = self._column("terminations", terminated, np.bool_)
        truncated = self._column("truncations", truncated, np.bool_)
        self.done = terminated | truncated
        self._began_anew[:] = False
        return observations, rewards, terminated, truncated

    @property
    def can_reset_rows(self) -> bool:
        return self._resets_rows or isinstance(self.env, SyncVectorEnv | AsyncVectorEnv)

    def reset_rows(self, rows: np.ndarray, seeds: np.ndarray) -> Any:
        mask = np.zeros(self.count, bool)
        mask[rows] = True
        seed = None
        if self._of_plain_envs:
            by_row = dict(zip(rows.tolist(), seeds.tolist(), strict=True))
            seed = [by_row.get(row) for row in range(self.count)]
        earlier = [self.info(row) for row in range(self.count)]
        observations, self._info = self.env.reset(seed=seed, options={"reset_mask": mask})  # type: ignore[arg-type]
        self.done = self.done & ~mask
        self._info = [self._info_of(self._info, row) if mask[row] else earlier[row] for row in range(self.count)]
        return observations

    def accept_autoreset(self, rows: np.ndarray) -> None:
        """From now on these rows' `info` is that of the episodes which the latest step began."""
        self._began_anew[rows] = True

    def final_observations(self) -> dict[int, Any]:
        """By row, the last observations that the latest step replaced with those of new episodes."""
        if self.mode != AutoresetMode.SAME_STEP or "final_obs" not in self._info:
            return {}
        return {row: _row_of(self._info["final_obs"], row) for row in np.flatnonzero(self.done).tolist()}

    def info(self, row: int) -> dict[str, Any]:
        info = self._info
        if self.mode == AutoresetMode.SAME_STEP and self.done[row] and not self._began_anew[row]:
            info = info.get("final_info", info) if isinstance(info, Mapping) else info
        return self._info_of(info, row) if isinstance(info, Mapping) else dict(info[row])

    def _info_of(self, info: Mapping[str, Any], row: int) -> dict[str, Any]:
        """Gymnasium gives an array for each key, and under `_key` the rows for which it holds."""
        single = {}
        for key, values in info.items():
            is_mask = str(key).startswith("_") and key[1:] in info
            if is_mask or key == "final_obs" or (f"_{key}" in info and not info[f"_{key}"][row]):
                continue
            if isinstance(values, Mapping):
                single[key] = self._info_of(values, row)
            elif isinstance(values, list) or np.ndim(values):
                single[key] = values[row] if len(values) == self.count else values
            else:
                single[key] = values
        return single

    def flatten(self, observations: Any) -> np.ndarray:  # [N, O]
        space = self.env.single_observation_space
        if not isinstance(space, gym.spaces.Box):
            return np.array([spaces.flatten(space, _row_of(observations, row)) for row in range(self.count)])
        flat = np.array(observations, np.float64)
        if flat.shape[:1] != (self.count,) or flat.size != self.count * space.low.size:
            raise InputError(f"got observations of shape {flat.shape} from {self.count} environments of {space}.", KEY)
        return flat.reshape(self.count, -1)

    def batch_actions(self, actions: list[Any]) -> Any:
        space = self.env.single_action_space
        return utils.concatenate(space, actions, utils.create_empty_array(space, self.count))

    def _column(self, name: str, given: Any, dtype: type) -> np.ndarray:
        values: np.ndarray = np.array(given, dtype)
        if values.size != self.count:
            raise InputError(f"step() gave {name} of shape {values.shape} for {self.count} environments.", KEY)
        return values.reshape(-1)

    def _obeys_reset_mask(self) -> bool:
        """One that does not would restart every row, so its finished rows are left to run on unheeded."""
        if self.count == 1:
            return False
        self.env.reset(seed=0)
        space = self.env.single_action_space
        space.seed(0)
        before = self.flatten(self.env.step(self.batch_actions([space.sample()] * self.count))[0])
        after = self.flatten(self.env.reset(options={"reset_mask": np.arange(self.count) == 0})[0])
        return np.array_equal(before[1:], after[1:])


def _row_of(batch: Any, row: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: _row_of(part, row) for key, part in batch.items()}
    return tuple(_row_of(part, row) for part in batch) if isinstance(batch, tuple) else batch[row]


def _require_usable(env: VectorEnv) -> None:
    for name in ("single_observation_space", "single_action_space"):
        if not isinstance(getattr(env, name, None), gym.Space):
            raise InputError(f"a VectorEnv must set {name} to a gymnasium space.", KEY)
    while isinstance(env, VectorWrapper):
        if isinstance(env, vector_wrappers.NormalizeObservation | vector_wrappers.NormalizeReward):
            raise InputError(
                f"{type(env).__name__} learns from whatever a worker happens to play, and is not saved with the "
                "policy. Remove it: raywm normalises observations itself.",
                KEY,
            )
        env = env.env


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
        return _copied(_row_of(observations, 0)), self._rows.info(0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        rows = self._rows
        observations, rewards, terminated, truncated = rows.step(rows.batch_actions([action] * rows.count))
        observation = rows.final_observations().get(0, _row_of(observations, 0))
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
