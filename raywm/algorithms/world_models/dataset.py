"""A trial's episodes, streamed a few shards at a time and split by episode."""

from collections.abc import Iterator

import numpy as np

from raywm.data.episode import Episode
from raywm.data.shards import Shard
from raywm.data.store import Store
from raywm.errors import InputError

HELD_OUT = 10  # one episode in this many
WINDOW_BYTES = 192 * 2**20


def latents_name(name: str, round_: int) -> str:
    return name.replace("episodes-", f"latents{round_}-")


class Dataset:
    def __init__(self, store: Store, first_episodes: dict[str, int]) -> None:
        """`first_episodes` gives each shard the number of its first episode, which fixes what is held out."""
        present = set(store.names())
        self._store, self._first = store, {name: first for name, first in first_episodes.items() if name in present}
        self.names, self.missing = list(self._first), len(first_episodes) - len(self._first)

    def episodes(self, held_out: bool, rng: np.random.Generator | None = None) -> Iterator[Episode]:
        for name in self.names if rng is None else rng.permutation(self.names).tolist():
            shard = Shard(self._store.get(name), f"data/{name}")
            for index in range(len(shard.lengths)):
                if ((self._first[name] + index) % HELD_OUT == 0) == held_out:
                    yield shard.episode(index)

    def window(self, steps: int, held_out: bool = False, rng: np.random.Generator | None = None) -> list[Episode]:
        """Episodes that together have about `steps` steps, or as many as fit in a fixed amount of memory."""
        taken, count, size = [], 0, 0
        for episode in self.episodes(held_out, rng):
            taken.append(episode)
            count, size = count + len(episode.rewards), size + episode.observations.nbytes
            if count >= steps or size >= WINDOW_BYTES:
                break
        if not taken:
            raise InputError(
                f"too few episodes are left to {'hold some out' if held_out else 'train on'}.", "collect.episodes"
            )
        return taken
