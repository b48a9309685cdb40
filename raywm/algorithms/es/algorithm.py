"""`algorithm: es`."""

from dataclasses import asdict, dataclass, replace

import numpy as np

from raywm.algorithms.base import Algorithm, Evaluation, Host, Iteration
from raywm.algorithms.curriculum import stage_metrics
from raywm.algorithms.es.evolution import Evolution, Playing, member_fitness
from raywm.algorithms.es.settings import ESExperiment
from raywm.policies.policy import Policy
from raywm.rollouts.pool import Future
from raywm.rollouts.scoring import Arena, Scores, start_scoring
from raywm.schedules import END, Clock
from raywm.search.population import Dense
from raywm.search.shaping import lower_tail
from raywm.stored import Tree


@dataclass
class _Generation:
    """One that has been settled, and not yet learned from."""

    evolution: Evolution  # As it was at that time.
    clock: Clock
    playing: Playing | None = None


class ES(Algorithm):
    """Under `lag`, a generation is drawn around the mean as it was that many generations earlier."""

    atomic_step = True

    def __init__(self, settings: ESExperiment, host: Host) -> None:
        super().__init__(settings, host)
        self.arena = settings.arena(self.described)
        self.evolution = Evolution(settings, host, self.arena.network, by_task=settings.tasks is not None)
        self._lag = settings.generations_ahead
        self._ahead: list[_Generation] = []

    def start(self) -> None:
        self.evolution.warm_start()

    @property
    def _tail(self) -> float:
        return self.settings.tail if self.settings.objective == "cvar" else 1.0

    def _training_arena(self, clock: Clock, stage: Clock | None = None) -> Arena:
        """`stage` is the point of a curriculum, if that is not the clock's."""
        settings = self.settings
        described = self.described.in_stage(settings.env.at(stage or clock))
        world = settings.training_world(described, clock)
        return replace(self.arena, world=world, fitness=settings.training_fitness(described))

    def play_ahead(self) -> None:
        """Give the workers the next generation, and those that may overlap with it."""
        # The first generation changes the scale of every input, so the later ones wait for it.
        normaliser = self.evolution.normaliser
        lag = 0 if normaliser and not normaliser.count.any() else self._lag
        while len(self._ahead) <= lag:
            number = self.evolution.search.generation + len(self._ahead)
            evolution = self.evolution.copy_for(number) if self._lag else self.evolution
            self._ahead.append(_Generation(evolution, self.clock))
        for generation in self._ahead[: self._worth_playing]:
            self._play(generation)

    @property
    def _worth_playing(self) -> int | None:
        """One worker has no idle time to fill, and a generation beyond the last iteration would be thrown away."""
        if self.pool.workers == 1:
            return 1
        last = self.settings.stop.iterations
        return max(1, last - self.clock.iterations) if last else None

    def _play(self, generation: _Generation) -> Playing:
        if generation.playing is None:
            arena = self._training_arena(generation.clock)
            generation.playing = generation.evolution.ask(arena, self.settings.block, background=self._lag > 0)
        return generation.playing

    def step(self) -> Iteration:
        self.play_ahead()
        generation = self._ahead[0]
        playing = self._play(generation)
        generation.playing = None  # If it fails, the next step plays it anew.
        done = self.evolution.tell(playing, self.clock, self._tail)
        done.metrics |= stage_metrics(self.settings.env, generation.clock)
        del self._ahead[0]
        return done

    def steps_ahead(self) -> int:
        """Play out the generations that are under way, so that their steps are the same on any workers."""
        return sum(self._play(generation).scores.result().steps for generation in self._ahead)

    def finish(self) -> int:
        steps = 0
        for generation in self._ahead:
            if generation.playing:
                steps += sum(part.steps for part in generation.playing.scores.cancel())
                generation.playing = None
        return steps

    def score_mean(self, starts: np.ndarray) -> Future[Scores]:
        """Play the search's mean as a member, on these training episodes. A curriculum's end keeps scores alike."""
        arena = self.evolution.with_learned(self._training_arena(self.clock, stage=END))
        mean = Dense(self.evolution.search.mean[None])
        return start_scoring(self.pool, arena, mean, starts[None], self.settings.block, background=self._lag > 0)

    def fitness(self, played: Scores) -> np.ndarray:
        return member_fitness(played, self.arena.survival_bonus, self._tail)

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

    def start_evaluation(self) -> Future[Evaluation]:
        return self.validate_mean(self.arena)

    def validate_mean(self, arena: Arena) -> Future[Evaluation]:
        def measure(played: Scores) -> Tree:
            return {"eval_worst_tenth": float(lower_tail(played.returns[0], 0.1))} if self.settings.tasks else {}

        arena = replace(self.evolution.with_learned(arena), world=self.described.validation_world)
        return self.start_validating(arena, self.evolution.search.mean, measure=measure)

    def state(self) -> Tree:
        ahead = [{"evolution": each.evolution.state(), "clock": asdict(each.clock)} for each in self._ahead]
        return {**self.evolution.state(), "ahead": ahead if self._lag else []}

    def load(self, state: Tree) -> None:
        self.finish()
        self.evolution.load(state)
        self._ahead = []
        for each in state["ahead"]:
            evolution = self.evolution.copy_for(0)
            evolution.load(each["evolution"])
            self._ahead.append(_Generation(evolution, Clock(**each["clock"])))
