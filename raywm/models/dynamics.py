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


class Forecast(NamedTuple):
    """What each of E networks expects of standardised (Δs, r)."""

    means: Tensor  # [E, B, O + 1]
    variances: Tensor  # [E, B, O + 1]
    endings: Tensor  # [E, B]: the chance by the learned head, and 0 without one.

    def draw(self, networks: Tensor, noise: Tensor) -> Tensor:  # [B], [B, O + 1] -> [B, O + 1]
        index = networks[None, :, None].expand(1, *noise.shape)
        return torch.addcmul(self.means.gather(0, index)[0], self.variances.gather(0, index)[0].sqrt(), noise)

    def disagreement(self) -> Tensor:  # [B]
        """The root mean square of the means' distances from their own mean."""
        return ((self.means - self.means.mean(0)).square().mean((0, 2)) + 1e-12).sqrt()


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
        self._all = self.networks.frozen()
        self.bounds = torch.tensor(tree["bounds"], device=device)
        self.input_mean, self.input_std = torch.tensor(tree["inputs"], device=device)
        self.target_mean, self.target_std = torch.tensor(tree["targets"], device=device)
        self._graphs = Graphs()

    def forecast(self, observations: Tensor, actions: Tensor) -> Forecast:
        """Every row goes through every network, and gradients reach the observations and the actions."""
        return self._read(self._all(self._inputs(observations, actions)))

    def forecast_dealt(self, observations: Tensor, actions: Tensor, order: Tensor) -> Forecast:
        """As one network's forecast. The rows are dealt to the elites in a shuffled `order`, so each meets only one."""
        rows = len(order)
        hands = functional.pad(order, (0, -rows % len(self.elites))).view(len(self.elites), -1)
        outputs = self._all(self._inputs(observations, actions)[hands])
        return self._read(outputs.flatten(0, 1).index_select(0, order.argsort())[None])

    def _read(self, outputs: Tensor) -> Forecast:
        size = len(self.target_mean)
        has_head = outputs.shape[-1] > 2 * size
        endings = outputs[..., -1].sigmoid() if has_head else torch.zeros_like(outputs[..., -1])
        return Forecast(outputs[..., :size], self._variances(outputs), endings)

    def expect(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The elites' mean next observation and reward, and the standard deviation of their next observations."""
        means = self.forecast(observations, actions).means
        spread = (means - means.mean(0)).square().mean(0).sqrt() * self.target_std
        return *self.outcome(observations, means.mean(0)), spread[:, :-1]

    def outcome(self, observations: Tensor, standardised: Tensor) -> tuple[Tensor, Tensor]:
        """The next observations and the rewards that a standardised (Δs, r) stands for."""
        change = torch.addcmul(self.target_mean, standardised, self.target_std)
        return observations + change[..., :-1], change[..., -1]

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
        inputs = self._inputs(observations, actions)
        outputs = inputs.new_empty(len(inputs), self.networks.widths[-1])
        for network, rows in zip(self.elites, groups, strict=True):
            if len(rows):
                padded = functional.pad(rows, (0, -len(rows) % network.row_multiple))
                outputs.index_copy_(0, rows, network(inputs.index_select(0, padded))[: len(rows)])
        size = noise.shape[1]
        sample = torch.addcmul(outputs[:, :size], self._variances(outputs).sqrt(), noise)
        usable = sample.abs().amax(1) < ABSURD  # NaN fails this too.
        has_head = outputs.shape[1] > 2 * size
        terminated = outputs[:, -1] > 0 if has_head else torch.zeros_like(usable)
        return Prediction(*self.outcome(observations, sample), terminated, usable)

    def _inputs(self, observations: Tensor, actions: Tensor) -> Tensor:
        return (torch.cat([observations, actions], 1) - self.input_mean) / self.input_std

    def _variances(self, outputs: Tensor) -> Tensor:
        """This equals exp(bounded(raw)), with one exponential for each row in place of three."""
        highest, lowest = self.bounds
        size = len(highest)
        return lowest.exp() + highest.exp() * (outputs[..., size : 2 * size] - highest).sigmoid()


def load(tree: Tree, device: str = "cpu", precision: str = "fp32") -> Dynamics:
    """On a worker or a model server, whose processor may lack the learner's bf16."""
    keep_freed_memory()
    return Dynamics(tree, device, usable_precision(precision, device))
