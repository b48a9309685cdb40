"""Checking a user's file of logged steps, and turning its rows into transitions."""

import functools
import os
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pyarrow.compute as pc

from raywm import spaces
from raywm.data import batches
from raywm.data.log_settings import LogSettings
from raywm.data.logs import Log
from raywm.data.table_files import Numbers, read_table, side_by_side
from raywm.data.windows import Windows
from raywm.errors import InputError, nearest

KEYS = ("observations", "actions", "reward", "episode", "step", "terminated", "truncated", "final_observations")
UNEVENNESS = 0.5  # The share by which a step may be longer or shorter than most, as a clock jitters.
ROUNDING = 1e-5  # The share of its range by which a written action may pass a bound.


class LogFile:
    """A row holds an observation, the action that answered it, and the reward that followed.

    What followed an episode's last row is known only from `final_observations`. Without them, that row is no step
    of its own, unless it is terminal: nothing is learned about the value of what follows such a step.
    """

    def __init__(self, settings: LogSettings) -> None:
        self._settings = settings
        named = {key: getattr(settings, key) or () for key in KEYS}
        self._columns = {key: (names,) if isinstance(names, str) else names for key, names in named.items()}
        self._file = read_table(Path(settings.path), {name for names in self._columns.values() for name in names})
        self._find_columns()
        if not len(self._file.table):
            raise InputError(f"{settings.path} has no rows.", "data")
        self._observations = self._numbers("observations")
        self._actions = self._numbers("actions")
        self._rewards = self._one_number("reward")
        self._terminated = self._flags("terminated")
        self._is_last = self._terminated | self._flags("truncated") | self._episode_ends()
        self._check_order()
        self._require_finite(self._observations, np.ones_like(self._is_last))
        self._finals, has_final = self._final_observations()
        # Some logs close an episode with a row that holds only its last observation, and maybe its flag.
        closes = self._is_last & np.isnan(self._actions.values).all(1)
        self._is_step = ~closes & (~self._is_last | self._terminated | has_final)
        self._terminated[:-1] |= (closes & self._terminated)[1:] & ~self._is_last[:-1]
        if not self._is_step.any():
            raise InputError(f"{settings.path} has no step from one row to another: every episode is one row.", "data")
        self._require_finite(self._actions, self._is_step)
        self._require_finite(self._rewards, self._is_step)
        # This object outlives the launch's checks, and the table is most of its memory.
        self._file = replace(self._file, table=self._file.table.schema.empty_table())

    def _find_columns(self) -> None:
        present = self._file.names
        for key, names in self._columns.items():
            missing = [name for name in names if name not in present]
            if missing and not self._settings.is_optional(key):
                hint = nearest(missing[0], present, show=200)
                raise InputError(f"{self._settings.path} has no column {missing[0]!r}. {hint}", f"data.{key}")
            if missing:
                self._columns[key] = ()

    def _numbers(self, key: str, dtype: type = np.float32) -> Numbers:
        return side_by_side([self._file.numbers(name, dtype) for name in self._columns[key]])

    def _one_number(self, key: str, dtype: type = np.float32) -> Numbers:
        numbers = self._numbers(key, dtype)
        if len(numbers.names) != 1:
            raise InputError(f"needs one number in each row, and has {len(numbers.names)}.", f"data.{key}")
        return numbers

    def _refuse(self, numbers: Numbers, bad: np.ndarray, message: str) -> None:
        """`bad` is [N, F], and `message` may show the value as {}."""
        if bad.any():
            row, column = divmod(int(bad.argmax()), bad.shape[1])
            raise self._file.fault(row, numbers.names[column], message.format(f"{numbers.values[row, column]:g}"))

    def _require_finite(self, numbers: Numbers, rows: np.ndarray) -> None:
        bad = ~np.isfinite(numbers.values) & rows[:, None]
        self._refuse(numbers, bad, "is empty, NaN or infinite. Fill it in, or end the episode before it.")

    def _flags(self, key: str) -> np.ndarray:
        if not self._columns[key]:
            return np.zeros(len(self._file.table), bool)
        numbers = self._one_number(key)
        self._refuse(numbers, ~np.isin(np.nan_to_num(numbers.values), (0, 1)), "{} is not 0, 1, TRUE or FALSE.")
        return numbers.values[:, 0] == 1

    def _episode_ends(self) -> np.ndarray:
        ends = np.zeros(len(self._file.table), bool)
        ends[-1] = True
        for name in self._columns["episode"]:
            column = self._file.table[name].combine_chunks()
            if column.null_count:
                raise self._file.fault(pc.index(column.is_null(), True).as_py(), name, "is empty.")
            labels = column.dictionary_encode().indices.to_numpy()
            ends[:-1] = labels[1:] != labels[:-1]
            firsts = np.append(0, np.flatnonzero(ends[:-1]) + 1)
            is_new = np.zeros(len(firsts), bool)
            is_new[np.unique(labels[firsts], return_index=True)[1]] = True
            for row in firsts[~is_new][:1]:
                message = f"episode {column[row]} comes again after another. Sort the rows by episode, then by step."
                raise self._file.fault(row, name, message)
        return ends

    def _check_order(self) -> None:
        goes_on = ~self._is_last[:-1]
        if not self._columns["step"]:
            for row in np.flatnonzero(goes_on & (np.diff(self._file.row_numbers) > 1))[:1]:
                message = "follows a blank row, which may be a gap. Remove that, or name data.step."
                raise self._file.fault(row + 1, self._observations.names[0], message)
            return
        times = self._one_number("step", np.float64)
        self._require_finite(times, np.ones_like(self._is_last))
        intervals = np.diff(times.values[:, 0])
        (name,) = times.names
        for row in np.flatnonzero(goes_on & (intervals <= 0))[:1]:
            message = "is out of order: it is not after the row before. Sort the rows, or name data.episode."
            raise self._file.fault(row + 1, name, message)
        usual = np.quantile(intervals[goes_on], 0.5, method="lower") if goes_on.any() else 0
        for row in np.flatnonzero(goes_on & (np.abs(intervals - usual) > UNEVENNESS * usual))[:1]:
            what = "a gap" if intervals[row] > usual else "a short step"
            message = f"{what}: it is {intervals[row]:g} after the row before, and most are {usual:g}."
            raise self._file.fault(row + 1, name, f"{message} Mend it, or begin a new episode there.")

    def _final_observations(self) -> tuple[np.ndarray, np.ndarray]:
        """What followed each episode's last row, or else that row's own; and for every row, whether it was given."""
        own = self._observations.values[self._is_last]
        given = np.zeros_like(self._is_last)
        if not self._columns["final_observations"]:
            return own, given
        finals = self._numbers("final_observations")
        given = self._is_last & ~np.isnan(finals.values).all(1)
        if not given.any():
            return own, given
        if len(finals.names) != own.shape[1]:
            message = f"has {len(finals.names)} numbers, and an observation has {own.shape[1]}."
            raise InputError(message, "data.final_observations")
        self._require_finite(finals, given)
        return np.where(given[self._is_last, None], finals.values[self._is_last], own), given

    @property
    def steps(self) -> int:
        return int(self._is_step.sum())

    @property
    def longest_episode(self) -> int:
        return int(np.diff(self._is_step.cumsum()[self._is_last], prepend=0).max())

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        """Of observations and actions, for a run with no environment."""
        recorded = self._recorded_spaces()
        seen = self._actions.values[self._is_step]
        if recorded and not (self._settings.low or self._settings.high):
            return recorded
        bounds = {"low": seen.min(0), "high": seen.max(0)}
        for key in bounds:
            given = getattr(self._settings, key)
            if given and len(given) not in (1, seen.shape[1]):
                raise InputError(f"needs 1 or {seen.shape[1]} numbers, one for each action.", f"data.{key}")
            if given:
                bounds[key] = np.broadcast_to(np.float32(given), seen.shape[1]).copy()
        self._require_within(bounds["low"], bounds["high"])
        for index in np.flatnonzero(np.ptp(seen, axis=0) == 0)[:1]:
            message = f"{self._actions.names[index]!r} never changes, so nothing shows what it does. Leave it out."
            raise InputError(message, "data.actions")
        unbounded = gym.spaces.Box(-np.inf, np.inf, (len(self._observations.names),), np.float32)
        return recorded[0] if recorded else unbounded, gym.spaces.Box(bounds["low"], bounds["high"])

    def _recorded_spaces(self) -> tuple[gym.Space, gym.Space] | None:
        """`raywm eval --record` notes them, for its own columns."""
        is_its_own = self._settings.observations == ("observation",) and self._settings.actions == ("action",)
        return spaces.pair_from_json(self._file.about) if is_its_own else None

    def _require_within(self, low: np.ndarray, high: np.ndarray) -> None:
        margin = ROUNDING * np.abs(high - low)
        values = self._actions.values
        outside = ((values < low - margin) | (values > high + margin)) & self._is_step[:, None]
        index = int(outside.argmax()) % len(low)
        self._refuse(self._actions, outside, f"{{}} is outside the action's bounds, {low[index]:g} to {high[index]:g}.")

    def log(self, observation_space: gym.Space, action_space: gym.Space) -> Log:
        """`action_space` is a bounded Box."""
        given = {"observations": (self._observations, observation_space), "actions": (self._actions, action_space)}
        for key, (numbers, space) in given.items():
            if len(numbers.names) != batches.width(space):
                message = f"gives {len(numbers.names)} numbers, and the space {space} has {batches.width(space)}."
                raise InputError(message, f"data.{key}")
        box = spaces.Actions(action_space)
        self._require_within(box.low, box.high)
        bad = batches.no_choice(observation_space, self._observations.values)
        self._refuse(self._observations, bad, "{} is not among the values that the environment gives there.")

        layout = Windows(spaces.flat_size(observation_space), box.size)
        kept = self._is_step
        observations = batches.flat(observation_space, self._observations.values)
        following = np.roll(observations, -1, 0)
        following[self._is_last] = batches.flat(observation_space, self._finals)
        rows = np.empty((self.steps, layout.width), np.float32)
        parts = layout.split(rows)
        parts.observations[:] = observations[kept]
        parts.actions[:] = box.inside(self._actions.values[kept]).clip(-1, 1)
        parts.rewards[:] = self._rewards.values[kept]
        parts.terminated[:] = self._terminated[kept]
        parts.next_observations[:] = following[kept]
        episodes = (self._is_last.cumsum() - self._is_last)[kept]
        return Log(layout, rows, np.flatnonzero(np.diff(episodes, prepend=-1)))


def open_log(settings: LogSettings) -> LogFile:
    """A launch asks several times, and the file is read once."""
    status = os.stat(settings.path) if os.path.exists(settings.path) else None
    return _open(settings, status and (status.st_ino, status.st_size, status.st_mtime_ns))


@functools.lru_cache(1)
def _open(settings: LogSettings, version: object) -> LogFile:
    return LogFile(settings)
