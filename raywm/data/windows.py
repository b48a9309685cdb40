"""Windows of k consecutive steps, as flat rows. A transition is a window of one step."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from raywm.data.episode import Episode


def _side_by_side(parts: list[Any]) -> Any:
    """Arrays or tensors, joined along their second axis."""
    if isinstance(parts[0], np.ndarray):
        with np.errstate(over="ignore"):  # Callers drop the rows that are not finite.
            return np.concatenate(parts, 1, dtype=np.float32)
    import torch  # Settings need a layout, and reading them must not load torch.

    return torch.cat(parts, 1)


class Parts(NamedTuple):
    """Views of rows, in NumPy or torch."""

    observations: Any  # [..., O]: before the first step.
    actions: Any  # [..., kA]
    rewards: Any  # [..., k]
    terminated: Any  # [...]
    next_observations: Any  # [..., O]: after the last step.


class Steps(NamedTuple):
    """N stretches of T steps, in NumPy or torch."""

    observations: Any  # [N, T + 1, O]
    actions: Any  # [N, T, A]
    rewards: Any  # [N, T]

    def extended(self, next_observations: Any, actions: Any, rewards: Any) -> "Steps":
        """With one more step at the end of each stretch."""
        pairs = zip(self, (next_observations, actions, rewards), strict=True)
        return Steps(*(_side_by_side([past, new[:, None]]) for past, new in pairs))


@dataclass(frozen=True)
class Windows:
    """The layout of a row, which holds its `Parts` in order. After a terminal step, actions and rewards are zero."""

    observations: int
    actions: int
    steps: int = 1

    @property
    def inputs(self) -> int:
        """The numbers that a critic reads: an observation and k actions."""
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
            observations=rows[..., : self.observations],
            actions=rows[..., self.observations : self.inputs],
            rewards=rows[..., self.inputs : flag],
            terminated=rows[..., flag],
            next_observations=rows[..., flag + 1 : self.width],
        )

    def join(self, steps: Steps, terminated: Any) -> Any:
        """Rows from stretches of k steps."""
        plans = steps.actions.reshape(len(terminated), self.steps * self.actions)
        parts = [steps.observations[:, 0], plans, steps.rewards, terminated[:, None], steps.observations[:, -1]]
        return _side_by_side(parts)

    def cut(self, episode: Episode, traced: bool = False) -> np.ndarray:
        """Every finite window of an episode. One that would run past a time limit is left out."""
        length = len(episode.actions)
        count = length if episode.terminated else max(0, length - self.steps + 1)
        times = np.arange(count)[:, None] + np.arange(self.steps + 1)
        real = times[:, :-1] < length
        acted_at = times[:, :-1].clip(max=length - 1)
        steps = Steps(
            episode.observations[times.clip(max=length)],
            episode.actions[acted_at] * real[..., None],
            episode.rewards[acted_at] * real,
        )
        rows = self.join(steps, terminated=(times[:, -1] >= length) & episode.terminated)
        if traced:
            inside = steps.observations[:, 1:-1].reshape(count, (self.steps - 1) * self.observations)
            rows = np.concatenate([rows, inside, real.sum(1, keepdims=True)], 1, dtype=np.float32)
        return rows[np.isfinite(rows).all(1)]

    def beginnings(self, traced: Any) -> Steps:
        """The first k − 1 steps of the traced rows that have all k."""
        rows = traced[traced[:, -1] == self.steps]
        parts = self.split(rows)
        observations = _side_by_side([parts.observations, rows[:, self.width : -1]])
        return Steps(
            observations.reshape(len(rows), self.steps, self.observations),
            parts.actions.reshape(len(rows), self.steps, self.actions)[:, :-1],
            parts.rewards[:, :-1],
        )
