"""The elites of a dynamics ensemble, ready to predict. `ensemble.py` fits them."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from raywm.models.graphs import Graphs
from raywm.models.stack import Stack
from raywm.stored import Tree

ABSURD = 1e4  # standard deviations of the data, past which a prediction is thrown away


def bounded(raw: Tensor, bounds: Tensor) -> Tensor:
    """A log-variance held softly between `bounds[1]` and `bounds[0]`."""
    return bounds[1] + functional.softplus(bounds[0] - functional.softplus(bounds[0] - raw) - bounds[1])


class Dynamics:
    """Each network maps standardised (s, a) to the mean and log-variance of standardised (Δs, r), and maybe a logit."""

    def __init__(self, tree: Tree, device: str, precision: str) -> None:
        self.device, self.elites = device, len(tree["parameters"])
        self.networks = Stack(tree["widths"], tree["parameters"], "swish", device, precision)
        self.bounds, self.inputs, self.targets = (
            torch.tensor(tree[name], device=device) for name in ("bounds", "inputs", "targets")
        )
        self._graphs = Graphs()

    def step(self, observations: Tensor, actions: Tensor, noise: Tensor, elite: Tensor) -> tuple[Tensor, ...]:
        """`predict`, with each row naming its network."""
        groups = [(elite == index).nonzero()[:, 0] for index in range(self.elites)]
        return self.predict(observations, actions, noise, groups)

    def deal(self, observations: Tensor, actions: Tensor, noise: Tensor, order: Tensor) -> tuple[Tensor, ...]:
        """`predict`, with the rows dealt evenly to the elites in a shuffled `order`, so that shapes stay fixed."""
        return self._graphs.run(self._deal, observations, actions, noise, order)

    def _deal(self, observations: Tensor, actions: Tensor, noise: Tensor, order: Tensor) -> tuple[Tensor, ...]:
        return self.predict(observations, actions, noise, order.tensor_split(self.elites))

    def predict(
        self, observations: Tensor, actions: Tensor, noise: Tensor, groups: Sequence[Tensor]
    ) -> tuple[Tensor, ...]:
        """Next observations, rewards, learned terminal flags, and which rows are usable.

        `groups` lists the rows of each elite, so every row goes through one network.
        """
        x = (torch.cat([observations, actions], 1) - self.inputs[0]) / self.inputs[1]
        outputs, size = x.new_empty(len(x), self.networks.widths[-1]), noise.shape[1]
        for index, rows in enumerate(groups):
            if len(rows):
                padded = functional.pad(rows, (0, -len(rows) % self.networks.row_multiple))
                outputs.index_copy_(0, rows, self.networks.member(index, x.index_select(0, padded))[: len(rows)])
        # exp(bounded(raw)), with one exponential in place of two softplus calls and a third
        variance = (
            self.bounds[1].exp() + self.bounds[0].exp() * (outputs[:, size : 2 * size] - self.bounds[0]).sigmoid()
        )
        sample = torch.addcmul(outputs[:, :size], variance.sqrt(), noise)
        change = torch.addcmul(self.targets[0], sample, self.targets[1])
        usable = sample.abs().amax(1) < ABSURD  # False for NaN too
        ended = outputs[:, -1] > 0 if outputs.shape[1] > 2 * size else torch.zeros_like(usable)
        return observations + change[:, :-1], change[:, -1], ended, usable


def load(tree: Tree, device: str = "cpu", precision: str = "fp32") -> Dynamics:
    return Dynamics(tree, device, precision)
