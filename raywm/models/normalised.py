"""A stack of MLPs with batch normalisation before each activation, and weights of length 1.

A network's flat parameters are an MLP's, in which a hidden layer's bias is its shift, and then each hidden unit's gain.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raywm.models.fast import native
from raywm.models.fast.native_normalised import NativeNormalised
from raywm.models.layout import Activation, count_parameters, unpack
from raywm.models.mlp import ACTIVATIONS, MLP

EPSILON = 1e-5  # Added to a variance, here and in fast/normalised.c.


def initial_normalised(widths: Sequence[int], members: int, rng: np.random.Generator) -> np.ndarray:  # [E, D]
    """Weights in random directions, with no shift and a gain of 1."""
    parts = []
    for inputs, outputs in pairwise(widths):
        weights = rng.standard_normal((members, inputs, outputs))
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
        parts += [weights.reshape(members, -1), np.zeros((members, outputs))]
    return np.concatenate([*parts, np.ones((members, sum(widths[1:-1])))], 1, dtype=np.float32)


def split(widths: Sequence[int], parameters: Tensor) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
    """Views of each layer's weights [E, in, out] and bias [E, 1, out], and of the gains [E, 1, units]."""
    layers, gains = parameters.split([count_parameters(*widths), sum(widths[1:-1])], 1)
    return unpack(widths, layers), gains[:, None]


def forward(
    widths: Sequence[int], activation: Activation, parameters: Tensor, x: Tensor, wanted: range, bf16: bool = False
) -> tuple[Tensor, Tensor]:
    """The plain form, which the kernels are tested against. In bf16, the first and last layers stay fp32."""
    (*hidden, (head, head_bias)), gains = split(widths, parameters)
    members = len(parameters)
    statistics = []
    x = x.expand(members, -1, -1)
    for index, ((weights, shift), gain) in enumerate(zip(hidden, gains.split(list(widths[1:-1]), 2), strict=True)):
        dtype = torch.bfloat16 if bf16 and index else torch.float32
        sums = torch.bmm(x.to(dtype), weights.to(dtype)).float()
        mean = sums.mean(1, keepdim=True)
        centred = sums - mean
        variance = centred.square().mean(1, keepdim=True)
        x = ACTIVATIONS[activation](torch.addcmul(shift, centred, gain * (variance + EPSILON).rsqrt()))
        statistics.append(torch.cat([mean, variance], 1).detach())
    return torch.baddbmm(head_bias, x[:, wanted.start : wanted.stop], head), torch.cat(statistics, 2)


class NormalisedMLP:
    def __init__(
        self, widths: Sequence[int], parameters: np.ndarray, activation: Activation, device: str, precision: str
    ) -> None:
        self.widths = tuple(widths)
        self.activation = activation
        self._bf16 = precision == "bf16" and len(widths) > 3
        self.parameters = torch.tensor(parameters, dtype=torch.float32, device=device)
        values = self.parameters.detach()
        self._layers, self._gains = split(widths, values)
        library = native.library_for(values, self._bf16)
        self._kernels = NativeNormalised(library, self.widths, activation, values, self._bf16) if library else None

    def __call__(self, x: Tensor, wanted: range) -> tuple[Tensor, Tensor]:
        """The outputs [E, wanted, out], and the units' means and variances [E, 2, units] over all the rows of x.

        Gradients reach the parameters, and need not reach x.
        """
        if self._kernels:
            return self._kernels.run(self.parameters, x, wanted)
        return forward(self.widths, self.activation, self.parameters, x, wanted, self._bf16)

    def rescale_weights(self) -> None:
        """Give each unit's incoming weights length 1. If they grew, each step would turn them less and less."""
        if self._kernels:
            self._kernels.unit_weights()
            return
        for weights, _ in self._layers:
            functional.normalize(weights, dim=1, out=weights)

    def fold(self, statistics: Tensor, into: MLP) -> None:
        """With fixed statistics the normalisation is affine, so a plain MLP can compute the same function."""
        means, variances = statistics.split(1, 1)
        scales = self._gains * (variances + EPSILON).rsqrt()
        hidden = list(self.widths[1:-1])
        *plain, plain_head = unpack(self.widths, into.parameters.detach())
        columns = (self._layers[:-1], plain, scales.split(hidden, 2), means.split(hidden, 2))
        for (weights, shift), (plain_weights, plain_bias), scale, mean in zip(*columns, strict=True):
            plain_weights.copy_(weights * scale)
            plain_bias.copy_(torch.addcmul(shift, mean, scale, value=-1))
        for target, source in zip(plain_head, self._layers[-1], strict=True):
            target.copy_(source)
