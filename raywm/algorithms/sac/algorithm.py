"""`algorithm: sac`."""

import numpy as np
import torch

from raywm.algorithms.base import Host, Iteration
from raywm.algorithms.off_policy.algorithm import Metrics, require_finite
from raywm.algorithms.off_policy.collector import Collector, WindowCollector
from raywm.algorithms.off_policy.stepwise import Measures, Stepwise
from raywm.algorithms.sac.learner import SoftLearner
from raywm.algorithms.sac.settings import SACExperiment
from raywm.data.windows import Parts


class SAC(Stepwise):
    settings: SACExperiment
    learner: SoftLearner

    def __init__(self, settings: SACExperiment, host: Host) -> None:
        super().__init__(settings, host, settings.iteration_steps)

    def make_learner(self) -> SoftLearner:
        entropy = self.settings.step_entropy(self.described)
        return SoftLearner(self.settings, self.layout, entropy, self.host.device, self.precision)

    def make_collector(self) -> Collector:
        if self.settings.return_steps == 1:
            return super().make_collector()
        return WindowCollector(self.described.world, self.settings, self.settings.windows(self.layout))

    def prepare(self, done: Iteration) -> None:
        if isinstance(self.real, WindowCollector):
            self.real.require_windows("return_steps")
        super().prepare(done)

    def sample(self, rng: np.random.Generator) -> Parts:
        """One batch [1, B, ...] of windows, each with all its rewards but only its first action."""
        replay = self.real.windows if isinstance(self.real, WindowCollector) else self.real.transitions
        rows = self.learner.tensor(replay.sample((1, self.settings.batch_size), rng))
        batch = self.settings.windows(self.layout).split(rows)
        return batch._replace(actions=batch.actions[..., : self.layout.actions])

    def update(self, rng: np.random.Generator) -> Measures:
        """Algorithm 1 of the paper: the critic and its target, then the actor and α."""
        settings = self.settings
        learner = self.learner
        measures: Measures = {}
        critic_losses = []
        # The count follows from the steps, so that the actor's turns need no state of their own.
        done = (self.real.steps // settings.update_every - 1) * settings.critic_updates
        for number in range(done + 1, done + settings.critic_updates + 1):
            batch = self.sample(rng)
            noise = learner.tensor(rng.standard_normal((2, settings.batch_size, self.layout.actions), np.float32))
            next_actions, next_log_densities = learner.sample(batch.next_observations[0], noise[0])
            critic_losses.append(learner.update_critic(batch, next_actions[None], next_log_densities[None]))
            if number % settings.policy_delay == 0:
                measures = learner.update_actor(batch.observations[0], noise[1])
        return {"critic_loss": torch.stack(critic_losses).mean(), **measures}

    def act_and_learn(self, steps: int) -> Metrics:
        return super().act_and_learn(steps) | require_finite({"alpha": float(self.learner.alpha)})
