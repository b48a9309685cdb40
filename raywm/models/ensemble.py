"""Fitting a probabilistic ensemble to transitions, as in MBPO (Janner et al. 2019)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raywm.devices import upload
from raywm.errors import RunError
from raywm.models.dynamics import bounded
from raywm.models.graphs import Graphs
from raywm.models.layout import unpack
from raywm.models.mlp import MLP
from raywm.models.optimiser import adam, minimise
from raywm.models.torch_state import load_optimiser, optimiser_state
from raywm.stored import Tree

BOUND_PENALTY = 0.01
LEAST_GAIN = 0.01  # A network has improved if its holdout error fell by this share.
RARE_LOGIT = -4.0  # The termination head starts out saying that endings are rare.
ROUND = 100  # Batches between looks at the holdout.
ERROR_FLOOR = 1e-4  # Added to each output's error, so that a constant output does not decide the geometric mean.


@dataclass(frozen=True)
class Examples:
    inputs: np.ndarray  # [N, O + A]
    targets: np.ndarray  # [N, O + 1]: the change in the observation, then the reward.
    terminated: np.ndarray  # [N]
    held_out: np.ndarray  # [N], bool
    weights: np.ndarray | None = None  # [N]: how often each is drawn, if not evenly.


class _Standardised(NamedTuple):
    inputs: Tensor
    targets: Tensor
    terminated: Tensor

    def at(self, rows: np.ndarray) -> "_Standardised":
        index = upload(rows, self.inputs.device)
        return _Standardised(self.inputs[index], self.targets[index], self.terminated[index])


def mean_and_std(values: np.ndarray) -> np.ndarray:  # [N, F] -> [2, F]
    """A constant feature is left at its own scale."""
    mean = values.mean(0, np.float64)
    std = values.std(0, np.float64)
    varies = std > 1e-6 * np.abs(mean) + 1e-12
    return np.array([mean, np.where(varies, std, 1)], np.float32)


def gaussian_loss(means: Tensor, log_variances: Tensor, targets: Tensor) -> Tensor:
    """Twice the negative log-likelihood, less a constant (Chua et al. 2018, equation 1)."""
    return (means - targets).square() * (-log_variances).exp() + log_variances


def ensemble_loss(outputs: Tensor, bounds: Tensor, targets: Tensor, terminated: Tensor, beta: float) -> Tensor:
    """The sum of the networks' losses over [E, B, ...], and a penalty that draws the log-variance's bounds together.

    Each term is weighted by its variance to the power `beta` (Seitzer et al. 2022). At 0, a network explains a hard
    step away as noise, and then hardly learns it.
    """
    size = targets.shape[-1]
    log_variances = bounded(outputs[..., size : 2 * size], bounds)
    weights = (beta * log_variances.detach()).exp()
    weights = weights / weights.mean(1, keepdim=True)
    loss = (weights * gaussian_loss(outputs[..., :size], log_variances, targets)).mean((1, 2)).sum()
    if outputs.shape[-1] > 2 * size:
        loss = loss + len(outputs) * functional.binary_cross_entropy_with_logits(outputs[..., -1], terminated)
    return loss + BOUND_PENALTY * (bounds[0] - bounds[1]).sum()


def _initial(widths: Sequence[int], members: int, rng: np.random.Generator) -> np.ndarray:  # [E, D]
    parts = []
    for rows, columns in pairwise(widths):
        parts.append(rng.standard_normal((members, rows * columns)).clip(-2, 2) / (2 * rows**0.5))
        parts.append(np.zeros((members, columns)))
    if widths[-1] % 2:
        parts[-1][:, -1] = RARE_LOGIT
    return np.concatenate(parts, 1, dtype=np.float32)


class Ensemble:
    def __init__(
        self,
        widths: Sequence[int],
        members: int,
        rate: float,
        weight_decay: float,
        rng: np.random.Generator,
        device: str,
        precision: str,
        beta: float = 0.0,
    ) -> None:
        """An odd number of outputs ends with a termination logit."""
        self.networks = MLP(widths, _initial(widths, members, rng), "swish", device, precision)
        self.bounds = torch.tensor([[0.5], [-10.0]], device=device).repeat(1, widths[-1] // 2).requires_grad_()
        self._device = device
        self._beta = beta
        self._averaged = MLP(widths, self.networks.numpy(), "swish", device, precision)
        self._members = [self._averaged.frozen(index) for index in range(members)]
        self.adam = adam(self.networks.parameters, self.bounds, lr=rate)
        self._graphs = Graphs()
        decay = torch.zeros_like(self._members[0].parameters)
        layers = unpack(widths, decay)
        # The layers get a quarter of the decay, a half, then three quarters each. The last gets all of it.
        for number, (weights, _) in enumerate(layers, 1):
            weights.fill_(weight_decay * (1 if number == len(layers) else min(number, 3) / 4))
        parameters = self.networks.parameters.detach()
        # The decay joins the gradient, as Adam's own would, which cannot differ within a tensor.
        self.networks.parameters.register_hook(lambda gradient: gradient.addcmul(parameters, decay))

    def update(self, inputs: Tensor, targets: Tensor, terminated: Tensor) -> None:  # [E, B, ...], standardised
        minimise(self.adam, ensemble_loss(self.networks(inputs), self.bounds, targets, terminated, self._beta))

    def fit(
        self, examples: Examples, elites: int, batches: int, batch_size: int, patience: int, rng: np.random.Generator
    ) -> tuple[Tree, Tree]:
        """At most `batches` updates, from the present weights. Gives the elites for `dynamics.load`, and metrics."""
        training = np.flatnonzero(~examples.held_out)
        input_scale = mean_and_std(examples.inputs[training])
        target_scale = mean_and_std(examples.targets[training])
        data = _Standardised(
            self._tensor((examples.inputs - input_scale[0]) / input_scale[1]),
            self._tensor((examples.targets - target_scale[0]) / target_scale[1]),
            self._tensor(examples.terminated),
        )
        holdout = data.at(np.flatnonzero(examples.held_out))
        chances = None if examples.weights is None else examples.weights[training] / examples.weights[training].sum()
        bootstrap = rng.choice(training, (len(self._members), len(training)), p=chances)

        best_errors = np.full(len(self._members), np.inf)
        best_parameters = self.networks.numpy()
        done = 0
        stale_rounds = 0
        while done < batches and stale_rounds < patience:
            count = min(ROUND, batches - done)
            picks = rng.integers(len(training), size=(len(self._members), count * batch_size))
            drawn = data.at(np.take_along_axis(bootstrap, picks, 1))
            self._average_over(drawn, batch_size)
            errors = self._errors(holdout)
            improved = errors < (1 - LEAST_GAIN) * best_errors
            best_errors[improved] = errors[improved]
            best_parameters[improved] = self._averaged.numpy()[improved]
            done += count
            stale_rounds = 0 if improved.any() else stale_rounds + 1
        self._averaged.assign(best_parameters)

        chosen = np.argsort(best_errors, kind="stable")[:elites]
        if not np.isfinite(best_errors[chosen]).all():
            raise RunError("The dynamics model's loss is not finite. Lower dynamics.lr, or rescale the observations.")
        model = {
            "kind": "dynamics",
            "widths": list(self.networks.widths),
            "parameters": best_parameters[chosen],
            "inputs": input_scale,
            "targets": target_scale,
            "bounds": self._bounds_array(),
        }
        metrics = {"model_holdout_mse": float(best_errors[chosen].mean()), "model_batches": done}
        if self.networks.widths[-1] % 2:
            metrics["termination_error"] = self._termination_error(chosen, holdout)
        return model, metrics

    def _average_over(self, drawn: _Standardised, batch_size: int) -> None:
        """Update on each batch. The mean of the weights on the way predicts better than the last of them."""
        for number, batch in enumerate(zip(*(column.split(batch_size, 1) for column in drawn), strict=True), 1):
            self._graphs.run(self.update, *batch)
            self._averaged.move_toward(self.networks, 1 / number)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self._device)

    def _bounds_array(self) -> np.ndarray:
        return self.bounds.detach().cpu().numpy().copy()

    def _errors(self, holdout: _Standardised) -> np.ndarray:  # [E]
        """The geometric mean over outputs of their MSE. One hard output would swamp a plain mean, and end the fit."""
        means = self._averaged.frozen()(holdout.inputs)[..., : holdout.targets.shape[1]]
        errors = (means - holdout.targets).square().mean(1)
        return (errors + ERROR_FLOOR).log().mean(1).exp().cpu().numpy()

    def _termination_error(self, elites: np.ndarray, holdout: _Standardised) -> float:
        """The share of the real or predicted endings on which the two disagree."""
        predicted = torch.stack([self._members[index](holdout.inputs)[:, -1] > 0 for index in elites])
        real = (holdout.terminated > 0).expand_as(predicted)
        return float((predicted != real).sum() / (predicted | real).sum().clamp(min=1))

    def state(self) -> Tree:
        return {"networks": self.networks.numpy(), "bounds": self._bounds_array(), "adam": optimiser_state(self.adam)}

    def load(self, state: Tree) -> None:
        self.networks.assign(state["networks"])
        self.bounds.detach().copy_(torch.tensor(state["bounds"]))
        load_optimiser(self.adam, state["adam"])
