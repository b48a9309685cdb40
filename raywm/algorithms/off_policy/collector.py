"""From the segments that live episodes give to the replay, and to the episodes that have ended."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from raywm.data.episode import Episode
from raywm.data.logs import Log
from raywm.data.replay import Replay
from raywm.data.windows import Steps, Windows
from raywm.errors import RunError
from raywm.rollouts.streams import Segment
from raywm.stored import Tree


@dataclass
class _LiveEpisode:
    observations: list[np.ndarray] = field(default_factory=list)
    actions: list[np.ndarray] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)

    def latest(self, steps: int, terminated: bool) -> Episode:
        observations = np.array(self.observations[-steps - 1 :])
        return Episode(observations, np.array(self.actions[-steps:]), np.array(self.rewards[-steps:]), terminated)

    def state(self) -> Tree:
        return {name: np.array(column) for name, column in vars(self).items()}

    @classmethod
    def from_state(cls, state: Tree) -> Self:
        return cls(**{name: list(column) for name, column in state.items()})


class Collector:
    """Keeps each finite real step as a transition and, given their `layout`, in windows of several steps.

    `spare` windows stay readable after they have left the replay.
    """

    def __init__(
        self, single: Windows, envs: int, size: int, survival_bonus: float, layout: Windows | None, spare: int = 0
    ) -> None:
        self.single = single
        self.transitions = Replay(size, single.width)
        self.windows = Replay(size, layout.traced_width, spare) if layout else self.transitions
        self.steps = 0
        self._layout = layout
        self._survival_bonus = survival_bonus
        self._live = [_LiveEpisode() for _ in range(envs)]

    def add(self, segment: Segment) -> list[Episode]:
        """Gives the episodes that ended, in the order of `segment.finished`."""
        valid = segment.valid
        observations = np.stack([segment.observations[:-1][valid], segment.next_observations[valid]], 1)
        rewards = segment.rewards[valid] - self._survival_bonus
        steps = Steps(observations, segment.actions[valid], rewards[:, None])
        rows = self.single.join(steps, segment.terminated[valid])
        self.transitions.add(rows[np.isfinite(rows).all(1)])
        self.steps += len(rows)
        ended = (self._extend(segment, time, row) for time, row in np.argwhere(valid).tolist())
        return [episode for episode in ended if episode]

    def add_log(self, log: Log) -> None:
        """They are learned from like any others, but are not among the real steps that training took."""
        rows = log.rows.copy()
        self.single.split(rows).rewards[:] -= self._survival_bonus
        self.transitions.add(rows)
        if self._layout:
            for episode in log.episodes():
                self.windows.add(self._layout.cut(episode.without_bonus(self._survival_bonus), traced=True))

    def _extend(self, segment: Segment, time: int, row: int) -> Episode | None:
        """Add one step to its row's episode, and give that if the step ended it."""
        if segment.ages[time, row] == 0 or not self._live[row].observations:
            self._live[row] = _LiveEpisode([segment.observations[time, row]])
        live = self._live[row]
        live.observations.append(segment.next_observations[time, row])
        live.actions.append(segment.actions[time, row])
        live.rewards.append(segment.rewards[time, row])
        terminated = bool(segment.terminated[time, row])
        if self._layout:
            latest = live.latest(self._layout.steps, terminated).without_bonus(self._survival_bonus)
            self.windows.add(self._layout.cut(latest, traced=True))
        if not (terminated or segment.truncated[time, row]):
            return None
        self._live[row] = _LiveEpisode()
        return live.latest(len(live.actions), terminated)

    def require_windows(self, key: str) -> None:
        if self._layout and not len(self.windows):
            raise RunError(
                f"The warm-up gave no {self._layout.steps} finite steps in a row to learn from. Check the "
                f"environment's rewards and observations, or lower {key}."
            )

    def state(self) -> Tree:
        return {
            "steps": self.steps,
            "live": [episode.state() for episode in self._live],
            "transitions": self.transitions.state(),
            "windows": self.windows.state() if self._layout else None,
        }

    def load(self, state: Tree) -> None:
        self.steps = state["steps"]
        self._live = [_LiveEpisode.from_state(episode) for episode in state["live"]]
        self.transitions.load(state["transitions"])
        if self._layout:
            self.windows.load(state["windows"])
