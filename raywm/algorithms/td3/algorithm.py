"""`algorithm: td3`."""

import numpy as np
import torch

from raywm.algorithms.off_policy.collector import Collector
from raywm.algorithms.off_policy.critics import follow_schedule, restore, snapshot
from raywm.algorithms.off_policy.explorer import Explorer
from raywm.algorithms.off_policy.stepwise import Measures, Stepwise
from raywm.algorithms.td3.learner import TD3Updates, Trainee
from raywm.algorithms.td3.settings import TD3Experiment
from raywm.data.windows import Windows
from raywm.devices import upload
from raywm.models.optimiser import set_lr
from raywm.policies.policy import Policy
from raywm.schedules import Clock
from raywm.stored import Tree


class TD3Learner(TD3Updates):
    """The critic with its one actor."""

    def __init__(
        self, settings: TD3Experiment, layout: Windows, device: str, precision: str, given: Policy | None = None
    ) -> None:
        super().__init__(settings, layout, device, precision, given)
        self.trainee = Trainee(self, self.first_actor(), Clock())
        self.actor = self.trainee.actor

    def follow_schedules(self, clock: Clock) -> None:
        set_lr(self.trainee.adam, self.settings.actor_rate(self.settings.actor_lr, clock))
        follow_schedule(self.critic, self.settings.critic_lr, clock)

    def observe(self, observations: np.ndarray) -> None:
        """TD3 takes its observations as they are, or as a given policy does."""

    def metrics(self) -> dict[str, float]:
        return {}

    def explorer(self) -> Explorer:
        network = self.settings.policy.network(self.layout.observations, self.layout.actions)
        return Explorer(network, self.actor_parameters(), self.settings.action_noise, self.normaliser)

    def actor_parameters(self) -> np.ndarray:
        return self.actor.numpy()

    @torch.no_grad()
    def act(self, observations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        outputs = self.actor.outputs(self.standardise(upload(observations, self.device, torch.float32)))
        noise = self.settings.action_noise * rng.standard_normal(self.layout.actions, np.float32)
        return (outputs.tanh().cpu().numpy() + noise).clip(-1, 1)

    def state(self) -> Tree:
        return {"trainee": self.trainee.state(), "critics": snapshot(self.critic)}

    def load(self, state: Tree) -> None:
        self.trainee.load(state["trainee"])
        restore(self.critic, state["critics"])


class TD3(Stepwise):
    settings: TD3Experiment
    learner: TD3Learner

    def make_learner(self) -> TD3Learner:
        return TD3Learner(self.settings, self.layout, self.host.device, self.precision, self.given)

    def make_collector(self) -> Collector:
        return Collector(self.layout, self.pacing.envs, self.settings.replay_size, self.settings.survival_bonus, None)

    def update(self, number: int, rng: np.random.Generator) -> Measures:
        settings = self.settings
        losses = self.learner.interleave(
            self.learner.trainee, self.real.transitions, settings.critic_updates, settings.policy_delay, rng
        )
        return {"critic_loss": losses.mean()}
