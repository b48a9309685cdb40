"""The elites of a dynamics ensemble, ready to predict. `ensemble.py` fits them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from raywm.models.graphs import Graphs
from raywm.models.mlp import MLP
from raywm.models.precision import usable_precision
from raywm.models.torch_state import keep_freed_memory
from raywm.stored import Tree

ABSURD = 1e4  # A prediction that is this many standard deviations of the data away is thrown away.


class Prediction(NamedTuple):
    next_observations: Tensor  # [B, O]
    rewards: Tensor  # [B]
    terminated: Tensor  # [B]: by the learned head, and False without one.
    usable: Tensor  # [B]


def bounded(raw: Tensor, bounds: Tensor) -> Tensor:
    """A log-variance held softly between two learned bounds (Chua et al. 2018, appendix A.1)."""
    highest, lowest = bounds
    capped = highest - functional.softplus(highest - raw)
    return lowest + functional.softplus(capped - lowest)


class Dynamics:
    """Each network maps standardised (s, a) to the mean and log-variance of standardised (Δs, r), and maybe a logit."""

    def __init__(self, tree: Tree, device: str, precision: str) -> None:
        self.device = device
        self.networks = MLP(tree["widths"], tree["parameters"], "swish", device, precision)
        self.elites = [self.networks.frozen(index) for index in range(len(tree["parameters"]))]
        self.bounds = torch.tensor(tree["bounds"], device=device)
        self.input_mean, self.input_std = torch.tensor(tree["inputs"], device=device)
        self.target_mean, self.target_std = torch.tensor(tree["targets"], device=device)
        self._graphs = Graphs()

    def step(self, observations: Tensor, actions: Tensor, noise: Tensor, elite: Tensor) -> Prediction:
        """Predict, with each row naming its network."""
        groups = [(elite == index).nonzero()[:, 0] for index in range(len(self.elites))]
        return self._predict(observations, actions, noise, groups)

    def step_evenly(self, observations: Tensor, actions: Tensor, noise: Tensor, order: Tensor) -> Prediction:
        """Predict, with the rows dealt evenly to the elites in a shuffled `order`, so that shapes stay fixed."""
        return Prediction(*self._graphs.run(self._step_evenly, observations, actions, noise, order))

    def _step_evenly(self, observations: Tensor, actions: Tensor, noise: Tensor, order: Tensor) -> Prediction:
        return self._predict(observations, actions, noise, order.tensor_split(len(self.elites)))

    def _predict(self, observations: Tensor, actions: Tensor, noise: Tensor, groups: Sequence[Tensor]) -> Prediction:
        """`groups` lists the rows of each elite, so every row goes through one network."""
        inputs = (torch.cat([observations, actions], 1) - self.input_mean) / self.input_std
        outputs = inputs.new_empty(len(inputs), self.networks.widths[-1])
        for network, rows in zip(self.elites, groups, strict=True):
            if len(rows):
                padded = functional.pad(rows, (0, -len(rows) % network.row_multiple))
                outputs.index_copy_(0, rows, network(inputs.index_select(0, padded))[: len(rows)])
        size = noise.shape[1]
        highest, lowest = self.bounds
        # This equals exp(bounded(raw)), with one exponential for each row in place of three.
        variance = lowest.exp() + highest.exp() * (outputs[:, size : 2 * size] - highest).sigmoid()
        sample = torch.addcmul(outputs[:, :size], variance.sqrt(), noise)
        change = torch.addcmul(self.target_mean, sample, self.target_std)
        usable = sample.abs().amax(1) < ABSURD  # NaN fails this too.
        has_head = outputs.shape[1] > 2 * size
        terminated = outputs[:, -1] > 0 if has_head else torch.zeros_like(usable)
        return Prediction(observations + change[:, :-1], change[:, -1], terminated, usable)


def load(tree: Tree, device: str = "cpu", precision: str = "fp32") -> Dynamics:
    """On a worker or a model server, whose processor may lack the learner's bf16."""
    keep_freed_memory()
    return Dynamics(tree, device, usable_precision(precision, device))
