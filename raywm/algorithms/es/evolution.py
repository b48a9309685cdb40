"""A search and its normaliser, advanced one generation at a time. ES, ES-MAML and World Models all evolve with it."""

import copy
import time
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from raywm import seeds
from raywm.algorithms.base import Host, Iteration
from raywm.algorithms.es.choosing import NOW_SAMPLING, ChoiceState
from raywm.algorithms.es.settings import Evolving
from raywm.algorithms.returns import FLAT
from raywm.infos import mean_info
from raywm.policies.network import Network
from raywm.policies.normaliser import Normaliser
from raywm.rollouts.pool import Future
from raywm.rollouts.scoring import Arena, Scores, start_scoring
from raywm.schedules import Clock
from raywm.search import shaping
from raywm.search.base import Search
from raywm.search.population import Population, Seeded
from raywm.search.registry import make_search
from raywm.stored import Tree


@dataclass(frozen=True)
class Playing:
    """A generation that the workers have been given."""

    arena: Arena
    population: Population
    scores: Future[Scores]
    began: float


class Evolution:
    def __init__(self, settings: Evolving, host: Host, network: Network, by_task: bool = False) -> None:
        self._by_task = by_task
        self._settings = settings
        self._host = host
        self._network = network
        self.search = self._search_from(settings.first_parameters(network))
        self.normaliser = network.for_images(Normaliser.empty(network.inputs)) if settings.policy.normalise else None
        self.choice = ChoiceState()
        self._told_at = 0.0

    def _search_from(self, start: np.ndarray) -> Search:
        return make_search(self._settings.search, start, self._settings.seed, self._network.shapes)

    def warm_start(self) -> None:
        if saved := self._settings.starting_policy(self._host.store):
            self.search = self._search_from(saved.parameters)
            self.normaliser = self.normaliser and (saved.normaliser or self.normaliser)
            self.choice.sampling = saved.choice.sample and self._settings.policy.sample == "auto"
            self.choice.info_masked = bool(saved.choice.info_mask)

    def with_learned(self, arena: Arena) -> Arena:
        """The arena with all that has been learned beside the parameters."""
        return replace(arena, normaliser=self.normaliser, chooser=self.choice.chooser(arena.chooser))

    def copy_for(self, generation: int) -> Self:
        """A copy that asks for a later generation around the present mean, whatever this one learns meanwhile."""
        other = copy.copy(self)
        other.search = self._search_from(self.search.mean)
        other.load(self.state())
        other.search.generation = generation
        return other

    def ask(self, arena: Arena, block: int | None, background: bool = False) -> Playing:
        arena = replace(self.with_learned(arena), gather_statistics=self.normaliser is not None)
        population = self.search.ask()
        began = time.perf_counter()
        scores = start_scoring(self._host.pool, arena, population, self._episode_seeds(), block, background)
        return Playing(arena, population, scores, began)

    def tell(self, playing: Playing, clock: Clock, tail: float = 1.0) -> Iteration:
        """Wait for a generation, and learn from it."""
        arena = playing.arena
        population = playing.population
        played = playing.scores.result()
        # A generation that was played ahead began during earlier iterations, which have counted that time.
        seconds = time.perf_counter() - max(playing.began, self._told_at)
        fitness = member_fitness(played, arena.survival_bonus, tail)
        # Where each pair meets its own task, only the two members of a pair can be compared.
        pairs_only = self._by_task and not self._same_episodes and len(fitness) % 2 == 0 and np.isfinite(fitness).any()
        self.search.clock = clock
        # The update regenerates each member's noise. That is slow, so the workers share the work.
        if isinstance(population, Seeded):
            population = replace(population, map_jobs=self._host.pool.map)
        informative = self.search.tell(population, shaping.within_pairs(fitness) if pairs_only else fitness)
        if self.normaliser and played.statistics:
            self.normaliser = self._network.for_images(self.normaliser.merge(played.statistics))
        metrics: Tree = {
            **mean_info(played.infos, "train_info_"),
            "episode_length": float(played.lengths.mean()),
            "sigma": self.search.sigma,
            "seconds_rollouts": seconds,
        }
        if played.fitness is not None:
            metrics["train_fitness_mean"] = float(fitness[np.isfinite(fitness)].mean())
        done = Iteration(played.steps, returns=played.returns.mean(1), metrics=metrics)
        if self.choice.note(played, fitness, self._may_start_sampling(arena)):
            done.warnings.append(NOW_SAMPLING)
        elif not informative:
            done.warnings.append(FLAT)
        self._told_at = time.perf_counter()
        return done

    def _may_start_sampling(self, arena: Arena) -> bool:
        """Members that tie around a saved policy may all be playing well."""
        policy = self._settings.policy
        return arena.chooser is not None and policy.sample == "auto" and not policy.init

    @property
    def _same_episodes(self) -> bool:
        settings = self._settings
        if settings.same_episodes != "auto":
            return settings.same_episodes
        return not settings.search.paired or (self._by_task and settings.search.compares_pairs)

    def _episode_seeds(self) -> np.ndarray:  # [P, E]
        settings = self._settings
        members = settings.search.population
        groups = np.zeros(members, int) if self._same_episodes else np.arange(members) // 2
        drawn = [
            seeds.episode(settings.seed, seeds.Purpose.TRAIN, self.search.generation, group, 0, episode)
            for group in range(groups[-1] + 1)
            for episode in range(settings.episodes)
        ]
        return np.reshape(drawn, (-1, settings.episodes))[groups]

    def state(self) -> Tree:
        normaliser = self.normaliser and self.normaliser.arrays()
        return {"search": self.search.state(), "normaliser": normaliser, "choice": asdict(self.choice)}

    def load(self, state: Tree) -> None:
        self.search.load(state["search"])
        self.normaliser = state["normaliser"] and Normaliser(**state["normaliser"])
        self.choice = ChoiceState(**state["choice"])


def member_fitness(played: Scores, survival_bonus: float, tail: float) -> np.ndarray:
    """One number for each member: the mean over the worst `tail` of its episodes."""
    by_episode = played.returns - survival_bonus * played.lengths if played.fitness is None else played.fitness
    return shaping.lower_tail(by_episode, tail)
