"""`critic.kind: categorical`: twin distributional critics with normalised activations, weights and rewards.

The batch normalisation is CrossQ's (Bhatt et al. 2024). Weights of length 1 and a categorical loss are from XQC
(Palenicek et al. 2025).
"""

import copy
import math
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from raywm.errors import InputError
from raywm.models.critic import CriticBatch, CriticSpec
from raywm.models.mlp import ACTIVATIONS
from raywm.models.torch_state import load_optimiser, optimiser_state

MOMENTUM = 0.01  # The weight of a batch in the running statistics, which `value` uses.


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


class NormalisedNetwork(nn.Module):
    """Batch normalisation on the input and before each activation, which makes a bias in those layers needless."""

    def __init__(self, spec: CriticSpec, atoms: int) -> None:
        super().__init__()
        widths = (spec.observations + spec.actions, *spec.hidden)
        self.input_norm = nn.BatchNorm1d(widths[0], momentum=MOMENTUM)
        self.weights = nn.ParameterList(torch.randn(outputs, inputs) for inputs, outputs in pairwise(widths))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width, momentum=MOMENTUM) for width in spec.hidden)
        self.head = nn.Linear(widths[-1], atoms)
        self._activation = ACTIVATIONS[spec.activation]
        self._inner_dtype = torch.bfloat16 if spec.precision == "bf16" else torch.float32
        self.rescale_weights()

    def forward(self, x: Tensor, wanted: slice = slice(None)) -> Tensor:
        """The logits of the `wanted` rows. The others only add to the batch's statistics."""
        x = self.input_norm(x)
        for index, (weights, norm) in enumerate(zip(self.weights, self.norms, strict=True)):
            dtype = self._inner_dtype if index else torch.float32
            x = functional.linear(x.to(dtype), weights.to(dtype)).float()
            x = self._activation(norm(x))
        return self.head(x[wanted])

    @torch.no_grad()
    def rescale_weights(self) -> None:
        """Give each unit's incoming weights length 1. If they grew, each step would turn them less and less."""
        for weights in (*self.weights, self.head.weight):
            functional.normalize(weights, dim=1, out=weights)


class CategoricalCritic:
    """Each twin gives a distribution over `atoms` returns from −`limit` to `limit`, in units of `reward_scale`."""

    def __init__(self, spec: CriticSpec, atoms: int = 101, limit: float = 5.0) -> None:
        if not isinstance(atoms, int) or not 2 <= atoms <= 10_000:
            raise InputError(f"must be a whole number from 2 to 10,000; got {atoms!r}.", "critic.kwargs.atoms")
        if not isinstance(limit, int | float) or not 0 < limit < math.inf:
            raise InputError(f"must be a number above 0; got {limit!r}.", "critic.kwargs.limit")
        self.online = nn.ModuleList(NormalisedNetwork(spec, atoms) for _ in range(2)).to(spec.device)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.support = torch.linspace(-limit, limit, atoms, device=spec.device)
        self.reward_scale = torch.ones((), device=spec.device)
        self._returns = ReturnStatistics()
        self._adam = torch.optim.Adam(self.online.parameters(), spec.lr, fused=spec.device != "meta")
        self._spec = spec
        self._limit = limit

    def observe(self, rewards: np.ndarray, ended: bool) -> None:
        for reward in rewards.tolist():
            self._returns.add(reward, self._spec.gamma)
        if ended:
            self._returns.running = 0.0
        self.reward_scale.fill_(self._returns.scale(self._limit))

    def learn(self, batch: CriticBatch, update_target: bool) -> Tensor:
        # (s, a) and (s′, a′) go through as one batch, so that both are normalised by the same statistics.
        observations = torch.cat([batch.observations, batch.next_observations])
        actions = torch.cat([batch.actions, batch.next_actions])
        inputs = torch.cat([observations, actions], 1)
        rows = len(batch.rewards)
        self.online.train()
        logits = torch.stack([network(inputs, slice(rows)) for network in self.online])
        next_logits = torch.stack([network(inputs, slice(rows, None)) for network in self.target])
        target = categorical_target(batch.rewards / self.reward_scale, batch.discounts, next_logits, self.support)
        loss = cross_entropy(logits, target).mean()

        self._adam.zero_grad()
        loss.backward()
        self._adam.step()
        for network in self.online:
            cast(NormalisedNetwork, network).rescale_weights()
        if update_target:
            for follower, source in zip(self.target.parameters(), self.online.parameters(), strict=True):
                follower.lerp_(source.detach(), self._spec.tau)
        return loss.detach()

    def value(self, observations: Tensor, actions: Tensor, first_only: bool) -> Tensor:
        inputs = torch.cat([observations, actions], 1)
        self.online.eval()
        networks = [self.online[0]] if first_only else self.online
        logits = torch.stack([network(inputs) for network in networks])
        return self.reward_scale * (logits.softmax(-1) @ self.support)

    def state(self) -> dict[str, Any]:
        return {
            "online": self.online.state_dict(),
            "target": self.target.state_dict(),
            "adam": optimiser_state(self._adam),
            "returns": asdict(self._returns),
        }

    def load(self, state: dict[str, Any]) -> None:
        self.online.load_state_dict(state["online"])
        self.target.load_state_dict(state["target"])
        load_optimiser(self._adam, state["adam"])
        self._returns = ReturnStatistics(**state["returns"])
        self.reward_scale.fill_(self._returns.scale(self._limit))
