"""`raywm eval --record`: a Parquet file with a row for each step, in the environment's own units."""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raywm import spaces
from raywm.infos import numbers_in
from raywm.reports.output import destination, replacing
from raywm.stored import Tree

BATCH_NUMBERS = 2**21  # Of observations and actions that are held in memory at once,
BATCH_ROWS = 8192  # or this many rows, if that is fewer.


@dataclass(frozen=True)
class Transition:
    episode: int
    step: int
    observation: Any  # The one that the action answered.
    action: Any
    reward: float
    terminated: bool
    truncated: bool
    next_observation: Any
    info: dict[str, float]


class Reporting(gym.Wrapper):
    """Hands on each step. Values are copied, since an environment may write to its arrays again."""

    def __init__(self, env: gym.Env, report: Callable[[Transition], None]) -> None:
        super().__init__(env)
        self._report = report
        self._episode = -1

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._episode += 1
        self._step = 0
        self._seen = _copy(self.observation_space, observation)
        return observation, info

    def step(self, action: Any) -> Any:
        taken = _copy(self.action_space, action)
        outcome = observation, reward, terminated, truncated, info = self.env.step(action)
        before, self._seen = self._seen, _copy(self.observation_space, observation)
        earned = np.asarray(reward, np.float64).item()
        ends = bool(terminated), bool(truncated)
        self._report(Transition(self._episode, self._step, before, taken, earned, *ends, self._seen, numbers_in(info)))
        self._step += 1
        return outcome


def _copy(space: gym.Space, value: Any) -> Any:
    """An array with the space's shape and type, a text, or a dict of those."""
    children = spaces.all_parts(space)
    if children:
        return {str(key): _copy(part, value[key]) for key, part in children}
    if space.shape is None or np.dtype(space.dtype).kind == "U":
        return str(value)
    return np.array(value, space.dtype).reshape(space.shape)


def _column(values: list[Any]) -> pa.Array:
    """A struct for a Dict or a Tuple, and a level of lists for each axis of an array."""
    first = values[0]
    if isinstance(first, dict):
        return pa.StructArray.from_arrays([_column([each[key] for each in values]) for key in first], list(first))
    if isinstance(first, str):
        return pa.array(values)
    column = pa.array(np.stack(values).reshape(-1))
    for size in reversed(first.shape):
        column = pa.ListArray.from_arrays(np.arange(0, len(column) + 1, size, dtype=np.int32), column)
    return column


def _size(value: Any) -> int:
    return sum(map(_size, value.values())) if isinstance(value, dict) else np.size(value)


def _table(rows: list[Transition]) -> pa.Table:
    columns = {
        "episode": [row.episode for row in rows],
        "step": [row.step for row in rows],
        "observation": _column([row.observation for row in rows]),
        "action": _column([row.action for row in rows]),
        "reward": [row.reward for row in rows],
        "terminated": [row.terminated for row in rows],
        "truncated": [row.truncated for row in rows],
    }
    ends = [index if row.terminated or row.truncated else None for index, row in enumerate(rows)]
    columns["final_observation"] = _column([row.next_observation for row in rows]).take(pa.array(ends, pa.int64()))
    for name in dict.fromkeys(name for row in rows for name in row.info):
        columns[f"info_{name}"] = pa.array([row.info.get(name) for row in rows], pa.float64())
    return pa.table(columns)


class _Spool:
    """A key may first appear in the last step's `info`, so batches wait on disk until all columns are known."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._rows: list[Transition] = []
        self._numbers = 0
        self._batches = 0
        self._columns: dict[str, pa.DataType] = {}
        self._about: Tree = {}

    def watching(self, env: gym.Env) -> gym.Env:
        self._about = spaces.pair_to_json(env.observation_space, env.action_space)
        return Reporting(env, self.add)

    def add(self, row: Transition) -> None:
        self._rows.append(row)
        self._numbers += _size(row.observation) + _size(row.action) + len(row.info)
        if self._numbers >= BATCH_NUMBERS or len(self._rows) >= BATCH_ROWS:
            self._flush()

    def _flush(self) -> None:
        if not self._rows:
            return
        table = _table(self._rows)
        with pa.ipc.new_stream(self._file, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as stream:
            stream.write_table(table)
        self._columns |= {column.name: column.type for column in table.schema}
        self._batches += 1
        self._rows = []
        self._numbers = 0

    def write(self, path: Path) -> None:
        self._flush()
        self._file.seek(0)
        schema = pa.schema(self._columns, {"raywm": json.dumps(self._about)})
        with pq.ParquetWriter(path, schema, compression="zstd") as writer:
            for _ in range(self._batches):
                batch = pa.ipc.open_stream(self._file).read_all()
                writer.write_table(pa.concat_tables([schema.empty_table(), batch], promote_options="default"))


@contextlib.contextmanager
def recording(out: str | os.PathLike[str] | None) -> Iterator[Callable[[gym.Env], gym.Env]]:
    """Gives a wrapper for an environment. Its steps are in `out` once the block has ended without an error."""
    if out is None:
        yield lambda env: env
        return
    with replacing(destination(out, ".parquet")) as partial, tempfile.TemporaryFile(dir=partial.parent) as file:
        spool = _Spool(file)
        yield spool.watching
        spool.write(partial)
