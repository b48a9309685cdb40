"""Dreams for PPO to learn from, as a rollout worker plays them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from raywm.algorithms.ppo.actor import Explorer
from raywm.models.inference import Models
from raywm.rollouts.streams import Noise
from raywm.worlds.learned.latent import Dream, DreamWorld


class Dreamt(NamedTuple):
    """T steps of N dreams. Each is played to its full length, whether or not it has ended."""

    seen: np.ndarray  # [T + 1, N, O]: the features, standardised.
    actions: np.ndarray  # [T, N, A], as are the next.
    outputs: np.ndarray
    rewards: np.ndarray  # [T, N], as are the next two.
    endings: np.ndarray  # The chance that the step ended the episode.
    reached: np.ndarray  # False after an ending was drawn.
    starts: np.ndarray  # [1, N, O]: the first features, as they came.

    @classmethod
    def join(cls, blocks: list[Self]) -> Self:
        return cls(*(np.concatenate(parts, 1) for parts in zip(*blocks, strict=True)))


@dataclass(frozen=True)
class DreamJob:
    dream: Dream
    explorer: Explorer
    seeds: np.ndarray

    def run(self, models: Models) -> Dreamt:
        """Dreams that broke down are left out."""
        explorer = self.explorer
        world = DreamWorld(self.dream, models)
        noise = Noise(int(self.seeds[0]), range(len(self.seeds)), explorer.network.outputs)
        starts = world.reset(self.seeds, self.seeds)
        seen = [explorer.sight(starts)]
        reached = np.ones(len(self.seeds), bool)
        steps = []
        for step in range(self.dream.max_steps):
            noise.step = step
            actions, notes = explorer.decide(seen[-1], None, noise)
            rewards, endings, ended = world.imagine(actions)
            steps.append((actions, notes["outputs"], rewards, endings, reached))
            reached = reached & ~ended
            seen.append(explorer.sight(world.state.features()))
        dreamt = Dreamt(np.stack(seen), *map(np.stack, zip(*steps, strict=True)), starts[None])  # type: ignore[call-arg]
        is_sound = np.isfinite(dreamt.rewards).all(0)
        return dreamt if is_sound.all() else Dreamt(*(part[:, is_sound] for part in dreamt))
