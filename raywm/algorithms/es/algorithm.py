"""`algorithm: es`."""

from dataclasses import replace

import numpy as np

from raywm.algorithms.base import Algorithm, Evaluation, Host
from raywm.algorithms.es.evolution import Evolution, member_fitness
from raywm.algorithms.es.settings import ESExperiment
from raywm.policies.policy import Policy
from raywm.rollouts.scoring import Arena, Scores, score
from raywm.search.population import Dense
from raywm.search.shaping import lower_tail
from raywm.stored import Tree


class ES(Algorithm):
    atomic_step = True

    def __init__(self, settings: ESExperiment, host: Host) -> None:
        super().__init__(settings, host)
        self.arena = settings.arena(self.described)
        self.evolution = Evolution(settings, host, self.arena.network)

    def start(self) -> None:
        self.evolution.warm_start()

    @property
    def _tail(self) -> float:
        return self.settings.tail if self.settings.objective == "cvar" else 1.0

    def _training_arena(self) -> Arena:
        world = self.settings.training_world(self.described, self.evolution.search.generation)
        return replace(self.arena, world=world, fitness=self.settings.training_fitness(self.described))

    def step(self) -> Tree:
        by_task = self.settings.tasks is not None
        steps, metrics = self.evolution.generation(self._training_arena(), self.settings.block, self._tail, by_task)
        return {"env_steps": steps, **metrics}

    def fitness_of_mean(self, starts: np.ndarray) -> tuple[float, Scores]:
        """What the search's mean would score as a member, on these training episodes."""
        arena = self.evolution.as_now(self._training_arena())
        played = score(self.pool, arena, Dense(self.evolution.search.mean[None]), starts[None], self.settings.block)
        return float(member_fitness(played, arena.survival_bonus, self._tail)[0]), played

    def policy(self) -> Policy:
        arena = self.arena
        return self.make_policy(
            arena.network,
            self.evolution.search.mean,
            self.evolution.normaliser,
            adaptation=arena.adaptation,
            survival_bonus=arena.survival_bonus if arena.adaptation else 0.0,
            choice=self.evolution.choice.rule(arena.chooser),
        )

    def evaluate(self) -> Evaluation:
        played = self.validate(self.evolution.as_now(self.arena), self.evolution.search.mean)
        (returns,) = played.returns
        metrics = {"eval_worst_tenth": float(lower_tail(returns, 0.1))} if self.settings.tasks else {}
        return Evaluation(returns, played.steps, metrics, played.infos)

    def state(self) -> Tree:
        return self.evolution.state()

    def load(self, state: Tree) -> None:
        self.evolution.load(state)
