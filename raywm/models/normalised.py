"""A stack of MLPs with batch normalisation before each activation, and weights of length 1.

A network's flat parameters are an MLP's, in which a hidden layer's bias is its shift, and then each hidden unit's gain.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raywm.models.layout import Activation
from raywm.models.mlp import ACTIVATIONS

MOMENTUM = 0.01  # The weight of a batch in the running statistics.


def initial_normalised(widths: Sequence[int], members: int, rng: np.random.Generator) -> np.ndarray:  # [E, D]
    """Weights in random directions, with no shift and a gain of 1."""
    parts = []
    for inputs, outputs in pairwise(widths):
        weights = rng.standard_normal((members, inputs, outputs))
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
        parts += [weights.reshape(members, -1), np.zeros((members, outputs))]
    return np.concatenate([*parts, np.ones((members, sum(widths[1:-1])))], 1, dtype=np.float32)


class Layers(NamedTuple):
    """Views of one network's parameters."""

    weights: list[Tensor]
    biases: list[Tensor]
    gains: list[Tensor]  # The last layer has none.


def split(widths: Sequence[int], parameters: Tensor) -> list[Layers]:
    """All views come from one cut, so that autograd joins their gradients in one copy."""
    shapes = list(pairwise(widths))
    sizes = [size for rows, columns in shapes for size in (rows * columns, columns)] + list(widths[1:-1])
    parts = parameters.view(-1).split(sizes * len(parameters))
    networks = []
    for first in range(0, len(parts), len(sizes)):
        own = list(parts[first : first + len(sizes)])
        affine, gains = own[: 2 * len(shapes)], own[2 * len(shapes) :]
        weights = [flat.view(shape) for flat, shape in zip(affine[::2], shapes, strict=True)]
        networks.append(Layers(weights, affine[1::2], gains))
    return networks


class NormalisedMLP:
    """E networks from [B, in] to [E, B, out]. In bf16, the parameters and the first and last layers stay fp32."""

    def __init__(
        self, widths: Sequence[int], parameters: np.ndarray, activation: Activation, device: str, precision: str
    ) -> None:
        self.widths = tuple(widths)
        self.parameters = torch.tensor(parameters, dtype=torch.float32, device=device)
        # Each unit's running mean and variance: [E, 2, units].
        self.statistics = torch.tensor([[0.0], [1.0]], device=device).repeat(len(parameters), 1, sum(widths[1:-1]))
        self._running = [[tuple(layer) for layer in each.split(list(widths[1:-1]), 1)] for each in self.statistics]
        self._constant_layers = split(widths, self.parameters.detach())
        self._activate = ACTIVATIONS[activation]
        self._bf16 = precision == "bf16"

    def on_batch(self, x: Tensor, wanted: slice) -> Tensor:
        """The outputs of the wanted rows, normalised over all the rows. The running statistics move toward these."""
        networks = split(self.widths, self.parameters) if self.parameters.requires_grad else self._constant_layers
        return torch.stack([self._forward(member, each, x, wanted, True) for member, each in enumerate(networks)])

    def __call__(self, x: Tensor, members: int) -> Tensor:
        """The outputs of the first networks under the running statistics. Gradients reach only x."""
        networks = self._constant_layers[:members]
        return torch.stack([self._forward(member, each, x, slice(None), False) for member, each in enumerate(networks)])

    def _forward(self, member: int, layers: Layers, x: Tensor, wanted: slice, training: bool) -> Tensor:
        for index, (means, variances) in enumerate(self._running[member]):
            weights, shifts, gains = layers.weights[index], layers.biases[index], layers.gains[index]
            if self._bf16 and index:
                x, weights = x.bfloat16(), weights.bfloat16()
            x = self._activate(functional.batch_norm(x @ weights, means, variances, gains, shifts, training, MOMENTUM))
        return torch.addmm(layers.biases[-1], x[wanted].float(), layers.weights[-1])

    def rescale_weights(self) -> None:
        """Give each unit's incoming weights length 1. If they grew, each step would turn them less and less."""
        for layers in self._constant_layers:
            for weights in layers.weights:
                weights.mul_((weights * weights).sum(0).rsqrt_())
