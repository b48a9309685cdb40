"""SAC's updates, with a plan of k actions in place of an action (Lin et al. 2023)."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raywm.algorithms.mppve.settings import MPPVEExperiment
from raywm.algorithms.mppve.termination import Rule
from raywm.algorithms.sac.learner import SoftLearner
from raywm.data.windows import Windows
from raywm.devices import normal
from raywm.models.dynamics import Dynamics
from raywm.policies.policy import Policy

PLAN_MEASURES = ("actor_loss", "plan_value", "entropy")


class Draws(NamedTuple):
    """All the randomness of B plans."""

    actions: Tensor  # [k, B, A]
    model: Tensor  # [k − 1, B, O + 1]
    order: Tensor  # [k − 1, B]: a shuffle of the rows, which the elites share out evenly.


class Plans(NamedTuple):
    observations: Tensor  # [k, B, O]
    alive: Tensor  # [k, B]: 0 after a predicted terminal.
    actions: Tensor  # [k, B, A]
    log_densities: Tensor  # [k, B]

    def joined(self) -> tuple[Tensor, Tensor]:
        """Each plan as one action [B, kA] with its log-density [B]. Steps after a terminal count as zero."""
        actions = self.actions * self.alive[..., None]
        return actions.transpose(0, 1).flatten(1), (self.log_densities * self.alive).sum(0)


class PlanLearner(SoftLearner):
    def __init__(
        self,
        settings: MPPVEExperiment,
        layout: Windows,
        entropy: float,
        rule: Rule | None,
        device: str,
        precision: str,
        given: Policy | None = None,
    ) -> None:
        super().__init__(settings, layout, entropy, device, precision, given)
        self.rule = rule
        self.model: Dynamics | None = None

    def draw(self, rows: int, rng: np.random.Generator) -> Draws:
        k = self.layout.steps
        return Draws(
            normal(rng, (k, rows, self.layout.actions), self.device),
            normal(rng, (k - 1, rows, self.layout.observations + 1), self.device),
            self.tensor(rng.permuted(np.tile(np.arange(rows), (k - 1, 1)), axis=1)),
        )

    def plan(self, observations: Tensor, draws: Draws) -> Plans:
        """k actions and k − 1 model steps, as constants. An unusable prediction ends a plan, as a terminal does."""
        alive = torch.ones_like(observations[:, 0])
        steps = []
        for time, noise in enumerate(draws.actions):
            actions, log_densities = self.sample(observations, noise)
            steps.append((observations, alive, actions, log_densities))
            if time == len(draws.model):
                break
            assert self.model is not None
            prediction = self.model.step_evenly(observations, actions, draws.model[time], draws.order[time])
            terminated = self.rule(prediction.next_observations) if self.rule else prediction.terminated
            alive = alive * (prediction.usable & ~terminated)
            observations = torch.where(prediction.usable[:, None], prediction.next_observations, observations)
        return Plans(*(torch.stack(column) for column in zip(*steps, strict=True)))

    def evaluate_plans(self, batches: Tensor, draws: Draws) -> Tensor:  # [U, B, W]
        """U critic updates toward Σ γ^m r_m + γ^k (Q′(s_k, plan) − α Σ log π(plan)). Gives the mean loss.

        The actor and the model do not change between the updates, so all their plans are made in one pass.
        """
        windows = self.layout.split(batches)
        shape = batches.shape[:2]
        actions, log_densities = self.plan(windows.next_observations.flatten(0, 1).contiguous(), draws).joined()
        return self.update_critic(windows, actions.unflatten(0, shape), log_densities.view(shape))

    def improve_plans(self, observations: Tensor, draws: Draws, rollout_length: int) -> dict[str, Tensor]:
        """The plan policy gradient from real states, then α.

        An action gets a gradient only as far ahead as the model is trusted, which is the length of its rollouts.
        """
        noise = draws.actions[: rollout_length + 1]
        measures = self._graphs.run(self._plan_gradient_step, noise, *self.plan(observations, draws))
        return dict(zip(PLAN_MEASURES, measures, strict=True))

    def _plan_gradient_step(self, noise: Tensor, *tensors: Tensor) -> Tensor:
        """No gradient passes through the model, so the planned states are constants and one pass redraws all steps."""
        plans = Plans(*tensors)
        trained = len(noise)
        actions, log_densities = self._sample(plans.observations[:trained].flatten(0, 1), noise.flatten(0, 1))
        plans = plans._replace(
            actions=torch.cat([actions.view_as(noise), plans.actions[trained:]]),
            log_densities=torch.cat([log_densities.view(trained, -1), plans.log_densities[trained:]]),
        )
        return self._step_actor_and_alpha(plans.observations[0], *plans.joined())
