"""A World Models trial's place in its stages, and the model that its controller knows."""

import math
from dataclasses import dataclass, field

import numpy as np

from raywm.stored import Tree

SHARD_EPISODES = 8
SLICE_BATCHES = 100  # Gradient steps in one iteration.


def shards_a_slice(shards: float) -> int:
    """Shards in one iteration: enough to keep workers busy, and few enough to show progress."""
    return max(4, math.ceil(shards / 16))


@dataclass(frozen=True)
class StageLengths:
    """Those of the first round."""

    episodes: int = 200
    v_batches: int = 2000
    m_batches: int = 1000

    def by_key(self) -> Tree:
        return {
            "collect.episodes": self.episodes,
            "world_model.vae.batches": self.v_batches,
            "world_model.memory.batches": self.m_batches,
        }

    def iterations(self, stages: list[str]) -> int:
        """Those that come before the first generation."""
        shards = self.episodes / SHARD_EPISODES
        slices = {
            "collect": shards / shards_a_slice(shards),
            "train V": self.v_batches / SLICE_BATCHES,
            "encode": shards / (2 * shards_a_slice(math.ceil(shards))),
            "train M": self.m_batches / SLICE_BATCHES,
        }
        return sum(math.ceil(count) for stage, count in slices.items() if stage in stages)


@dataclass
class Cursor:
    round: int = 0
    stage: str = "collect"
    position: int = 0  # Episodes, batches, shards or generations done in this stage.
    episodes: int = 0
    shards: dict[str, int] = field(default_factory=dict)  # Each name, with the number of its first episode.

    def add_shard(self, name: str, episodes: int) -> None:
        self.shards[name] = self.episodes
        self.episodes += episodes

    def next_stage(self, stages: list[str]) -> None:
        self.position = 0
        if self.stage == stages[-1]:
            self.round += 1
            self.stage = stages[0]
        else:
            self.stage = stages[stages.index(self.stage) + 1]


@dataclass(frozen=True)
class Frozen:
    """V and M as the controller knows them, which stay fixed while the next round's are being trained."""

    model: Tree
    starts: np.ndarray | None  # [N, 2, Z]: the mean and log-variance of z at real first frames. None without M.
    recalled: Tree | None  # The same anywhere in real episodes as `latents`, with M's h and c there as `memories`.
    peers: list[Tree] = field(default_factory=list)  # The `weights` of each other M, and its `memories` as above.
