"""`critic.kind: categorical`: twin distributional critics with normalised activations, weights and rewards.

The batch normalisation is CrossQ's (Bhatt et al. 2024). Weights of length 1 and a categorical loss are from XQC
(Palenicek et al. 2025).
"""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raywm.errors import InputError
from raywm.models.critic import CriticBatch, CriticSpec
from raywm.models.graphs import Graphs
from raywm.models.normalised import MOMENTUM, NormalisedMLP, initial_normalised
from raywm.models.optimiser import adam, minimise, set_lr
from raywm.models.torch_state import load_optimiser, optimiser_state


def project(probabilities: Tensor, locations: Tensor, support: Tensor) -> Tensor:  # [B, N], [B, N], [N] -> [B, N]
    """Share the mass at each location between the two nearest atoms (Bellemare et al. 2017, equation 7)."""
    last = len(support) - 1
    positions = ((locations - support[0]) / (support[-1] - support[0]) * last).clamp(0, last)
    # A location that is not finite must give a loss that is not finite, and not an index out of range.
    lower = positions.nan_to_num().long().clamp(max=last - 1)
    upper_share = positions - lower
    projected = torch.zeros_like(probabilities).scatter_add(1, lower, probabilities * (1 - upper_share))
    return projected.scatter_add(1, lower + 1, probabilities * upper_share)


def categorical_target(rewards: Tensor, discounts: Tensor, next_logits: Tensor, support: Tensor) -> Tensor:
    """The distribution [B, N] of r + γZ′, where Z′ is from whichever twin of [2, B, N] has the lower mean."""
    first, second = next_logits.softmax(-1)
    first_is_lower = first @ support <= second @ support
    pessimistic = torch.where(first_is_lower[:, None], first, second)
    return project(pessimistic, rewards[:, None] + discounts[:, None] * support, support)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:  # [2, B, N], [B, N] -> [2, B]
    """The loss of Bellemare et al. 2017, algorithm 1."""
    return -(target * logits.log_softmax(-1)).sum(-1)


@dataclass
class ReturnStatistics:
    """Of the discounted sum of an episode's rewards so far, taken after every step."""

    running: float = 0.0
    count: int = 0
    mean: float = 0.0
    squared_deviations: float = 0.0
    largest: float = 0.0

    def add(self, reward: float, gamma: float) -> None:
        """Welford's update."""
        self.running = gamma * self.running + reward
        self.count += 1
        deviation = self.running - self.mean
        self.mean += deviation / self.count
        self.squared_deviations += deviation * (self.running - self.mean)
        self.largest = max(self.largest, abs(self.running))

    def scale(self, limit: float) -> float:
        """The standard deviation, or more if the largest return would otherwise lie beyond `limit`."""
        if not self.largest:
            return 1.0
        return max(math.sqrt(self.squared_deviations / self.count), self.largest / limit)


class CategoricalCritic:
    """Each twin gives a distribution over `atoms` returns from −`limit` to `limit`, in units of `reward_scale`."""

    def __init__(self, spec: CriticSpec, atoms: int = 101, limit: float = 5.0) -> None:
        if not isinstance(atoms, int) or not 2 <= atoms <= 10_000:
            raise InputError(f"must be a whole number from 2 to 10,000; got {atoms!r}.", "critic.kwargs.atoms")
        if not isinstance(limit, int | float) or not 0 < limit < math.inf:
            raise InputError(f"must be a number above 0; got {limit!r}.", "critic.kwargs.limit")
        widths = (spec.observations + spec.actions, *spec.hidden, atoms)
        start = initial_normalised(widths, 2, spec.rng)
        self.online = NormalisedMLP(widths, start, spec.activation, spec.device, spec.precision)
        self.target = NormalisedMLP(widths, start, spec.activation, spec.device, spec.precision)
        self.online.parameters.requires_grad_()
        self.support = torch.linspace(-limit, limit, atoms, device=spec.device)
        self.reward_scale = torch.ones((), device=spec.device)

        # The inputs' running means and variances.
        self._input_statistics = torch.tensor([[0.0], [1.0]], device=spec.device).repeat(1, widths[0])
        self._returns = ReturnStatistics()
        self._adam = adam(self.online.parameters, lr=spec.lr)
        self._graphs = Graphs()
        self._spec = spec
        self._limit = limit

    def set_lr(self, lr: float) -> None:
        set_lr(self._adam, lr)

    def observe(self, rewards: np.ndarray, ended: bool) -> None:
        for reward in rewards.tolist():
            self._returns.add(reward, self._spec.gamma)
        if ended:
            self._returns.running = 0.0
        self.reward_scale.fill_(self._returns.scale(self._limit))

    def learn(self, batch: CriticBatch, update_target: bool) -> Tensor:
        loss = self._graphs.run(self._gradient_step, *batch)
        if update_target:
            self.target.parameters.lerp_(self.online.parameters.detach(), self._spec.tau)
        return loss

    def _gradient_step(self, *tensors: Tensor) -> Tensor:
        batch = CriticBatch(*tensors)
        rows = len(batch.rewards)
        # (s, a) and (s′, a′) go through as one batch, so that both are normalised by the same statistics.
        observations = torch.cat([batch.observations, batch.next_observations])
        actions = torch.cat([batch.actions, batch.next_actions])
        inputs = self._inputs(observations, actions, training=True)
        next_logits = self.target.on_batch(inputs, slice(rows, None))
        target = categorical_target(batch.rewards / self.reward_scale, batch.discounts, next_logits, self.support)
        loss = cross_entropy(self.online.on_batch(inputs, slice(rows)), target).mean()
        minimise(self._adam, loss)
        self.online.rescale_weights()
        return loss.detach()

    def value(self, observations: Tensor, actions: Tensor, first_only: bool) -> Tensor:
        logits = self.online(self._inputs(observations, actions, training=False), members=1 if first_only else 2)
        return logits.softmax(-1) @ (self.reward_scale * self.support)

    def _inputs(self, observations: Tensor, actions: Tensor, training: bool) -> Tensor:
        means, variances = self._input_statistics
        inputs = torch.cat([observations, actions], 1)
        return functional.batch_norm(inputs, means, variances, training=training, momentum=MOMENTUM)

    def _tensors(self) -> dict[str, Tensor]:
        return {
            "online": self.online.parameters.detach(),
            "target": self.target.parameters,
            "input_statistics": self._input_statistics,
            "unit_statistics": self.online.statistics,
        }

    def state(self) -> dict[str, Any]:
        return {**self._tensors(), "adam": optimiser_state(self._adam), "returns": asdict(self._returns)}

    def load(self, state: dict[str, Any]) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(state[name])
        load_optimiser(self._adam, state["adam"])
        self._returns = ReturnStatistics(**state["returns"])
        self.reward_scale.fill_(self._returns.scale(self._limit))
