"""Generations of linear controllers in the dream of an untrained M, whose episodes never end early."""

import time

import numpy as np
from gymnasium.spaces import Box

from raywm.models.inference import ModelRef, version_of
from raywm.models.world_model import Sizes, WorldModel
from raywm.policies.network import Network, NetworkSettings
from raywm.rollouts.scoring import Arena, score
from raywm.search.population import Dense
from raywm.spaces import Actions
from raywm.worlds.learned.latent import Dream, PerceptionSpec

ACTIONS = Actions(Box(-1, 1, (3,)))
EPISODES = 16  # For each member, and the same for all, as in the shipped experiments.


class Dreams:
    def __init__(self, pool, latent: int, hidden: int, steps: int, members: int, block: int) -> None:
        model = WorldModel(Sizes(32, 3, 4, latent, ACTIONS.size, hidden, mixtures=5))
        model.m.done_shift.fill_(100)
        tree = model.tree()
        reference = ModelRef(version_of(tree), pool.share(tree), "auto")
        perception = PerceptionSpec(reference, latent, hidden, ("z", "h"), True, ACTIONS)
        dream = Dream(perception, pool.share(np.zeros((1, 2, latent), np.float32)), 1.0, steps, None)
        network = Network(NetworkSettings(kind="linear"), latent + hidden, ACTIONS.squashed)
        population = Dense(0.1 * np.random.default_rng(0).standard_normal((members, network.size)))
        seeds = np.tile(4 * np.arange(EPISODES), (members, 1))
        self._play = lambda: score(pool, Arena(dream, network), population, seeds, block).steps
        self._play()  # This loads the model.

    def rate(self, seconds: float) -> float:
        """Steps a second, over whole generations."""
        began = time.perf_counter()
        steps = self._play()
        while time.perf_counter() - began < seconds:
            steps += self._play()
        return steps / (time.perf_counter() - began)
