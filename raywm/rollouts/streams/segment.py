"""What some steps of some live episodes gave."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np


class Finished(NamedTuple):
    step: int  # Where in the segment the episode ended.
    row: int
    total: float  # Its return.
    length: int
    info: dict[str, float]  # The numbers in its last `info`.
    is_whole: bool = True  # Not so a first episode that was cut to stagger the rows.


@dataclass(frozen=True)
class Segment:
    """T steps of N rows. A row starts a new episode as soon as its last one has ended."""

    observations: np.ndarray  # [T + 1, N, O]. After an ending comes the first one of the next episode.
    actions: np.ndarray  # [T, N, A], as the actor gave them.
    rewards: np.ndarray  # [T, N]
    terminated: np.ndarray  # [T, N]
    truncated: np.ndarray  # [T, N]
    valid: np.ndarray  # [T, N]. False where a VectorEnv's row was between two episodes: there is nothing to learn.
    ages: np.ndarray  # [T, N]: the steps that the episode had taken before.
    allowed: np.ndarray | None  # [T, N, A], if there is an action mask.
    notes: dict[str, np.ndarray]  # [T, N, ...], from the actor.
    finished: list[Finished]  # In the order of `np.nonzero(ended)`.
    last_observations: np.ndarray  # [len(finished), O]
    env_steps: int
    replayed_steps: int  # Steps that were taken again, to bring back live episodes that a process had lost.

    @property
    def ended(self) -> np.ndarray:  # [T, N]
        return self.terminated | self.truncated

    @cached_property
    def next_observations(self) -> np.ndarray:  # [T, N, O]
        """What each action led to, also where it ended an episode."""
        if not self.finished:
            return self.observations[1:]
        following = self.observations[1:].copy()
        following[self.ended] = self.last_observations
        return following


def side_by_side(segments: Sequence[Segment]) -> Segment:
    """The same steps of neighbouring blocks of rows, as one segment."""
    if len(segments) == 1:
        return segments[0]

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(segment, name) for segment in segments], 1)

    finished = [episode for segment in segments for episode in segment.finished]
    order = sorted(range(len(finished)), key=lambda index: (finished[index].step, finished[index].row))
    return Segment(
        observations=joined("observations"),
        actions=joined("actions"),
        rewards=joined("rewards"),
        terminated=joined("terminated"),
        truncated=joined("truncated"),
        valid=joined("valid"),
        ages=joined("ages"),
        allowed=_joined_masks(segments),
        notes={name: np.concatenate([each.notes[name] for each in segments], 1) for name in segments[0].notes},
        finished=[finished[index] for index in order],
        last_observations=np.concatenate([segment.last_observations for segment in segments])[order],
        env_steps=sum(segment.env_steps for segment in segments),
        replayed_steps=sum(segment.replayed_steps for segment in segments),
    )


def _joined_masks(segments: Sequence[Segment]) -> np.ndarray | None:
    if all(segment.allowed is None for segment in segments):
        return None
    masks = [np.ones(each.actions.shape, bool) if each.allowed is None else each.allowed for each in segments]
    return np.concatenate(masks, 1)
