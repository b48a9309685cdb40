"""One way to step a `VectorEnv`, whichever autoreset mode it has."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper, utils
from gymnasium.wrappers import vector as vector_wrappers

from raywm import spaces
from raywm.errors import InputError
from raywm.user_code.generators import Generators

KEY = "env.id"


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
        return {row: row_of(self._info["final_obs"], row) for row in np.flatnonzero(self.done).tolist()}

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
            return np.array([spaces.flatten(space, row_of(observations, row)) for row in range(self.count)])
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


def row_of(batch: Any, row: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: row_of(part, row) for key, part in batch.items()}
    return tuple(row_of(part, row) for part in batch) if isinstance(batch, tuple) else batch[row]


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
