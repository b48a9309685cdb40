"""An actor that learns through the model's states and rewards (DHMBPO, Kubo et al. 2025)."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raywm.algorithms.mppve.settings import MPPVEExperiment
from raywm.algorithms.mppve.termination import Rule
from raywm.algorithms.sac.learner import SoftLearner
from raywm.algorithms.sac.losses import alpha_loss, soft_rewards
from raywm.data.windows import Parts
from raywm.devices import normal
from raywm.models.critic import CriticBatch
from raywm.models.dynamics import Dynamics
from raywm.models.optimiser import minimise
from raywm.policies.policy import Policy
from raywm.stored import Tree
from raywm.worlds.learned.dynamics import limits_of

LANES = 16  # Batches of rollouts that take turns, so that one update's states are not the next one's.
REWARDS_IN_A_UNIT = 10  # A plain critic learns fastest where returns are a few units.


class Unrolled(NamedTuple):
    """T steps of B rollouts."""

    observations: Tensor  # [T + 1, B, O]
    actions: Tensor  # [T + 1, B, A]
    log_densities: Tensor  # [T + 1, B]
    rewards: Tensor  # [T, B], less the penalty, as are the next two.
    goes_on: Tensor  # The chance that the step did not end the episode.
    disagreement: Tensor


def sums_to_end(rewards: Tensor, discounts: Tensor) -> tuple[Tensor, Tensor]:  # All are [T, B].
    """From each step on: the discounted sum of the rewards, and the discount of what follows the last."""
    sums = [rewards[-1]]
    products = [discounts[-1]]
    for reward, discount in zip(reversed(rewards[:-1].unbind()), reversed(discounts[:-1].unbind()), strict=True):
        sums.append(reward + discount * sums[-1])
        products.append(discount * products[-1])
    return torch.stack(sums[::-1]), torch.stack(products[::-1])


class UnrollLearner(SoftLearner):
    """Each update takes a batch of rollouts a few steps further. Now and then, one starts anew from a real state."""

    def __init__(
        self, settings: MPPVEExperiment, rule: Rule | None, device: str, precision: str, given: Policy | None
    ) -> None:
        described = settings.described
        super().__init__(
            settings, settings.layout(described), settings.step_entropy(described), device, precision, given
        )
        self.rule = rule
        self.fitted: Tree | None = None  # The `model` that it learns in, its `limits`, and the `reward` that is usual.
        self._how = settings.unroll
        self._penalty = settings.penalty
        self._precision = precision
        self._lanes: list[Tensor] = []

    def use(self, model: Tree, real: Parts) -> None:
        """Learn in this model from now on. The first one fixes the unit of the critic's values."""
        usual = self.fitted["reward"] if self.fitted else float(np.sqrt(np.square(real.rewards, dtype=float).mean()))
        self._take({"model": model, "limits": limits_of(real), "reward": usual or 1.0})

    def _take(self, fitted: Tree) -> None:
        self.fitted = fitted
        self._model = Dynamics(fitted["model"], self.device, self._precision)
        self._lowest, self._highest = self.tensor(fitted["limits"])
        self._usual_reward: float = fitted["reward"]
        self._unit = 1.0 if hasattr(self.critic, "reward_scale") else REWARDS_IN_A_UNIT * self._usual_reward

    def unroll(self, observations: Tensor, rng: np.random.Generator) -> Unrolled:
        """With gradients, from the actor's weights through every step."""
        steps = self._how.steps
        rows, size = observations.shape
        action_noise = normal(rng, (steps + 1, rows, self.layout.actions), self.device)
        model_noise = normal(rng, (steps, rows, size + 1), self.device)
        # Only a penalty needs every elite's opinion of every step.
        opinions = len(self._model.elites) if self._penalty else 1
        elites = self.tensor(rng.integers(opinions, size=(steps, rows)))
        orders = None if self._penalty else self.tensor(rng.random((steps, rows)).argsort())
        decisions = [(observations, *self._sample(observations, action_noise[0]))]
        outcomes = []
        for time in range(steps):
            observations, actions, _ = decisions[-1]
            if orders is None:
                forecast = self._model.forecast(observations, actions)
            else:
                forecast = self._model.forecast_dealt(observations, actions, orders[time])
            following, rewards = self._model.outcome(observations, forecast.draw(elites[time], model_noise[time]))
            following = following.clamp(self._lowest[:-1], self._highest[:-1])
            ending = self.rule(following.detach()).float() if self.rule else forecast.endings.mean(0)
            disagreement = forecast.disagreement()
            penalty = self._penalty * self._usual_reward * disagreement
            rewards = rewards.clamp(self._lowest[-1], self._highest[-1]) - penalty
            outcomes.append((rewards, 1 - ending, disagreement))
            decisions.append((following, *self._sample(following, action_noise[time + 1])))
        return Unrolled(
            *(torch.stack(column) for steps in (decisions, outcomes) for column in zip(*steps, strict=True))
        )

    def update(self, rows: Tensor, rng: np.random.Generator) -> dict[str, Tensor]:  # [B, W]: real transitions
        """A step for the actor, α and the critic, on Σ γᵗ (r − α log π) + γᵀ Q from each unrolled state on."""
        real = self.layout.split(rows)
        starts = self._lanes.pop(0) if len(self._lanes) == LANES else real.observations
        path = self.unroll(starts, rng)
        alpha = self.alpha
        discounts = self.settings.gamma * path.goes_on
        known, later = sums_to_end(path.rewards / self._unit - discounts * alpha * path.log_densities[1:], discounts)

        values = known[0] + later[0] * self.values(path.observations[-1], path.actions[-1]).amin(0)
        loss = (alpha * path.log_densities[0] - values).mean()
        if self._anchor:
            distance = self.actor.distance_loss(self._anchor, self.standardise(starts), values)
            loss = loss + self.settings.policy.anchor * distance
        minimise(self._actor_adam, loss, self.settings.actor_grad_clip)
        path = Unrolled(*(each.detach() for each in path))
        if self.settings.tune_alpha:
            minimise(self._alpha_adam, alpha_loss(self.log_alpha, path.log_densities[0], self.entropy).mean())
        lesson = self._imagined_steps(path, known.detach(), later.detach(), rng)
        if not self._penalty:  # A real step has none, and so has another value.
            lesson = CriticBatch(*map(torch.cat, zip(lesson, self._real_steps(real, rng), strict=True)))
        critic_loss = self.critic.learn(lesson, True).detach()

        carries_on = self.tensor(rng.random(len(rows))) < (1 - self._how.steps / self._how.reach) * path.goes_on.prod(0)
        self._lanes.append(torch.where(carries_on[:, None], path.observations[-1], real.observations))
        return {
            "critic_loss": critic_loss,
            "actor_loss": loss.detach(),
            "value": self._unit * values.detach().mean(),
            "entropy": -path.log_densities[0].mean(),
            **({"disagreement": path.disagreement.mean()} if self._penalty else {}),
        }

    def _imagined_steps(self, path: Unrolled, known: Tensor, later: Tensor, rng: np.random.Generator) -> CriticBatch:
        """Each rollout's first step, and another of half of them. The rest are too alike to be worth their cost."""
        steps, rows = known.shape
        others = rng.integers(min(1, steps - 1), steps, size=rows // 2)
        times = self.tensor(np.concatenate([np.zeros(rows, int), others]))
        rollouts = self.tensor(np.arange(len(times)) % rows)
        observations = self.standardise(path.observations)
        return CriticBatch(
            observations=observations[times, rollouts],
            actions=path.actions[times, rollouts],
            rewards=known[times, rollouts],
            discounts=later[times, rollouts],
            next_observations=observations[-1, rollouts],
            next_actions=path.actions[-1, rollouts],
        )

    def _real_steps(self, real: Parts, rng: np.random.Generator) -> CriticBatch:
        """These teach the critic of falls that the model lets the actor recover from."""
        noise = normal(rng, tuple(real.actions.shape), self.device)
        next_actions, log_densities = self.sample(real.next_observations, noise)
        discounts = self.settings.gamma * (1 - real.terminated)
        return CriticBatch(
            observations=self.standardise(real.observations),
            actions=real.actions,
            rewards=soft_rewards(real.rewards[:, 0] / self._unit, discounts, self.alpha, log_densities),
            discounts=discounts,
            next_observations=self.standardise(real.next_observations),
            next_actions=next_actions,
        )

    def state(self) -> Tree:
        return super().state() | {"fitted": self.fitted, "lanes": [lane.cpu().numpy() for lane in self._lanes]}

    def load(self, state: Tree) -> None:
        super().load(state)
        self._lanes = [self.tensor(lane) for lane in state["lanes"]]
        if state["fitted"]:
            self._take(state["fitted"])
