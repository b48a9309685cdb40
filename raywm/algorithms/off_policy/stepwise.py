"""The loop of SAC, TD3 and MPPVE: a random warm-up, and then one real step and its updates at a time."""

import time
from abc import abstractmethod
from typing import Protocol

import numpy as np
from torch import Tensor, stack

from raywm import seeds
from raywm.algorithms.base import Host, Iteration
from raywm.algorithms.off_policy.algorithm import Metrics, OffPolicy, require_finite
from raywm.algorithms.off_policy.collector import Collector
from raywm.algorithms.off_policy.critics import show_rewards
from raywm.algorithms.off_policy.settings import StepwiseExperiment
from raywm.errors import RunError
from raywm.infos import mean_info
from raywm.models.critic import Critic
from raywm.models.torch_state import seeded, threads
from raywm.schedules import Clock, length_at
from raywm.stored import Tree

Measures = dict[str, Tensor]  # Single numbers that stay on their device, since reading one waits for a GPU.


class ActorCritic(Protocol):
    @property
    def critic(self) -> Critic: ...

    def begin_iteration(self, observations: np.ndarray, clock: Clock) -> None:
        """Gets all the observations in the replay."""

    def actor_parameters(self) -> np.ndarray:
        """Of an MLP that takes raw observations."""

    def act(self, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An exploring action."""

    def state(self) -> Tree: ...

    def load(self, state: Tree) -> None: ...


class Stepwise(OffPolicy):
    settings: StepwiseExperiment

    def __init__(self, settings: StepwiseExperiment, host: Host, iteration_steps: int) -> None:
        super().__init__(settings, host)
        self.learner = self.make_learner()
        self.real = self.make_collector()
        self._iteration_steps = iteration_steps
        self._infos: list[dict[str, float]] = []

    @abstractmethod
    def make_learner(self) -> ActorCritic: ...

    def make_collector(self) -> Collector:
        return Collector(self.described.world, self.settings, self.layout)

    @abstractmethod
    def update(self, rng: np.random.Generator) -> Measures:
        """One round of updates."""

    def step(self) -> Iteration:
        real = self.real
        self.finished = []
        self._infos = []
        steps_before = real.steps
        stored_before = real.transitions.added
        done = Iteration(warnings=list(self.warnings))
        metrics = done.metrics
        real.step_limit = self.settings.train_steps and length_at(self.settings.train_steps, self.clock)
        if real.steps < self.settings.random_steps:
            self.warm_up()
        else:
            with threads(self.settings.resources.threads or 1):
                self.prepare(done)
                metrics |= self.act_and_learn(self._iteration_steps)
        if self.finished:
            done.returns = np.array([episode.rewards.sum() for episode in self.finished])
            metrics |= mean_info(self._infos, "train_info_")
            metrics["episode_length"] = float(np.mean([len(episode.rewards) for episode in self.finished]))
        done.env_steps = real.steps - steps_before
        metrics["dropped_steps"] = done.env_steps - (real.transitions.added - stored_before)
        return done

    def warm_up(self) -> None:
        count = min(self._iteration_steps, self.settings.random_steps - self.real.steps)
        rng = seeds.rng(self.settings.seed, seeds.Purpose.ACT, self.real.steps)
        for action in rng.uniform(-1, 1, (count, self.layout.actions)).astype(np.float32):
            self._act(action)

    def prepare(self, done: Iteration) -> None:
        """What comes first in an iteration that learns."""
        if not len(self.real.transitions):
            raise RunError("Every step gave NaN or infinity. Check the environment's rewards and observations.")

    def act_and_learn(self, steps: int) -> Metrics:
        began = time.perf_counter()
        observations = self.real.single.split(self.real.transitions.filled).observations
        self.learner.begin_iteration(observations, self.clock)
        columns: dict[str, list[Tensor]] = {}
        for _ in range(steps):
            seed = seeds.derive(self.settings.seed, seeds.Purpose.BATCH, self.real.steps)
            rng = np.random.default_rng(seed)
            self._act(self.learner.act(self.real.observe(), rng))
            if self.real.steps % self.settings.update_every:
                continue
            with seeded(seed, self.host.device):
                measures = self.update(rng)
            for name, value in measures.items():
                columns.setdefault(name, []).append(value)
        means = {name: float(stack(column).mean()) for name, column in columns.items()}
        return require_finite(means) | {"seconds_learning": time.perf_counter() - began}

    def _act(self, action: np.ndarray) -> None:
        if not np.isfinite(action).all():
            raise RunError(
                "The actor is not finite. Lower the learning rates, or rescale the rewards and observations."
            )
        outcome = self.real.act(action)
        reward = outcome.reward - self.settings.survival_bonus
        show_rewards(self.learner.critic, np.array([reward]), outcome.episode is not None)
        if outcome.episode is not None:
            self.finished.append(outcome.episode)
            self._infos.append(outcome.info or {})

    def actor_parameters(self) -> np.ndarray:
        return self.learner.actor_parameters()

    def state(self) -> Tree:
        return {"precision": self.precision, "learner": self.learner.state(), "real": self.real.state()}

    def load(self, state: Tree) -> None:
        self.keep_precision(state["precision"])
        self.learner = self.make_learner()  # The precision may have changed.
        self.learner.load(state["learner"])
        self.real.load(state["real"])
