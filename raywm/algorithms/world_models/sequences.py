"""Episodes as the padded batches that M reads."""

from collections.abc import Iterator

import numpy as np

from raywm.data.episode import Episode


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


def pad(pieces: list[Episode]) -> tuple[np.ndarray, ...]:
    """Latents [B, T + 1, 2, Z], actions [B, T, A], then rewards, endings and a mask of real steps, each [B, T]."""
    count, length = len(pieces), max(len(piece.rewards) for piece in pieces)
    latents = np.zeros((count, length + 1, *pieces[0].observations.shape[1:]), np.float32)
    actions = np.zeros((count, length, pieces[0].actions.shape[1]), np.float32)
    rewards, ends, real = np.zeros((3, count, length), np.float32)
    for row, piece in enumerate(pieces):
        steps = len(piece.rewards)
        latents[row, : steps + 1], actions[row, :steps], rewards[row, :steps] = piece[:3]
        ends[row, steps - 1], real[row, :steps] = piece.terminated, 1
    return latents, actions, rewards, ends, real


def lanes(
    episodes: list[Episode], count: int, longest: int, rng: np.random.Generator
) -> Iterator[tuple[list[Episode], np.ndarray]]:
    """Each lane reads whole episodes, a piece at a time. Gives the pieces, and which go on from their lane's last.

    Lanes begin at random pieces, so that every step is drawn as often as any other from the first batch on.
    """
    pieces = [cut(episode, longest) for episode in episodes]
    places = [(episode, piece) for episode, each in enumerate(pieces) for piece in range(len(each))]
    at, going_on = [places[index] for index in rng.integers(len(places), size=count)], np.zeros(count, bool)
    while True:
        yield [pieces[episode][piece] for episode, piece in at], going_on
        going_on = np.array([piece + 1 < len(pieces[episode]) for episode, piece in at])
        fresh = rng.integers(len(pieces), size=count)
        at = [(old, piece + 1) if on else (new, 0) for (old, piece), on, new in zip(at, going_on, fresh, strict=True)]
