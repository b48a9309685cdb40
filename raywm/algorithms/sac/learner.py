"""A stochastic actor, its critic and α, and a gradient step for each."""

import math

import numpy as np
import torch
from torch import Tensor

from raywm import seeds
from raywm.algorithms.off_policy.actor import Actor, standardiser_for
from raywm.algorithms.off_policy.critics import follow_schedule, restore, snapshot
from raywm.algorithms.off_policy.explorer import Explorer, GaussianNetwork
from raywm.algorithms.sac.losses import actor_loss, alpha_loss, soft_rewards
from raywm.algorithms.sac.settings import SoftExperiment
from raywm.data.windows import Parts, Windows
from raywm.devices import upload
from raywm.models.actors import tanh_gaussian
from raywm.models.critic import CriticBatch
from raywm.models.graphs import Graphs
from raywm.models.layout import initial
from raywm.models.optimiser import adam, minimise, set_lr
from raywm.models.standardiser import Standardiser
from raywm.models.torch_state import load_optimiser, optimiser_state
from raywm.policies.policy import Policy
from raywm.rollouts import exploration
from raywm.schedules import Clock, rate_at
from raywm.stored import Tree

GIVEN_STD = 0.1  # Of a given policy's actions at the start. Its entropy is then near the usual target.
ACTOR_MEASURES = ("actor_loss", "value", "entropy")


def _with_log_stds(given: Policy, width: int) -> np.ndarray:
    """Its parameters, with a constant log-std beside each output of the last layer, which has `width` inputs."""
    before, last = np.split(given.parameters, [-(width + 1) * given.network.outputs])
    means = last.reshape(width + 1, -1)
    log_stds = np.zeros_like(means)
    log_stds[-1] = math.log(GIVEN_STD)
    return np.concatenate([before, np.hstack([means, log_stds]).reshape(-1)])


