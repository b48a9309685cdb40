"""What chooses the actions of a stream, and the random numbers that it may use."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from raywm import seeds
from raywm.policies.choice import Chooser

CHUNK = 64  # Steps of noise that are drawn at once.
NORMAL, UNIFORM = 1, 2


class Noise:
    """Draws for the current step, one for each row and action. The seed, the row and the step decide them."""

    def __init__(self, seed: int, rows: range, width: int) -> None:
        self._seed = seed
        self._rows = rows
        self._width = width
        self._chunks: dict[int, tuple[int, np.ndarray]] = {}
        self.step = 0

    def normal(self) -> np.ndarray:  # [B, A]
        return self._current(NORMAL)

    def uniform(self) -> np.ndarray:  # [B, A], in [0, 1)
        return self._current(UNIFORM)

    def _current(self, kind: int) -> np.ndarray:
        number, offset = divmod(self.step, CHUNK)
        if kind not in self._chunks or self._chunks[kind][0] != number:
            self._chunks[kind] = number, np.stack([self._chunk(kind, number, row) for row in self._rows], 1)
        return self._chunks[kind][1][offset].copy()

    def _chunk(self, kind: int, number: int, row: int) -> np.ndarray:
        rng = seeds.rng(self._seed, seeds.Purpose.ACT, number, row, kind)
        draw = rng.standard_normal if kind == NORMAL else rng.random
        return draw((CHUNK, self._width), dtype=np.float32)


class Decision(NamedTuple):
    actions: np.ndarray  # [B, A]. The world clips them, and takes the largest of a group of logits.
    notes: Mapping[str, np.ndarray] = {}  # Arrays [B, ...] that the segment is to hold too.


class Actor(Protocol):
    """It is pickled for the workers, and must not change while a segment is in flight."""

    def act(self, observations: np.ndarray, allowed: np.ndarray | None, noise: Noise) -> Decision:
        """`allowed` has a flag for each output [B, A], if the environment has an action mask."""


@dataclass(frozen=True)
class RandomActor:
    """Uniform actions, among those that are allowed."""

    chooser: Chooser | None = None

    def act(self, observations: np.ndarray, allowed: np.ndarray | None, noise: Noise) -> Decision:
        actions = 2 * noise.uniform() - 1
        return Decision(self.chooser.choose(actions, None, allowed) if self.chooser else actions)
