"""MLPs of one shape over one flat buffer, with the backward pass written out.

The buffer has the layout of `policies.network.Network`, so a member goes to rollouts as it is, and Adam or a target
update is one call. Without autograd, only the gradients that are asked for are computed.
"""

import copy
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from raywm.models.kernels import ACTIVATIONS, Activation, dense, product, through

Layers = list[tuple[Tensor, Tensor]]
Tape = list[list[tuple[Tensor, Tensor]]]  # for each group and layer: its input, and what its activation saved
CPU_ROWS = 1024  # at a time, so that activations stay in the cache


def initial(widths: Sequence[int], members: int, rng: np.random.Generator) -> np.ndarray:  # [E, D]
    """Uniform within 1/√inputs, as torch.nn.Linear starts."""
    parts = [rng.uniform(-1, 1, (members, (rows + 1) * columns)) / rows**0.5 for rows, columns in pairwise(widths)]
    return np.concatenate(parts, 1, dtype=np.float32)


def unpack(widths: Sequence[int], flat: Tensor) -> Layers:
    """Views: [in, out] and [out] of one member, or [E, in, out] and [E, 1, out] of a stack."""
    sizes = [size for rows, columns in pairwise(widths) for size in (rows * columns, columns)]
    parts = flat.split(sizes, -1)
    return [
        (weights.unflatten(-1, shape), bias if flat.ndim == 1 else bias[:, None])
        for weights, bias, shape in zip(parts[::2], parts[1::2], pairwise(widths), strict=True)
    ]


class Stack:
    """E networks. A CPU runs them one by one, which suits its cache; other devices run them as batched products."""

    def __init__(
        self,
        widths: Sequence[int],
        parameters: np.ndarray,
        activation: Activation,
        device: str = "cpu",
        precision: str = "fp32",
        batched: bool | None = None,
    ) -> None:
        self.widths, self.activation = tuple(widths), activation
        self.parameters = torch.tensor(parameters, device=device)  # [E, D]
        self.gradient = torch.empty_like(self.parameters)
        self._batched = device != "cpu" if batched is None else batched
        self._gradients = self._groups(self.gradient)
        self.set_precision(precision)

    def _groups(self, flat: Tensor) -> list[Layers]:
        return [unpack(self.widths, each) for each in ([flat] if self._batched else flat)]

    def set_precision(self, precision: str) -> None:
        """In bf16, the layers between the first and the last run on a rounded copy."""
        self._layers = self._groups(self.parameters)
        self._rounded: Tensor | None = None
        if precision == "bf16" and len(self.widths) > 3:
            self._rounded = self.parameters.bfloat16()
            for layers, rounded in zip(self._layers, self._groups(self._rounded), strict=True):
                layers[1:-1] = rounded[1:-1]
        self._alone = self._layers
        if self._batched:
            self._alone = [[(w[e], b[e, 0]) for w, b in self._layers[0]] for e in range(len(self.parameters))]

    def first(self) -> "Stack":
        """The first network as a stack of one, on the same memory. It is for reading, not for training."""
        view = copy.copy(self)
        view.parameters = self.parameters[:1]
        view._layers = [[(w[:1], b[:1]) for w, b in self._layers[0]]] if self._batched else self._layers[:1]
        return view

    def changed(self) -> None:
        """Call after writing to `parameters`."""
        if self._rounded is not None:
            self._rounded.copy_(self.parameters)

    def assign(self, parameters: np.ndarray) -> None:
        self.parameters.copy_(torch.tensor(parameters))
        self.changed()

    def follow(self, source: "Stack", tau: float) -> None:
        self.parameters.lerp_(source.parameters, tau)
        self.changed()

    def numpy(self) -> np.ndarray:
        return self.parameters.cpu().numpy().copy()

    def member(self, index: int, x: Tensor) -> Tensor:  # [B, in] -> [B, out]
        """One network on any number of rows."""
        if x.is_cpu and len(x) > CPU_ROWS:
            return torch.cat([self._forward(self._alone[index], part, None) for part in x.split(CPU_ROWS)])
        return self._forward(self._alone[index], x, None)

    def __call__(self, x: Tensor, tape: Tape | None = None) -> Tensor:  # [B, in] or [E, B, in] -> [E, B, out]
        """Fills an empty `tape` with what `backward` needs."""
        x = x.expand(len(self.parameters), -1, -1)
        outputs = []
        for layers, rows in zip(self._layers, [x] if self._batched else x.unbind(), strict=True):
            if tape is not None:
                tape.append([])
            outputs.append(self._forward(layers, rows, None if tape is None else tape[-1]))
        return self._join(outputs)

    def backward(self, tape: Tape, gradient: Tensor) -> Tensor:  # [E, B, out] -> [E, D]
        """The gradient of the parameters, in a buffer that the next call overwrites."""
        parts = [gradient] if self._batched else gradient.unbind()
        for layers, saved, part, out in zip(self._layers, tape, parts, self._gradients, strict=True):
            self._backward(layers, saved, part, out)
        return self.gradient

    def input_gradient(self, tape: Tape, gradient: Tensor, start: int) -> Tensor:  # [E, B, out] -> [E, B, in - start]
        """The gradient of the input columns from `start` on, and none of the parameters."""
        parts = [gradient] if self._batched else gradient.unbind()
        return self._join(
            [
                self._backward(layers, saved, part, None).float() @ layers[0][0][..., start:, :].mT
                for layers, saved, part in zip(self._layers, tape, parts, strict=True)
            ]
        )

    def _join(self, parts: list[Tensor]) -> Tensor:
        return parts[0] if self._batched else parts[0][None] if len(parts) == 1 else torch.stack(parts)

    def _forward(self, layers: Layers, x: Tensor, saved: Layers | None) -> Tensor:
        """The tape is in the precision of the inner layers, so the whole backward pass is."""
        inner = layers[len(layers) // 2][0].dtype
        for index, (weights, bias) in enumerate(layers, 1):
            given = x if x.dtype == weights.dtype else x.to(weights.dtype)
            if index == len(layers):
                kept = y = dense(given, weights, bias)
            elif saved is not None and self.activation == "swish":
                kept = dense(given, weights, bias).to(inner)
                y = ACTIVATIONS["swish"](kept)
            else:
                kept = y = dense(given, weights, bias, self.activation).to(inner)
            if saved is not None:
                saved.append((x.to(inner), kept))
            x = y
        return x

    def _backward(self, layers: Layers, saved: Layers, gradient: Tensor, out: Layers | None) -> Tensor:
        """Gives the gradient at the first layer's sums."""
        gradient = gradient.to(saved[0][0].dtype)
        for index in reversed(range(len(layers))):
            weights, (given, kept) = layers[index][0], saved[index]
            if index < len(layers) - 1:
                gradient = through(self.activation, gradient, kept)
            if out:
                out[index][0].copy_(product(given.mT, gradient))
                out[index][1].copy_(gradient.sum(-2, keepdim=gradient.ndim == 3))
            if index:
                gradient = product(gradient, weights.to(gradient.dtype).mT)
        return gradient
