"""Logged steps as a learner takes them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from raywm import stored
from raywm.data.episode import Episode
from raywm.data.store import Store
from raywm.data.windows import Windows

COPY = "given_log.safetensors"  # In the trial's store.
HELD_OUT = 10  # One episode in this many is never fitted to.
LEAST_PIECES = 20  # A longer episode than this share of the log is held out in parts.


@dataclass(frozen=True)
class Log:
    layout: Windows
    rows: np.ndarray  # [N, W]: transitions, in order. Observations are flat, and actions in [-1, 1].
    firsts: np.ndarray  # The row at which each episode begins.

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.firsts, append=len(self))

    def episodes(self) -> Iterator[Episode]:
        for first, length in zip(self.firsts, self.lengths, strict=True):
            steps = self.layout.split(self.rows[first : first + length])
            observations = np.concatenate([steps.observations, steps.next_observations[-1:]])
            yield Episode(observations, steps.actions, steps.rewards[:, 0], bool(steps.terminated[-1]))

    def cut(self, longest: int) -> "Log":
        """With each episode in pieces of at most this many steps."""
        ages = np.arange(len(self)) - self.firsts.repeat(self.lengths)
        return Log(self.layout, self.rows, np.flatnonzero(ages % longest == 0))

    def split(self) -> tuple["Log", "Log"]:
        """The episodes that a model is fitted to, and those that are held out."""
        pieces = self.cut(max(1, len(self) // LEAST_PIECES))
        held_out = np.arange(len(pieces.firsts)) % HELD_OUT == HELD_OUT // 2
        return pieces._only(~held_out), pieces._only(held_out)

    def _only(self, episodes: np.ndarray) -> "Log":
        lengths = self.lengths[episodes]
        return Log(self.layout, self.rows[episodes.repeat(self.lengths)], lengths.cumsum() - lengths)

    def put(self, store: Store) -> None:
        store.put(COPY, stored.pack("log", {"layout": vars(self.layout), "rows": self.rows, "firsts": self.firsts}))

    @classmethod
    def of(cls, store: Store) -> Self:
        tree = stored.unpack("log", store.get(COPY), f"data/{COPY}")
        return cls(Windows(**tree["layout"]), tree["rows"], tree["firsts"])
