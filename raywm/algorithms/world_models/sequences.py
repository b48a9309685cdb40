"""Episodes as the padded batches that M reads."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from raywm.data.episode import Episode
from raywm.devices import upload


@dataclass(frozen=True)
class Sequences:
    latents: Tensor  # [B, T + 1, 2, Z]: the mean and log-variance of each z.
    actions: Tensor  # [B, T, A]
    rewards: Tensor  # [B, T], as are the next two.
    ends: Tensor  # 1 where the episode terminated.
    valid: Tensor  # 0 for padding.


def cut(episode: Episode, longest: int) -> list[Episode]:
    """Pieces counted from the start. Were they made equal, a step's place in its piece would give an ending away."""
    length = len(episode.rewards)
    return [
        Episode(
            episode.observations[first : first + longest + 1],
            episode.actions[first : first + longest],
            episode.rewards[first : first + longest],
            episode.terminated and first + longest >= length,
        )
        for first in range(0, length, longest)
    ]


def pad(pieces: list[Episode], device: str) -> Sequences:
    count = len(pieces)
    length = max(len(piece.rewards) for piece in pieces)
    latents = np.zeros((count, length + 1, *pieces[0].observations.shape[1:]), np.float32)
    actions = np.zeros((count, length, pieces[0].actions.shape[1]), np.float32)
    rewards, ends, valid = np.zeros((3, count, length), np.float32)
    for row, piece in enumerate(pieces):
        steps = len(piece.rewards)
        latents[row, : steps + 1] = piece.observations
        actions[row, :steps] = piece.actions
        rewards[row, :steps] = piece.rewards
        ends[row, steps - 1] = piece.terminated
        valid[row, :steps] = 1
    return Sequences(*(upload(array, device) for array in (latents, actions, rewards, ends, valid)))


def lanes(
    episodes: list[Episode], count: int, longest: int, rng: np.random.Generator
) -> Iterator[tuple[list[Episode], np.ndarray]]:
    """Each lane reads whole episodes, a piece at a time. Gives the pieces, and which go on from their lane's last.

    Lanes begin at random pieces, so that every step is drawn as often as any other from the first batch on.
    """
    pieces = [cut(episode, longest) for episode in episodes]
    counts = np.array([len(each) for each in pieces])
    every_place = np.array([(episode, piece) for episode, each in enumerate(pieces) for piece in range(len(each))])
    episode_of_lane, piece_of_lane = every_place[rng.integers(len(every_place), size=count)].T
    going_on = np.zeros(count, bool)
    while True:
        yield [pieces[episode][piece] for episode, piece in zip(episode_of_lane, piece_of_lane, strict=True)], going_on
        going_on = piece_of_lane + 1 < counts[episode_of_lane]
        episode_of_lane = np.where(going_on, episode_of_lane, rng.integers(len(pieces), size=count))
        piece_of_lane = np.where(going_on, piece_of_lane + 1, 0)
