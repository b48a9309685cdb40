"""A whole algorithm: hill climbing with a linear policy."""

import numpy as np

from raywm import seeds
from raywm.algorithms import Algorithm, Experiment, Iteration, Sizing
from raywm.policies.network import Network, NetworkSettings
from raywm.rollouts.scoring import Arena, score
from raywm.search.population import Dense


class Climb(Experiment):
    sigma: float = 0.3

    def network(self, described):
        return Network(NetworkSettings(kind="linear"), described.inputs, described.actions.squashed)

    def size(self, described):
        return Sizing(parameters=self.network(described).size, jobs=8, episodes=32, memory=0)

    def build(self, host):
        return Climber(self, host)


class Climber(Algorithm):
    def __init__(self, settings, host):
        super().__init__(settings, host)
        self.arena = Arena(self.described.world, settings.network(self.described))
        self.best, self.count = np.zeros(self.arena.network.size, np.float32), 0

    def step(self):
        rng = seeds.rng(self.settings.seed, seeds.Purpose.NOISE, self.count)
        members = self.best + self.settings.sigma * rng.standard_normal((8, len(self.best)), np.float32)
        episodes = seeds.episodes(self.settings.seed, seeds.Purpose.TRAIN, 4, self.count)
        played = score(self.pool, self.arena, Dense(members), np.tile(episodes, (8, 1)))
        self.best, self.count = members[played.returns.mean(1).argmax()], self.count + 1
        return Iteration(env_steps=played.steps, returns=played.returns.mean(1))

    def policy(self):
        return self.make_policy(self.arena.network, self.best)

    def state(self):
        return {"best": self.best, "count": self.count}

    def load(self, state):
        self.best, self.count = state["best"], state["count"]
