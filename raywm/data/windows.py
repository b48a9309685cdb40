"""Windows of k consecutive steps, as flat rows. A transition is a window of one step."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from raywm.data.episode import Episode


class Parts(NamedTuple):
    """Views of rows, in NumPy or torch."""

    inputs: Any  # [..., O + kA]: the first observation, then the actions; what a critic reads
    rewards: Any  # [..., k]
    terminated: Any  # [...]
    following: Any  # [..., O]: the observation after the last step


@dataclass(frozen=True)
class Windows:
    """The layout of a row. After a terminal step, actions and rewards are zero."""

    observations: int
    actions: int
    steps: int = 1

    @property
    def inputs(self) -> int:
        return self.observations + self.steps * self.actions

    @property
    def width(self) -> int:
        return self.inputs + self.steps + 1 + self.observations

    @property
    def traced_width(self) -> int:
        """A traced row goes on with the k − 1 observations inside the window, and its number of real steps."""
        return self.width + (self.steps - 1) * self.observations + 1

    def split(self, rows: Any) -> Parts:
        flag = self.inputs + self.steps
        return Parts(
            rows[..., : self.inputs], rows[..., self.inputs : flag], rows[..., flag], rows[..., flag + 1 : self.width]
        )

    def join(self, seen: np.ndarray, actions: np.ndarray, rewards: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        """Rows from [N, k + 1, O], [N, k, A], [N, k] and [N]."""
        plans = actions.reshape(len(seen), self.steps * self.actions)
        with np.errstate(over="ignore"):  # callers drop rows that are not finite
            return np.concatenate([seen[:, 0], plans, rewards, terminated[:, None], seen[:, -1]], 1, dtype=np.float32)

    def cut(self, episode: Episode, traced: bool = False) -> np.ndarray:
        """Every finite window of an episode. One that would run past a time limit is left out."""
        k, length = self.steps, len(episode.actions)
        starts = np.arange(length if episode.terminated else max(0, length - k + 1))
        times = starts[:, None] + np.arange(k + 1)
        real, steps = times[:, :-1] < length, times[:, :-1].clip(max=length - 1)
        seen = episode.observations[times.clip(max=length)]
        ended = (times[:, -1] >= length) & episode.terminated
        rows = self.join(seen, episode.actions[steps] * real[..., None], episode.rewards[steps] * real, ended)
        if traced:
            inside = seen[:, 1:-1].reshape(len(rows), (k - 1) * self.observations)
            rows = np.concatenate([rows, inside, real.sum(1, keepdims=True)], 1, dtype=np.float32)
        return rows[np.isfinite(rows).all(1)]

    def beginnings(self, traced: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first k − 1 steps of the traced rows that have all k: [N, k, O], [N, k − 1, A] and [N, k − 1]."""
        rows, size = traced[traced[:, -1] == self.steps], self.observations
        seen = np.concatenate([rows[:, :size], rows[:, self.width : -1]], 1).reshape(len(rows), self.steps, size)
        actions = rows[:, size : self.inputs].reshape(len(rows), self.steps, self.actions)
        return seen, actions[:, :-1], self.split(rows).rewards[:, :-1]
