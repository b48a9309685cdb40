"""The loop of SAC, TD3 and MPPVE: a random warm-up, and then a round of updates for every few real steps."""

import math
import time
from abc import abstractmethod
from collections import defaultdict
from dataclasses import astuple
from typing import Protocol

import numpy as np
from torch import Tensor, stack

from raywm import seeds
from raywm.algorithms.base import Host, Iteration, TimeUp
from raywm.algorithms.curriculum import StagedStreams
from raywm.algorithms.off_policy.algorithm import Metrics, OffPolicy, require_finite
from raywm.algorithms.off_policy.collector import Collector
from raywm.algorithms.off_policy.critics import show_log, show_rewards
from raywm.algorithms.off_policy.explorer import Explorer
from raywm.algorithms.off_policy.settings import StepwiseExperiment
from raywm.algorithms.timing import made_up_segment, seconds_each
from raywm.data.episode import Episode
from raywm.data.logs import Log
from raywm.errors import RunError
from raywm.infos import mean_info
from raywm.models.critic import Critic
from raywm.models.torch_state import seeded, threads
from raywm.rollouts.streams import Finished, RandomActor, Segment
from raywm.schedules import Clock, length_at
from raywm.stored import Tree

Measures = dict[str, Tensor]  # Single numbers that stay on their device, since reading one waits for a GPU.


class ActorCritic(Protocol):
    @property
    def critic(self) -> Critic: ...

    def follow_schedules(self, clock: Clock) -> None: ...

    def observe(self, observations: np.ndarray) -> None:
        """Gets all the observations in the replay, as an iteration begins."""

    def actor_parameters(self) -> np.ndarray:
        """Of an MLP that takes raw observations."""

    def act(self, observations: np.ndarray, rng: np.random.Generator) -> np.ndarray:  # [1, O] -> [1, A]
        """An exploring action."""

    def explorer(self) -> Explorer:
        """A copy of the actor as it is now, for the workers."""

    def metrics(self) -> Metrics: ...

    def state(self) -> Tree: ...

    def load(self, state: Tree) -> None: ...


