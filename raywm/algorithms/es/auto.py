"""`algorithm: es` with `search.method: auto`: plain ES, under the settings of one attempt after another."""

import math
from dataclasses import asdict, dataclass, replace

import numpy as np

from raywm import seeds
from raywm.algorithms.base import Algorithm, Evaluation, Host, Iteration
from raywm.algorithms.es.algorithm import ES
from raywm.algorithms.es.attempts import (
    COSTLY_REVIEW_EPISODES,
    COSTLY_REVIEW_EVERY,
    REVIEW_EPISODES,
    REVIEW_EVERY,
    Attempt,
)
from raywm.algorithms.es.settings import ESExperiment
from raywm.policies.policy import Policy
from raywm.rollouts.pool import Future
from raywm.rollouts.scoring import Scores
from raywm.schedules import Clock
from raywm.stored import Tree

# Training episodes are keyed by their generation, and none has this one.
_REVIEW_KEY = -1


@dataclass(frozen=True)
class _Candidate:
    attempt: Attempt
    es: ES
    fitness: float = -math.inf  # At its latest review.

    def state(self) -> Tree:
        fitness = self.fitness if math.isfinite(self.fitness) else None
        return {"attempt": asdict(self.attempt), "es": self.es.state(), "fitness": fitness}


@dataclass
class _Review:
    """A search's mean that is being scored beside the generations. It is judged `lag` generations after it began."""

    candidate: _Candidate  # As it was at that time.
    scores: Future[Scores] | None = None

    @property
    def generation(self) -> int:
        return self.candidate.es.evolution.search.generation

    def state(self) -> Tree:
        return {**self.candidate.state(), "clock": asdict(self.candidate.es.clock)}