class SoftLearner:
    """Its critic values the k actions of a window of `layout`. In SAC, k is 1."""

    def __init__(
        self,
        settings: SoftExperiment,
        layout: Windows,
        entropy: float,
        device: str,
        precision: str,
        given: Policy | None = None,
    ) -> None:
        """`entropy` is the target for all k actions together."""
        self.settings = settings
        self.layout = layout
        self.entropy = entropy
        self.device = device
        rng = seeds.rng(settings.seed, seeds.Purpose.INIT)
        widths = (layout.observations, *settings.policy.hidden, 2 * layout.actions)
        start = _with_log_stds(given, widths[-2]) if given else initial(widths, 1, rng)[0]
        self.actor = Actor(settings.policy, widths, layout.actions, start, device, precision)
        self._anchor = Actor(settings.policy, widths, layout.actions, start, device, precision) if given else None
        normaliser = given.normaliser if given else None
        self.network = GaussianNetwork(settings.policy.network(layout.observations, layout.actions), normaliser)
        self.critic = settings.critic_factory(layout, rng, device, precision).build()
        self.standardise = standardiser_for(normaliser, layout.observations, device)
        self.log_alpha = torch.tensor([math.log(settings.alpha or 1)], device=device, requires_grad=True)
        self._actor_adam = adam(self.actor.parameters, lr=rate_at(settings.actor_lr, Clock()))
        self._alpha_adam = adam(self.log_alpha, lr=rate_at(settings.alpha_lr, Clock()))
        powers = [settings.gamma**m for m in range(settings.rewards_in_target)]
        self._reward_discounts = torch.tensor(powers, device=device)
        self._graphs = Graphs()

    @property
    def alpha(self) -> Tensor:
        """In the units of the rewards."""
        alpha = self.log_alpha.detach().exp()
        if not self.settings.tune_alpha:
            alpha.fill_(self.settings.alpha)
        return alpha * getattr(self.critic, "reward_scale", 1.0)

    def tensor(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device, torch.int64 if array.dtype.kind == "i" else torch.float32)

    def follow_schedules(self, clock: Clock) -> None:
        set_lr(self._actor_adam, self.settings.actor_rate(self.settings.actor_lr, clock))
        set_lr(self._alpha_adam, self.settings.actor_rate(self.settings.alpha_lr, clock))
        follow_schedule(self.critic, self.settings.critic_lr, clock)

    def observe(self, observations: np.ndarray) -> None:
        """New statistics would change how a given policy acts, so it has them fitted once and undone in its weights."""
        if not self.settings.normalise or (self._anchor and self.standardise.is_fitted):
            return
        self.standardise.fit(observations)
        if self._anchor:
            shift, scale = self.standardise.affine.cpu().numpy()
            inverse = Standardiser(len(shift), "cpu")
            inverse.load(np.stack([-shift / scale, 1 / scale]))
            self.actor.assign(inverse.folded_into(self.actor.numpy(), self.actor.widths[1]))
            self._anchor.assign(self.actor.numpy())

    def actor_parameters(self) -> np.ndarray:
        return self.standardise.folded_into(self.actor.numpy(), self.actor.widths[1])

    @torch.no_grad()
    def act(self, observations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        outputs = self.actor.outputs(self.standardise(self.tensor(observations))).cpu().numpy()
        noise = rng.standard_normal((len(observations), self.layout.actions)).astype(np.float32)
        return exploration.tanh_gaussian(outputs, noise)

    def explorer(self) -> Explorer:
        return Explorer(self.network, self.actor_parameters())

    def metrics(self) -> dict[str, float]:
        return {"alpha": float(self.alpha)}

    @torch.no_grad()
    def sample(self, observations: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Actions and their log-densities, as constants."""
        return self._graphs.run(self._sample, observations, noise)

    def _sample(self, observations: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        return tanh_gaussian(self.actor.outputs(self.standardise(observations)), noise)

    def values(self, observations: Tensor, actions: Tensor) -> Tensor:  # [B, O], [B, kA] -> [N, B]
        return self.critic.value(self.standardise(observations), actions, False)

    def update_critic(self, batches: Parts, next_actions: Tensor, next_log_densities: Tensor) -> Tensor:
        """An update for each of U batches of windows, with all arguments [U, B, ...]. Gives the mean loss."""
        discounts = self.settings.gamma**self.settings.rewards_in_target * (1 - batches.terminated)
        returns = (batches.rewards * self._reward_discounts).sum(-1)
        rewards = soft_rewards(returns, discounts, self.alpha, next_log_densities)
        observations = self.standardise(batches.observations)
        next_observations = self.standardise(batches.next_observations)
        columns = (observations, batches.actions, rewards, discounts, next_observations, next_actions)
        losses = [self.critic.learn(CriticBatch(*batch), True).detach() for batch in zip(*columns, strict=True)]
        return torch.stack(losses).mean()

    def update_actor(self, observations: Tensor, noise: Tensor) -> dict[str, Tensor]:
        return dict(zip(ACTOR_MEASURES, self._graphs.run(self._policy_gradient_step, observations, noise), strict=True))

    def _policy_gradient_step(self, observations: Tensor, noise: Tensor) -> Tensor:
        return self._step_actor_and_alpha(observations, *self._sample(observations, noise))

    def _step_actor_and_alpha(self, observations: Tensor, actions: Tensor, log_densities: Tensor) -> Tensor:
        """A step for the actor that chose these actions, and one for α. Gives the `ACTOR_MEASURES`."""
        values = self.values(observations, actions).amin(0)
        loss = actor_loss(values, log_densities, self.alpha).mean()
        if self._anchor:
            distance = self.actor.distance_loss(self._anchor, self.standardise(observations), values)
            loss = loss + self.settings.policy.anchor * distance
        minimise(self._actor_adam, loss, self.settings.actor_grad_clip)
        log_densities = log_densities.detach()
        if self.settings.tune_alpha:
            minimise(self._alpha_adam, alpha_loss(self.log_alpha, log_densities, self.entropy).mean())
        return torch.stack([loss, values.mean(), -log_densities.mean() / self.layout.steps]).detach()

    def state(self) -> Tree:
        return {
            "actor": self.actor.numpy(),
            "critics": snapshot(self.critic),
            "standardiser": self.standardise.state(),
            **({"anchor": self._anchor.numpy()} if self._anchor else {}),
            "log_alpha": self.log_alpha.item(),
            "adams": [optimiser_state(self._actor_adam), optimiser_state(self._alpha_adam)],
        }

    def load(self, state: Tree) -> None:
        self.actor.assign(state["actor"])
        if self._anchor:
            self._anchor.assign(state["anchor"])
        restore(self.critic, state["critics"])
        self.standardise.load(state["standardiser"])
        self.log_alpha.detach().fill_(state["log_alpha"])
        load_optimiser(self._actor_adam, state["adams"][0])
        load_optimiser(self._alpha_adam, state["adams"][1])