class Stepwise(OffPolicy):
    """An iteration is a fixed number of segments.

    One live episode runs in this process, in segments of one step, and the learner trains after each. Several run on
    the workers, which collect a segment while the learner makes the updates for the one before.
    """

    settings: StepwiseExperiment

    def __init__(self, settings: StepwiseExperiment, host: Host) -> None:
        super().__init__(settings, host)
        self.pacing = settings.pacing(self.described)
        self.learner = self.make_learner()
        self.real = self.make_collector()
        self.streams = StagedStreams(
            settings.env, self.described.world, self.pacing.envs, settings.seed, self.pool, settings.resources.deadline
        )
        self._learned_steps = 0  # The real steps whose updates have been made.
        self._unshown_rewards: list[np.ndarray] = []  # Of ended episodes that the critic has yet to see.
        # An iteration that the time limit cut short goes on after a resume: the segments it has had, and its clock.
        self._unfinished: tuple[int, Clock] | None = None
        self._endings: list[Finished] = []
        self._measures: defaultdict[str, list[Tensor]] = defaultdict(list)

    @abstractmethod
    def make_learner(self) -> ActorCritic: ...

    @abstractmethod
    def make_collector(self) -> Collector: ...

    @abstractmethod
    def update(self, number: int, rng: np.random.Generator) -> Measures:
        """A round of updates. Rounds are numbered from 1, as if the warm-up had had them too."""

    def start(self) -> None:
        if self.settings.data:
            log = Log.of(self.host.store)
            self.real.add_log(log)
            show_log(self.learner.critic, log, self.settings.survival_bonus)

    def step(self) -> Iteration:
        real = self.real
        self.finished = []
        self._endings = []
        self._measures.clear()
        dropped_before = real.steps - real.transitions.added
        done = Iteration(warnings=list(self.warnings))
        segments_done, self.clock = self._unfinished or (0, self.clock)
        self._unfinished = None
        if not segments_done:
            self.streams.follow(self.clock)
        done.metrics |= self.streams.metrics()
        warming_up = real.steps < self.settings.random_steps
        if warming_up:
            self.warm_up(done, segments_done)
        else:
            with threads(self.settings.resources.threads or 1):
                self.prepare(done, is_new=not segments_done)
                self.act_and_learn(done, segments_done)
        if segments_done or (warming_up and real.steps >= self.settings.random_steps):
            done.stage_progress = 1  # The next may be far longer, and the time limit holds only from a checkpoint.
        if self._endings:
            done.returns = np.array([ending.total for ending in self._endings])
            done.metrics |= mean_info([ending.info for ending in self._endings], "train_info_")
            done.metrics["episode_length"] = float(np.mean([ending.length for ending in self._endings]))
        done.metrics["dropped_steps"] = real.steps - real.transitions.added - dropped_before
        return done

    def warm_up(self, done: Iteration, first: int) -> None:
        settings = self.settings
        envs = self.pacing.envs
        rng = seeds.rng(settings.seed, seeds.Purpose.ACT, self.real.steps - first)
        own_actions = rng.uniform(-1, 1, (self.pacing.segments, 1, self.layout.actions)).astype(np.float32)
        actor = self.learner.explorer() if self.given else RandomActor()
        for number in range(first, self.pacing.segments):
            steps_left = math.ceil((settings.random_steps - self.real.steps) / envs)
            if steps_left <= 0 or self._time_is_up(number, first):
                break
            if envs == 1 and not self.given:
                self._store(self.streams.step(own_actions[number], self._step_limit), done)
            elif envs == 1:
                noise = seeds.rng(settings.seed, seeds.Purpose.ACT, self.real.steps)
                self._store(self.streams.step(self.learner.act(self.streams.observe(), noise), self._step_limit), done)
            else:
                with self.uninterrupted():
                    steps = min(self.pacing.segment_steps, steps_left)
                    self._store(self.streams.advance(actor, steps, self._step_limit).result(), done)
        self._learned_steps = self.real.steps

    def prepare(self, done: Iteration, is_new: bool) -> None:
        """What comes first in an iteration that learns."""
        if not len(self.real.transitions):
            raise RunError("Every step gave NaN or infinity. Check the environment's rewards and observations.")
        self.learner.follow_schedules(self.clock)
        if is_new:
            self.learner.observe(self.real.single.split(self.real.transitions.filled).observations)

    def act_and_learn(self, done: Iteration, first: int) -> None:
        began = time.perf_counter()
        for number in range(first, self.pacing.segments):
            if self._time_is_up(number, first):
                break
            if self.pacing.envs == 1:
                self._act_then_learn(done)
            else:
                self._learn_while_workers_act(done)
        means = {name: float(stack(column).mean()) for name, column in self._measures.items()}
        done.metrics |= require_finite(means | self.learner.metrics())
        done.metrics["seconds_learning"] = time.perf_counter() - began

    def _act_then_learn(self, done: Iteration) -> None:
        seed = self._seed(self.real.steps)
        rng = np.random.default_rng(seed)
        actions = _finite(self.learner.act(self.streams.observe(), rng))
        self._store(self.streams.step(actions, self._step_limit), done)
        if self._learned_steps < self.real.steps:
            self._learn_next_step(seed, rng)

    def _learn_while_workers_act(self, done: Iteration) -> None:
        explorer = self.learner.explorer()
        _finite(explorer.parameters)
        with self.uninterrupted():
            collecting = self.streams.advance(explorer, self.pacing.segment_steps, self._step_limit)
            while self._learned_steps < self.real.steps:
                seed = self._seed(self._learned_steps)
                self._learn_next_step(seed, np.random.default_rng(seed))
            self._store(collecting.result(), done)

    def _learn_next_step(self, seed: int, rng: np.random.Generator) -> None:
        self._learned_steps += 1
        number, steps_since = divmod(self._learned_steps, self.settings.update_every)
        if steps_since:
            return
        with seeded(seed, self.host.device):
            for name, value in self.update(number, rng).items():
                self._measures[name].append(value)

    def _seed(self, step: int) -> int:
        return seeds.derive(self.settings.seed, seeds.Purpose.BATCH, step)

    @property
    def _step_limit(self) -> int | None:
        return length_at(self.settings.train_steps, self.clock) if self.settings.train_steps else None

    def _time_is_up(self, number: int, first: int) -> bool:
        """Between two segments the state is whole, so nothing that the iteration has done need be given up."""
        try:
            if number > first:
                self.report_progress(number, self.pacing.segments)
        except TimeUp:
            self._unfinished = number, self.clock
        return self._unfinished is not None

    def _store(self, segment: Segment, done: Iteration) -> None:
        episodes = self.real.add(segment)
        self.finished += episodes
        self._endings += segment.finished
        done.env_steps += segment.env_steps
        done.metrics["replayed_steps"] = (done.metrics.get("replayed_steps") or 0) + segment.replayed_steps
        self._show_rewards(segment, episodes)

    def _show_rewards(self, segment: Segment, episodes: list[Episode]) -> None:
        """The critic sees one episode at a time: the first row's as it goes, and the others' in between those."""
        critic = self.learner.critic
        bonus = self.settings.survival_bonus
        for ending, episode in zip(segment.finished, episodes, strict=True):
            if ending.row:
                self._unshown_rewards.append(episode.rewards - bonus)
        for step in np.flatnonzero(segment.valid[:, 0]):
            ended = bool(segment.ended[step, 0])
            show_rewards(critic, segment.rewards[step, :1] - bonus, ended)
            while ended and self._unshown_rewards:
                show_rewards(critic, self._unshown_rewards.pop(0), ended=True)

    def time_learning(self) -> float:
        self.real.add(made_up_segment(self.real.single, self.pacing.envs))
        self.prepare(Iteration(), is_new=True)
        rng = np.random.default_rng(0)
        # One of two rounds may lack the actor's update.
        two_rounds = seconds_each(lambda: [self.update(number, rng) for number in (1, 2)])
        acting = seconds_each(lambda: self.learner.act(np.zeros((1, self.layout.observations)), rng))
        return two_rounds / 2 / self.settings.update_every + (acting if self.pacing.envs == 1 else 0)

    def actor_parameters(self) -> np.ndarray:
        return self.learner.actor_parameters()

    def state(self) -> Tree:
        unfinished = self._unfinished and [self._unfinished[0], *astuple(self._unfinished[1])]
        return {
            "precision": self.precision,
            "learner": self.learner.state(),
            "real": self.real.state(),
            "streams": self.streams.state(),
            "learned_steps": self._learned_steps,
            "unshown_rewards": list(self._unshown_rewards),
            "unfinished": unfinished,
        }

    def load(self, state: Tree) -> None:
        self.keep_precision(state["precision"])
        self.learner = self.make_learner()  # The precision may have changed.
        self.learner.load(state["learner"])
        self.real.load(state["real"])
        self.streams.load(state["streams"])
        self._learned_steps = state["learned_steps"]
        self._unshown_rewards = list(state["unshown_rewards"])
        self._unfinished = None
        if state["unfinished"]:
            segments, *clock = state["unfinished"]
            self._unfinished = segments, Clock(*clock)


def _finite(numbers: np.ndarray) -> np.ndarray:
    if not np.isfinite(numbers).all():
        raise RunError("The actor is not finite. Lower the learning rates, or rescale the rewards and observations.")
    return numbers
