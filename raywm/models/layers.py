"""An MLP's passes in torch, for one network or a batch of them, with the backward pass written out."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from raywm.models.kernels import ACTIVATIONS, Activation, dense, product, through

Pairs = list[tuple[Tensor, Tensor]]
CPU_ROWS = 1024  # at a time, so that activations stay in the cache


def unpack(widths: Sequence[int], flat: Tensor) -> Pairs:
    """Views: [in, out] and [out] of one member, or [E, in, out] and [E, 1, out] of a stack."""
    sizes = [size for rows, columns in pairwise(widths) for size in (rows * columns, columns)]
    parts = flat.split(sizes, -1)
    return [
        (weights.unflatten(-1, shape), bias if flat.ndim == 1 else bias[:, None])
        for weights, bias, shape in zip(parts[::2], parts[1::2], pairwise(widths), strict=True)
    ]


class Layers:
    def __init__(
        self,
        widths: Sequence[int],
        activation: Activation,
        parameters: Tensor,
        gradient: Tensor,
        rounded: Tensor | None,
    ) -> None:
        """The layers between the first and the last run on `rounded`, a bf16 copy of the parameters, if it is given."""
        self._activation, self._parameters, self._rounded = activation, parameters, rounded
        self._layers, self._gradients = unpack(widths, parameters), unpack(widths, gradient)
        if rounded is not None:
            self._layers[1:-1] = unpack(widths, rounded)[1:-1]

    def changed(self) -> None:
        if self._rounded is not None:
            self._rounded.copy_(self._parameters)

    def forward(self, x: Tensor, keep: bool) -> tuple[Tensor, Pairs]:
        """With `keep`, each layer's input and what its activation needs are saved, in the inner layers' precision."""
        if not keep and x.is_cpu and x.shape[-2] > CPU_ROWS:
            return torch.cat([self.forward(part, False)[0] for part in x.split(CPU_ROWS, -2)], -2), []
        inner, saved = torch.float32 if self._rounded is None else torch.bfloat16, []
        for index, (weights, bias) in enumerate(self._layers, 1):
            given = x if x.dtype == weights.dtype else x.to(weights.dtype)
            if index == len(self._layers):
                kept = y = dense(given, weights, bias)
            elif keep and self._activation == "swish":
                kept = dense(given, weights, bias).to(inner)
                y = ACTIVATIONS["swish"](kept)
            else:
                kept = y = dense(given, weights, bias, self._activation).to(inner)
            if keep:
                saved.append((x.to(inner), kept))
            x = y
        return x, saved

    def backward(self, saved: Pairs, gradient: Tensor) -> None:
        self._backward(saved, gradient, self._gradients)

    def input_gradient(self, saved: Pairs, gradient: Tensor, start: int) -> Tensor:
        return self._backward(saved, gradient, None).float() @ self._layers[0][0][..., start:, :].mT

    def _backward(self, saved: Pairs, gradient: Tensor, out: Pairs | None) -> Tensor:
        """Gives the gradient at the first layer's sums."""
        gradient = gradient.to(saved[0][0].dtype)
        for index in reversed(range(len(self._layers))):
            weights, (given, kept) = self._layers[index][0], saved[index]
            if index < len(self._layers) - 1:
                gradient = through(self._activation, gradient, kept)
            if out:
                out[index][0].copy_(product(given.mT, gradient))
                out[index][1].copy_(gradient.sum(-2, keepdim=gradient.ndim == 3))
            if index:
                gradient = product(gradient, weights.to(gradient.dtype).mT)
        return gradient
