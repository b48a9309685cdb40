"""The learner's copy of a block of live episodes, from which any process can bring them back."""

from collections import deque
from typing import NamedTuple, Self

import numpy as np

from raywm.rollouts.streams.segment import Segment
from raywm.stored import Tree


class Position(NamedTuple):
    """Where the rows of a block are. Each array has an entry for each row."""

    clock: int  # The steps that the block has taken.
    episodes: np.ndarray  # The number of the live episode, which with the row gives its seed.
    ages: np.ndarray
    returns: np.ndarray
    observations: np.ndarray | None  # None if they are not known.
    saved: Tree | None  # The state of a world that can save it. Any other is replayed from its last reset:
    since_reset: np.ndarray  # the steps since then,
    reset_episodes: np.ndarray  # the episodes that began then,
    reset_observations: np.ndarray | None  # and what they first showed.

    @classmethod
    def start(cls, rows: int) -> Self:
        zeros = np.zeros(rows, np.int64)
        return cls(0, zeros, zeros, np.zeros(rows), None, None, zeros, zeros, None)

    @property
    def steps_to_replay(self) -> int:
        return 0 if self.saved else int(self.since_reset.max())


class Recovery(NamedTuple):
    position: Position
    actions: np.ndarray  # [T, B, A]: the latest steps, as far back as a replay goes.
    ended: np.ndarray  # [T, B]

    def state(self) -> Tree:
        return {"position": self.position._asdict(), "actions": self.actions, "ended": self.ended}

    @classmethod
    def from_state(cls, state: Tree) -> Self:
        return cls(Position(**state["position"]), state["actions"], state["ended"])


class Record:
    def __init__(self, recovery: Recovery) -> None:
        self.position = recovery.position
        self._history = deque([(recovery.actions, recovery.ended)] if len(recovery.actions) else [])
        self._steps = len(recovery.actions)

    @classmethod
    def start(cls, rows: int) -> Self:
        return cls(Recovery(Position.start(rows), np.zeros(0), np.zeros(0)))

    def extend(self, segment: Segment, position: Position) -> None:
        self.position = position
        self._history.append((segment.actions.copy(), segment.ended))
        self._steps += len(segment.actions)
        needed = position.steps_to_replay
        while self._history and self._steps - len(self._history[0][0]) >= needed:
            self._steps -= len(self._history.popleft()[0])

    def recovery(self) -> Recovery:
        needed = self.position.steps_to_replay
        if not needed:
            return Recovery(self.position, np.zeros(0), np.zeros(0))
        actions, ended = (np.concatenate(chunks)[-needed:] for chunks in zip(*self._history, strict=True))
        return Recovery(self.position, actions, ended)
