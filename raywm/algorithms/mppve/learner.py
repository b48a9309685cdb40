"""The updates that follow one real step: the plan critics, the actor, and α."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raywm import seeds
from raywm.algorithms.mppve.settings import MPPVEExperiment
from raywm.algorithms.mppve.termination import Rule
from raywm.data.windows import Windows
from raywm.models.actors import tanh_gaussian
from raywm.models.critics import TwinCritics
from raywm.models.dynamics import Dynamics
from raywm.models.graphs import Graphs
from raywm.models.kernels import Adam
from raywm.models.stack import Stack, Tape, initial
from raywm.stored import Tree


class Draws(NamedTuple):
    """All the randomness of B plans."""

    actions: Tensor  # [k, B, A]
    model: Tensor  # [k − 1, B, O + 1]
    order: Tensor  # [k − 1, B]: a shuffle of the rows, which the elites share out evenly


class Plans(NamedTuple):
    observations: Tensor  # [k, B, O]
    alive: Tensor  # [k, B]: 0 after a predicted terminal
    actions: Tensor  # [B, kA]
    log_density: Tensor  # [B]


class PlanLearner:
    def __init__(
        self, settings: MPPVEExperiment, layout: Windows, entropy: float, rule: Rule | None, device: str, precision: str
    ) -> None:
        self.settings, self.layout, self.entropy, self.rule, self.device = settings, layout, entropy, rule, device
        widths, critic = (layout.observations, *settings.policy.hidden, 2 * layout.actions), settings.critic
        rng = seeds.rng(settings.seed, seeds.Purpose.INIT)
        self.actor = Stack(widths, initial(widths, 1, rng), settings.policy.activation, device, precision)
        self.critics = TwinCritics(
            layout.inputs, critic.hidden, critic.activation, settings.critic_lr, settings.tau, rng, device, precision
        )
        self.log_alpha = torch.tensor([math.log(settings.alpha or 1)], device=device)
        self._adams = Adam(self.actor.parameters, settings.actor_lr), Adam(self.log_alpha, settings.alpha_lr)
        self._discounts = torch.tensor([settings.gamma**m for m in range(layout.steps)], device=device)
        self.model: Dynamics | None = None
        self._graphs = Graphs()

    @property
    def alpha(self) -> Tensor:
        return (
            self.log_alpha.exp() if self.settings.tune_alpha else torch.full_like(self.log_alpha, self.settings.alpha)
        )

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.int64 if array.dtype.kind == "i" else torch.float32, device=self.device)

    def act(self, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noise = self.tensor(rng.standard_normal((1, self.layout.actions)))
        return self._graphs.run(self._choose, self.tensor(observation[None]), noise)[0][0].cpu().numpy()

    def _choose(self, observations: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        return tanh_gaussian(self.actor.member(0, observations), noise)

    def draw(self, rows: int, rng: np.random.Generator) -> Draws:
        k = self.layout.steps
        return Draws(
            self.tensor(rng.standard_normal((k, rows, self.layout.actions), np.float32)),
            self.tensor(rng.standard_normal((k - 1, rows, self.layout.observations + 1), np.float32)),
            self.tensor(rng.permuted(np.tile(np.arange(rows), (k - 1, 1)), axis=1)),
        )

    def plan(self, observations: Tensor, draws: Draws) -> Plans:
        """k actions and k − 1 model steps. An unusable prediction ends a plan, as a terminal does."""
        alive, steps = torch.ones_like(observations[:, 0]), []
        for time, noise in enumerate(draws.actions):
            actions, log_density = self._graphs.run(self._choose, observations, noise)
            steps.append((observations, alive, actions * alive[:, None], log_density * alive))
            if time < len(draws.model):
                assert self.model is not None
                following, _, ended, usable = self.model.deal(
                    observations, actions, draws.model[time], draws.order[time]
                )
                if self.rule:
                    ended = torch.as_tensor(self.rule(following.cpu().numpy()), device=self.device)
                alive = alive * (usable & ~ended)
                observations = torch.where(usable[:, None], following, observations)
        seen, living, planned, log_densities = zip(*steps, strict=True)
        return Plans(torch.stack(seen), torch.stack(living), torch.cat(planned, 1), torch.stack(log_densities).sum(0))

    def update_critics(self, batches: Tensor, draws: Draws) -> Tensor:  # [U, B, W]
        """U updates. The actor and the model do not change between them, so all their plans are made in one pass."""
        settings, shape = self.settings, batches.shape[:2]
        inputs, rewards, terminated, following = self.layout.split(batches)
        following = following.flatten(0, 1).contiguous()
        plans = self.plan(following, draws)
        weight = settings.gamma**self.layout.steps * (1 - terminated)
        known = (rewards * self._discounts).sum(-1) - weight * self.alpha * plans.log_density.view(shape)
        ahead = torch.cat([following, plans.actions], 1).unflatten(0, shape)
        errors = [self.critics.learn(*batch) for batch in zip(inputs.contiguous(), ahead, known, weight, strict=True)]
        return torch.stack(errors).square().mean()

    def update_actor(self, observations: Tensor, draws: Draws, length: int) -> Tensor:
        """The plan policy gradient, then α. Gives the loss, the plans' mean value, and their entropy a step.

        No gradient passes through the model, so the planned states are constants and one backward pass serves all.
        """
        noise = draws.actions[: length + 1]  # later actions are detached
        return self._graphs.run(self._improve, noise, *self.plan(observations, draws))

    def _improve(self, noise: Tensor, *parts: Tensor) -> Tensor:
        plans, (trained, rows, _) = Plans(*parts), noise.shape
        k, alpha, observations = self.layout.steps, self.alpha, plans.observations[0]
        judging: Tape = []
        values = self.critics.online(torch.cat([observations, plans.actions], 1), judging)
        first = (values[0] <= values[1]).float()
        slope = self.critics.online.input_gradient(judging, torch.stack([first, 1 - first]), observations.shape[1])
        slope = slope.sum(0).view(rows, k, -1).transpose(0, 1)[:trained]

        acting: Tape = []
        outputs = self.actor(plans.observations[:trained].flatten(0, 1), acting).requires_grad_()
        actions, log_density = tanh_gaussian(outputs.view(trained, rows, -1), noise)
        surrogate = ((alpha * log_density - (slope * actions).sum(-1)) * plans.alive[:trained]).sum() / rows
        gradient = self.actor.backward(acting, torch.autograd.grad(surrogate, outputs)[0])
        self._adams[0].step(gradient.mul_((self.settings.actor_grad_clip / (gradient.norm() + 1e-6)).clamp(max=1)))
        self.actor.changed()

        value, entropy = values.amin(0).mean(), -plans.log_density.mean()
        if self.settings.tune_alpha:
            self._adams[1].step((entropy - self.entropy)[None])
        return torch.stack([-alpha[0] * entropy - value, value, entropy / k])

    def state(self) -> Tree:
        return {
            "actor": self.actor.numpy(),
            "critics": self.critics.state(),
            "log_alpha": float(self.log_alpha),
            "adams": [each.state() for each in self._adams],
        }

    def load(self, state: Tree, precision: str) -> None:
        self._graphs = Graphs()
        self.actor.set_precision(precision)
        self.actor.assign(state["actor"])
        self.critics.load(state["critics"], precision)
        self.log_alpha.fill_(state["log_alpha"])
        for adam, saved in zip(self._adams, state["adams"], strict=True):
            adam.load(saved)
