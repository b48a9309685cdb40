"""Fitting a probabilistic ensemble to transitions, as in MBPO (Janner et al. 2019)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raywm.errors import RunError
from raywm.models.dynamics import bounded
from raywm.models.graphs import Graphs
from raywm.models.kernels import Adam
from raywm.models.layers import unpack
from raywm.models.stack import Stack, Tape
from raywm.stored import Tree

BOUND_PENALTY = 0.01
GAIN = 0.01  # of the holdout error, below which a network has not improved
RARE = -4.0  # the termination logit at the start
ROUND = 100  # batches between looks at the holdout
FLOOR = 1e-4  # of an output's error, so that a constant output does not decide the geometric mean


@dataclass(frozen=True)
class Examples:
    inputs: np.ndarray  # [N, O + A]
    targets: np.ndarray  # [N, O + 1]: the change in the observation, then the reward
    terminated: np.ndarray  # [N]
    held_out: np.ndarray  # [N], bool


def standardiser(values: np.ndarray) -> np.ndarray:  # [N, F] -> [2, F]
    """Mean and std. A constant feature is left at its own scale."""
    mean, std = values.mean(0, np.float64), values.std(0, np.float64)
    return np.array([mean, np.where(std > 1e-6 * np.abs(mean) + 1e-12, std, 1)], np.float32)


def ensemble_loss(outputs: Tensor, bounds: Tensor, targets: Tensor, terminated: Tensor) -> Tensor:  # [E, B, ...]
    size = targets.shape[-1]
    log_variance = bounded(outputs[..., size : 2 * size], bounds)
    loss = ((outputs[..., :size] - targets).square() * (-log_variance).exp() + log_variance).mean((1, 2)).sum()
    if outputs.shape[-1] > 2 * size:
        loss = loss + len(outputs) * functional.binary_cross_entropy_with_logits(outputs[..., -1], terminated)
    return loss + BOUND_PENALTY * (bounds[0] - bounds[1]).sum()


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
    ) -> None:
        """An odd number of outputs ends with a termination logit."""
        parts = [
            part
            for rows, columns in pairwise(widths)
            for part in (
                rng.standard_normal((members, rows * columns)).clip(-2, 2) / (2 * rows**0.5),
                np.zeros((members, columns)),
            )
        ]
        if widths[-1] % 2:
            parts[-1][:, -1] = RARE
        self.networks = Stack(widths, np.concatenate(parts, 1, dtype=np.float32), "swish", device, precision)
        self.bounds = torch.tensor([[0.5], [-10.0]], device=device).repeat(1, widths[-1] // 2)
        self._adams = Adam(self.networks.parameters, rate), Adam(self.bounds, rate)
        self._decay, self._graphs = torch.zeros_like(self.networks.parameters[0]), Graphs()
        layers = unpack(widths, self._decay)
        for index, (weights, _) in enumerate(layers, 1):  # a quarter, a half, then three quarters; all for the last
            weights.fill_(weight_decay * (1 if index == len(layers) else min(index, 3) / 4))

    def update(self, inputs: Tensor, targets: Tensor, terminated: Tensor) -> None:  # [E, B, ...], standardised
        tape: Tape = []
        outputs, bounds = self.networks(inputs, tape).requires_grad_(), self.bounds.detach().requires_grad_()
        gradients = torch.autograd.grad(ensemble_loss(outputs, bounds, targets, terminated), (outputs, bounds))
        self._adams[0].step(self.networks.backward(tape, gradients[0]).addcmul_(self.networks.parameters, self._decay))
        self._adams[1].step(gradients[1])
        self.networks.changed()

    def fit(
        self, examples: Examples, elites: int, batches: int, batch_size: int, patience: int, rng: np.random.Generator
    ) -> tuple[Tree, Tree]:
        """At most `batches` updates, from the present weights. Gives the elites for `dynamics.load`, and metrics."""
        networks, train = self.networks, np.flatnonzero(~examples.held_out)
        members, device = len(networks.parameters), networks.parameters.device
        scales = {"inputs": standardiser(examples.inputs[train]), "targets": standardiser(examples.targets[train])}
        columns = [(getattr(examples, name) - scale[0]) / scale[1] for name, scale in scales.items()]
        data = [torch.tensor(each, dtype=torch.float32, device=device) for each in (*columns, examples.terminated)]
        holdout = [each[torch.tensor(np.flatnonzero(examples.held_out), device=device)] for each in data]
        bootstrap = rng.choice(train, (members, len(train)))
        best, kept, done, stale = np.full(members, np.inf), networks.parameters.clone(), 0, 0
        while done < batches and stale < patience:
            count = min(ROUND, batches - done)
            picks = np.take_along_axis(bootstrap, rng.integers(len(train), size=(members, count * batch_size)), 1)
            for batch in zip(
                *(each[torch.tensor(picks, device=device)].split(batch_size, 1) for each in data), strict=True
            ):
                self._graphs.run(self.update, *batch)
            errors = self._errors(*holdout[:2])
            improved = errors < (1 - GAIN) * best
            for index in np.flatnonzero(improved):
                best[index], kept[index] = errors[index], networks.parameters[index]
            done, stale = done + count, 0 if improved.any() else stale + 1
        networks.parameters.copy_(kept)
        networks.changed()
        chosen = np.argsort(best, kind="stable")[:elites]
        if not np.isfinite(best[chosen]).all():
            raise RunError("The dynamics model's loss is not finite. Lower dynamics.lr, or rescale the observations.")
        tree = {"kind": "dynamics", "widths": list(networks.widths), "parameters": networks.numpy()[chosen]}
        metrics = {"model_holdout_mse": float(best[chosen].mean()), "model_batches": done}
        if networks.widths[-1] % 2:
            said = torch.stack([networks.member(index, holdout[0])[:, -1] > 0 for index in chosen])
            real = (holdout[2] > 0).expand_as(said)
            metrics["termination_error"] = float((said != real).sum() / (said | real).sum().clamp(min=1))
        return tree | scales | {"bounds": self.bounds.cpu().numpy().copy()}, metrics

    def _errors(self, inputs: Tensor, targets: Tensor) -> np.ndarray:  # [E]
        """The geometric mean over outputs of their MSE. One hard output would swamp a plain mean, and end the fit."""
        means = [self.networks.member(index, inputs) for index in range(len(self.networks.parameters))]
        errors = (torch.stack(means)[..., : targets.shape[1]] - targets).square().mean(1)
        return (errors + FLOOR).log().mean(1).exp().cpu().numpy()

    def state(self) -> Tree:
        bounds = self.bounds.cpu().numpy().copy()
        return {"networks": self.networks.numpy(), "bounds": bounds, "adams": [each.state() for each in self._adams]}

    def load(self, state: Tree, precision: str) -> None:
        self._graphs = Graphs()
        self.networks.set_precision(precision)
        self.networks.assign(state["networks"])
        self.bounds.copy_(torch.tensor(state["bounds"]))
        for adam, saved in zip(self._adams, state["adams"], strict=True):
            adam.load(saved)
