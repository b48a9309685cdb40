"""Statistics of what episodes observed, with the same bits however the episodes are grouped into jobs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from raywm.policies.normaliser import Normaliser
from raywm.worlds.base import Step

HELD_NUMBERS = 2**14  # Of an episode's observations, before they are folded into its statistics.


class Statistics:
    """An observer that gathers each episode's own statistics, from every `stride`-th step."""

    def __init__(self, episodes: int, size: int, stride: int = 1) -> None:
        self._moments = np.zeros((3, episodes, size))
        self._stride = stride
        self._most_held = max(1, HELD_NUMBERS // size)
        self._steps = 0
        self._rows: list[np.ndarray] = []
        self._seen: list[np.ndarray] = []

    def __call__(self, rows: np.ndarray, observations: np.ndarray, actions: np.ndarray, step: Step) -> None:
        if self._steps % self._stride == 0:
            self._rows.append(rows)
            self._seen.append(observations)
            if len(self._seen) == self._most_held:
                self._fold()
        self._steps += 1

    def moments(self) -> np.ndarray:  # [3, B, O]
        """A Normaliser's three arrays, with a row for each episode."""
        if self._seen:
            self._fold()
        return self._moments

    def _fold(self) -> None:
        rows = np.concatenate(self._rows)
        by_episode = np.concatenate(self._seen, dtype=np.float64)[np.argsort(rows, kind="stable")]
        live = self._rows[0]
        lengths = np.bincount(rows)[live]
        self._moments[:, live] = merge_moments(self._moments[:, live], _moments_of(by_episode, lengths))
        self._rows = []
        self._seen = []


def _moments_of(observations: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    moments = np.empty((3, len(lengths), observations.shape[1]))
    for row, own in enumerate(np.split(observations, np.cumsum(lengths)[:-1])):
        seen = Normaliser.of(own)
        moments[:, row] = seen.count, seen.mean, seen.squares
    return moments


def merge_moments(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    both = Normaliser(*first).merge(Normaliser(*second))
    return np.array([both.count, both.mean, both.squares])


@dataclass(frozen=True)
class Tally:
    """The statistics of some of a generation's episodes.

    They are merged as in a knockout tournament: episodes 0 and 1, 2 and 3, then those two pairs, and so on. Whoever
    holds both sides of a match can merge them, and the final is the same.
    """

    starts: np.ndarray  # [N]: the first episode of each group that is merged so far.
    sizes: np.ndarray  # [N]
    moments: np.ndarray  # [3, N, O]

    @classmethod
    def of(cls, episodes: np.ndarray, moments: np.ndarray) -> Self:
        return cls.join([cls(episodes, np.ones(len(episodes), np.int64), moments)])

    @classmethod
    def join(cls, tallies: Sequence["Tally"]) -> Self:
        starts = np.concatenate([tally.starts for tally in tallies])
        sizes = np.concatenate([tally.sizes for tally in tallies])
        moments = np.concatenate([tally.moments for tally in tallies], axis=1)
        order = np.argsort(starts)  # Of the groups that are left.
        while True:
            left, right = order[:-1], order[1:]
            neighbours = (starts[left] + sizes[left] == starts[right]) & (sizes[left] == sizes[right])
            matches = np.flatnonzero(neighbours & (starts[left] % (2 * sizes[left]) == 0))
            if not len(matches):
                return cls(starts[order], sizes[order], moments[:, order])
            left, right = left[matches], right[matches]
            moments[:, left] = merge_moments(moments[:, left], moments[:, right])
            sizes[left] *= 2
            order = np.delete(order, matches + 1)

    def total(self) -> Normaliser:
        return Normaliser(*reduce(merge_moments, self.moments.swapaxes(0, 1)))
