"""`critic.kind: mlp`: two Q-networks and their targets, as in TD3 and SAC."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from raywm.models.critic import CriticBatch, CriticSpec
from raywm.models.graphs import Graphs
from raywm.models.layout import initial
from raywm.models.mlp import MLP
from raywm.models.optimiser import adam, minimise, set_lr
from raywm.models.torch_state import load_optimiser, optimiser_state
from raywm.stored import Tree


def td_target(rewards: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:  # [B], [B], [2, B] -> [B]
    """Clipped double Q-learning: y = r + γ min Q′ (Fujimoto et al. 2018, equation 10)."""
    return torch.addcmul(rewards, discounts, next_values.amin(0))


def td_loss(values: Tensor, targets: Tensor) -> Tensor:  # [2, B], [B]
    """The sum over the twins of their mean squared errors (Fujimoto et al. 2018, algorithm 1)."""
    return (values - targets).square().sum() / len(targets)


def _widths(spec: CriticSpec) -> tuple[int, ...]:
    return spec.observations + spec.actions, *spec.hidden, 1


def value_of_networks(spec: CriticSpec, parameters: Tensor) -> Callable[[Tensor, Tensor], Tensor]:  # [P, D]
    """Q by P fixed networks at once, each on its own observations and actions [P, B, ·]."""
    networks = MLP(_widths(spec), np.zeros(parameters.shape), spec.activation, spec.device, spec.precision).frozen()
    networks.parameters.copy_(parameters)
    return lambda observations, actions: networks(torch.cat([observations, actions], -1))


class TwinCritic:
    def __init__(self, spec: CriticSpec) -> None:
        widths = _widths(spec)
        start = initial(widths, 2, spec.rng)
        self.online = MLP(widths, start, spec.activation, spec.device, spec.precision)
        self.target = MLP(widths, start, spec.activation, spec.device, spec.precision).frozen()
        self._both = self.online.frozen()
        self._first = self.online.frozen(0)
        self._adam = adam(self.online.parameters, lr=spec.lr)
        self._tau = spec.tau
        self._graphs = Graphs()

    def set_lr(self, lr: float) -> None:
        set_lr(self._adam, lr)

    def learn(self, batch: CriticBatch, update_target: bool) -> Tensor:
        loss = self._graphs.run(self._gradient_step, *batch)
        if update_target:
            self.target.move_toward(self.online, self._tau)
        return loss

    def _gradient_step(self, *tensors: Tensor) -> Tensor:
        batch = CriticBatch(*tensors)
        next_values = self.target(torch.cat([batch.next_observations, batch.next_actions], 1)).squeeze(-1)
        values = self.online(torch.cat([batch.observations, batch.actions], 1)).squeeze(-1)
        loss = td_loss(values, td_target(batch.rewards, batch.discounts, next_values))
        minimise(self._adam, loss)
        return loss.detach() / len(values)

    def value(self, observations: Tensor, actions: Tensor, first_only: bool) -> Tensor:
        networks = self._first if first_only else self._both
        return networks(torch.cat([observations, actions], 1)).view(-1, observations.shape[0])

    def first_parameters(self) -> Tensor:
        """A copy, on their device."""
        return self._first.parameters.clone()

    def state(self) -> Tree:
        return {"online": self.online.numpy(), "target": self.target.numpy(), "adam": optimiser_state(self._adam)}

    def load(self, state: Tree) -> None:
        self.online.assign(state["online"])
        self.target.assign(state["target"])
        load_optimiser(self._adam, state["adam"])