class AutoES(Algorithm):
    """It keeps the search's mean of the best review so far, and reports that while the present one is behind."""

    atomic_step = True

    def __init__(self, settings: ESExperiment, host: Host) -> None:
        super().__init__(settings, host)
        self._present = _Candidate(Attempt(), self._build(Attempt()))
        self._kept: _Candidate | None = None
        self._review: _Review | None = None
        self._lag = settings.generations_ahead
        self._costly = settings.costly

    def _build(self, attempt: Attempt, state: Tree | None = None) -> ES:
        es = ES(self.settings.for_attempt(attempt, self.described), self.host)
        es.clock = self.clock
        if state is not None:
            es.load(state)
        return es

    def _copy(self, es: ES, attempt: Attempt) -> ES:
        """What `es` has learned, without the generations that it has under way."""
        return self._build(attempt, es.state() | {"ahead": []})

    def start(self) -> None:
        self._present.es.start()

    def step(self) -> Iteration:
        # Nothing is assigned to `self` until the generation has been played, so that a failed step changes nothing.
        present = self._present
        kept = self._kept
        present.es.clock = self.clock
        generation = present.es.evolution.search.generation
        review = self._review
        if review is None and generation % (COSTLY_REVIEW_EVERY if self._costly else REVIEW_EVERY) == 0:
            review = _Review(replace(present, es=self._copy(present.es, present.attempt)))
        review_steps = 0
        if review and generation == review.generation + self._lag:
            scores = self._play(review)
            # A stall changes the settings, so a generation waits only for a verdict that could be one.
            if not present.attempt.may_stall:
                present.es.play_ahead()
            present, kept, review_steps = self._judged(present, kept, review.candidate.es, scores.result())
            review = None
        elif review and self.pool.workers > 1:
            self._play(review)
        done = present.es.step()
        done.env_steps += review_steps
        done.metrics |= _sizes(present)
        done.chosen = _chosen(_better(present, kept).es.settings)
        if generation == 0 or _stage(present) != _stage(self._present):
            done.notes.append(_explain(present, generation))
        # Generations that overlap keep the workers busy as they are.
        if not self._costly and not self._lag:
            least_episodes = self.settings.search.population * self.settings.episodes
            attempt = present.attempt.after_generation(least_episodes * done.metrics["episode_length"])
            present = self._steered(present, attempt)
        self._present = present
        self._kept = kept
        self._review = review
        return done

    def _play(self, review: _Review) -> Future[Scores]:
        if review.scores is None:
            episodes = COSTLY_REVIEW_EPISODES if self._costly else REVIEW_EPISODES
            starts = seeds.episodes(self.settings.seed, seeds.Purpose.TRAIN, episodes, _REVIEW_KEY)
            review.scores = review.candidate.es.score_mean(starts)
        return review.scores

    def _judged(
        self, present: _Candidate, kept: _Candidate | None, reviewed: ES, played: Scores
    ) -> tuple[_Candidate, _Candidate, int]:
        """The candidate to go on with, the one to keep, and the steps that the review and its verdict cost."""
        fitness = float(reviewed.fitness(played)[0])
        present = replace(present, fitness=fitness if math.isfinite(fitness) else -math.inf)
        if kept is None or present.fitness >= kept.fitness:
            kept = replace(present, es=reviewed)
        deviation = float(np.std(played.returns - played.returns[0, 0]))  # Equal returns then give exactly 0.
        leads = kept.attempt.number == present.attempt.number
        linear = present.attempt.tries_linear(self.settings.search)
        steered = self._steered(present, present.attempt.after_review(fitness, deviation, leads, linear))
        abandoned = 0 if steered.es is present.es else present.es.steps_ahead()
        return steered, kept, played.steps + abandoned

    def _steered(self, candidate: _Candidate, attempt: Attempt) -> _Candidate:
        before = candidate.attempt
        if attempt.number != before.number:
            es = self._build(attempt)
            es.start()
            # The count of generations runs on, so that no attempt meets an earlier one's noise or episodes.
            es.evolution.search.generation = candidate.es.evolution.search.generation
            return _Candidate(attempt, es)
        if (attempt.stalls, attempt.multiplier) != (before.stalls, before.multiplier):
            candidate = replace(candidate, es=self._copy(candidate.es, attempt))
        return replace(candidate, attempt=attempt)

    def policy(self) -> Policy:
        return _better(self._present, self._kept).es.policy()

    def start_evaluation(self) -> Future[Evaluation]:
        return _better(self._present, self._kept).es.start_evaluation()

    def finish(self) -> int:
        steps = self._present.es.finish()
        if self._review and self._review.scores:
            steps += sum(part.steps for part in self._review.scores.cancel())
            self._review.scores = None
        return steps

    def state(self) -> Tree:
        return {
            "present": self._present.state(),
            "kept": self._kept and self._kept.state(),
            "review": self._review and self._review.state(),
        }

    def load(self, state: Tree) -> None:
        self.finish()
        self._present = self._loaded(state["present"])
        self._kept = self._loaded(state["kept"]) if state["kept"] else None
        self._review = None
        if state["review"]:
            self._review = _Review(self._loaded(state["review"]))
            self._review.candidate.es.clock = Clock(**state["review"]["clock"])

    def _loaded(self, state: Tree) -> _Candidate:
        attempt = Attempt(**state["attempt"])
        fitness = -math.inf if state["fitness"] is None else state["fitness"]
        return _Candidate(attempt, self._build(attempt, state["es"]), fitness)


def _better(present: _Candidate, kept: _Candidate | None) -> _Candidate:
    return kept if kept and kept.fitness > present.fitness else present


def _stage(candidate: _Candidate) -> tuple[int, int]:
    return candidate.attempt.number, candidate.attempt.stalls


def _sizes(candidate: _Candidate) -> Tree:
    settings = candidate.es.settings
    return {
        "attempt": candidate.attempt.number + 1,
        "parameters": candidate.es.arena.network.size,
        "population": settings.search.population,
        "episodes": settings.episodes,
    }


def _chosen(settings: ESExperiment) -> Tree:
    policy = settings.policy
    search = settings.search.model_dump(exclude_unset=True)
    chosen: Tree = {"policy.kind": policy.kind, "policy.hidden": []}
    if policy.kind != "linear":
        chosen |= {"policy.hidden": list(policy.hidden), "policy.activation": policy.activation}
    return chosen | {f"search.{name}": value for name, value in search.items()} | {"episodes": settings.episodes}


def _explain(candidate: _Candidate, generation: int) -> str:
    settings = candidate.es.settings
    search = settings.search
    verb = "goes on" if candidate.attempt.stalls else "starts"
    cause = f"Progress stalled at generation {generation}. " if generation else ""
    return (
        f"{cause}Attempt {candidate.attempt.number + 1} {verb} with policy.kind={settings.policy.kind} "
        f"search.method={search.method} search.population={search.population} "
        f"search.sigma={search.sigma:.2g} episodes={settings.episodes}."
    )
