"""Turning one's own recorded episodes into a dataset that World Models' `data` setting reads."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from raywm import spaces
from raywm.algorithms.world_models.reuse import shard_files
from raywm.algorithms.world_models.stages import SHARD_EPISODES
from raywm.data.episode import Episode
from raywm.data.shards import write_shard
from raywm.data.store import Store
from raywm.errors import InputError
from raywm.policies.frames import FrameSettings, pick
from raywm.policies.image_parts import source_part
from raywm.worlds.real.absent import Absent
from raywm.worlds.real.finding_frames import with_reading, with_source

Recording = Mapping[str, Any]
_NEEDED = ("observations", "actions", "rewards")


def write_episodes(
    folder: str | os.PathLike[str],
    episodes: Iterable[Recording],
    env: gym.Env | tuple[gym.Space, gym.Space],
    frames: Mapping[str, Any] | None = None,
) -> Path:
    """Write recorded episodes as a World Models dataset, and give its folder. Train from it with `data: FOLDER`.

    Each episode is a dict of `observations`, `actions` and `rewards`, as `env` gave and took them, and of `terminated`
    if it ended by itself rather than at a time limit. `observations` should include the one after the last action.
    `episodes` may be a generator: only a few are held in memory at once.

    `env` is read for its spaces, and is never stepped. With no simulator, give `(observation_space, action_space)`.
    `frames` takes the settings of an experiment's `frames`, which an experiment then inherits from the dataset. With
    `{"source": "render"}`, the observations are rendered images.
    """
    path = Path(folder).expanduser()
    if shard_files(str(path)):
        raise InputError(f"{folder} already holds episodes. Choose another folder.")
    try:
        settings = FrameSettings.parse(dict(frames or {}))
    except InputError as error:
        raise InputError(error.message, f"frames.{error.key}") from None
    if isinstance(env, tuple):
        env = Absent(**spaces.pair_to_json(*env))
    name = env.spec.id if env.spec else type(env.unwrapped).__name__
    store = Store(path)
    try:
        _write(store, episodes, env, name, with_source(settings, env, name))
    except BaseException:
        # Half a dataset would train without complaint.
        for shard in store.names("episodes-*.parquet"):
            (path / shard).unlink()
        raise
    return path


def _write(store: Store, recordings: Iterable[Recording], env: gym.Env, name: str, frames: FrameSettings) -> None:
    count = 0
    pending: list[Episode] = []

    def flush() -> None:
        about = {"env": name, "frames": frames.dump()} | spaces.pair_to_json(env.observation_space, env.action_space)
        store.put(f"episodes-{count - len(pending):08}.parquet", write_shard(pending, about))
        pending.clear()

    for recording in recordings:
        try:
            _require_keys(recording)
            if count == 0:
                frames = with_reading(frames, env.observation_space, _images(recording, frames, env))
            pending.append(_convert(recording, frames, env))
        except InputError as error:
            raise InputError(f"episode {count}: {error}") from None
        count += 1
        if len(pending) == SHARD_EPISODES:
            flush()
    if count < 2:
        raise InputError(f"a dataset needs at least 2 episodes, as some are held out; got {count}.")
    if pending:
        flush()


def _require_keys(recording: Any) -> None:
    if not isinstance(recording, Mapping):
        raise InputError(f"should be a dict of {', '.join(_NEEDED)}, not a {type(recording).__name__}.")
    if not set(_NEEDED) <= recording.keys():
        raise InputError(f"needs the keys {', '.join(_NEEDED)}, and has {', '.join(map(str, recording))}.")


def _by_step(values: Any) -> list[Any]:
    """One entry for each step, from a sequence of them or from a dict with a sequence for each part."""
    if not isinstance(values, Mapping):
        return list(values)
    columns = [_by_step(column) for column in values.values()]
    return [dict(zip(values, row, strict=True)) for row in zip(*columns, strict=True)]


def _images(recording: Recording, frames: FrameSettings, env: gym.Env) -> Iterator[np.ndarray]:
    part = source_part(frames, env.observation_space)
    for observation in _by_step(recording["observations"]):
        try:
            image = np.asarray(pick(observation, frames.key))
        except (LookupError, ValueError):
            raise InputError(f"an observation has no part {frames.key!r}.") from None
        if part and image.shape != part.shape:
            raise InputError(f"an image has the shape {image.shape}, but the environment's has {part.shape}.")
        yield image


def _convert(recording: Recording, frames: FrameSettings, env: gym.Env) -> Episode:
    """The episode as collection would have recorded it."""
    images = list(_images(recording, frames, env))
    actions = _inside(env.action_space, _by_step(recording["actions"]))
    rewards = np.asarray(recording["rewards"], np.float64).reshape(-1)
    terminated = bool(np.any(recording.get("terminated", False)))
    steps = len(actions)
    if len(rewards) != steps or len(images) not in (steps, steps + 1):
        raise InputError(
            f"has {len(images)} observations, {steps} actions and {len(rewards)} rewards. "
            "It needs a reward for each action, and one more observation."
        )
    if len(images) == steps and terminated:
        # M never predicts the frame that follows an ending, so any can stand in for it.
        images += images[-1:]
    steps = len(images) - 1
    if steps < 1:
        raise InputError("has no step from one observation to another.")
    decisions = [*range(0, steps, frames.action_repeat), steps]
    for first, end in itertools.pairwise(decisions):
        if (actions[first:end] != actions[first]).any():
            message = f"is {frames.action_repeat}, but the action changes between steps {first} and {end - 1}."
            raise InputError(message, "frames.action_repeat")
    return Episode(
        np.array([frames.prepare_image(images[step]) for step in decisions]),
        actions[decisions[:-1]],
        np.add.reduceat(rewards[:steps], decisions[:-1]),
        terminated,
    )


def _inside(space: gym.Space, actions: list[Any]) -> np.ndarray:  # -> [T, A]
    """Legal actions as M reads them: a bounded Box runs from -1 to 1, and a choice is one-hot."""
    children = spaces.parts(space)
    if children:
        return np.hstack([_inside(part, [action[key] for action in actions]) for key, part in children])

    def require(are_legal: Iterable[Any]) -> None:
        for action, is_legal in zip(actions, are_legal, strict=True):
            if not is_legal:
                raise InputError(f"the action {action!r} is not in the environment's action space, {space}.")

    size = math.prod(space.shape or ())
    rows = [np.ravel(action) for action in actions]
    require(row.dtype.kind in "buif" and row.size == size for row in rows)
    values = np.reshape(rows, (len(rows), size))
    require(np.isfinite(values).all(1))
    if isinstance(space, gym.spaces.Box):
        box = spaces.Actions(space)
        # Single precision may have rounded a bound outward.
        require(np.isclose(values, values.clip(box.low, box.high), atol=1e-5).all(1))
        return (values - box.middle) / box.half_range.clip(1e-30)
    require((values.astype(space.dtype) == values).all(1))
    choices = list(values.astype(space.dtype).reshape(len(rows), *(space.shape or ())))
    require(map(space.contains, choices))
    flat = [gym.spaces.flatten(space, choice) for choice in choices]
    return np.array(flat, np.float64).reshape(len(rows), gym.spaces.flatdim(space))
