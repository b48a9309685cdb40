"""`algorithm: sac`."""

import numpy as np
import torch

from raywm.algorithms.base import Iteration
from raywm.algorithms.off_policy.collector import Collector
from raywm.algorithms.off_policy.stepwise import Measures, Stepwise
from raywm.algorithms.sac.learner import SoftLearner
from raywm.algorithms.sac.settings import SACExperiment
from raywm.data.windows import Parts
from raywm.devices import normal


class SAC(Stepwise):
    settings: SACExperiment
    learner: SoftLearner

    def make_learner(self) -> SoftLearner:
        entropy = self.settings.step_entropy(self.described)
        return SoftLearner(self.settings, self.layout, entropy, self.host.device, self.precision, self.given)

    def make_collector(self) -> Collector:
        settings = self.settings
        windows = settings.windows(self.layout) if settings.return_steps > 1 else None
        return Collector(self.layout, self.pacing.envs, settings.replay_size, settings.survival_bonus, windows)

    def prepare(self, done: Iteration, is_new: bool) -> None:
        self.real.require_windows("return_steps")
        super().prepare(done, is_new)

    def sample(self, rng: np.random.Generator) -> Parts:
        """One batch [1, B, ...] of windows, each with all its rewards but only its first action."""
        rows = self.real.windows.sample((1, self.settings.batch_size), rng, self.host.device)
        batch = self.settings.windows(self.layout).split(rows)
        return batch._replace(actions=batch.actions[..., : self.layout.actions])

    def update(self, number: int, rng: np.random.Generator) -> Measures:
        """Algorithm 1 of the paper: the critic and its target, then the actor and α."""
        settings = self.settings
        learner = self.learner
        measures: Measures = {}
        critic_losses = []
        # The count follows from the round, so that the actor's turns need no state of their own.
        done = (number - 1) * settings.critic_updates
        for count in range(done + 1, done + settings.critic_updates + 1):
            batch = self.sample(rng)
            noise = normal(rng, (2, settings.batch_size, self.layout.actions), self.host.device)
            next_actions, next_log_densities = learner.sample(batch.next_observations[0], noise[0])
            critic_losses.append(learner.update_critic(batch, next_actions[None], next_log_densities[None]))
            if count % settings.policy_delay == 0:
                measures = learner.update_actor(batch.observations[0], noise[1])
        return {"critic_loss": torch.stack(critic_losses).mean(), **measures}
