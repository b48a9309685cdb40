"""MLPs of one shape over one flat buffer, trained without autograd.

The buffer has the layout of `policies.network.Network`, so a member goes to rollouts as it is, and Adam or a target
update is one call. Only the gradients that are asked for are computed.
"""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raywm.models import native
from raywm.models.kernels import Activation
from raywm.models.layers import Layers

Tape = list[Any]  # what each group's forward pass saved
# glibc keeps twice the largest block freed so far, up to 32 MB. With less, each update faults its memory in again.
np.empty(31 * 2**20, np.uint8)


def initial(widths: Sequence[int], members: int, rng: np.random.Generator) -> np.ndarray:  # [E, D]
    """Uniform within 1/√inputs, as torch.nn.Linear starts."""
    parts = [rng.uniform(-1, 1, (members, (rows + 1) * columns)) / rows**0.5 for rows, columns in pairwise(widths)]
    return np.concatenate(parts, 1, dtype=np.float32)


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
        size = sum((rows + 1) * columns for rows, columns in pairwise(widths))
        if parameters.shape[1:] != (size,):
            raise ValueError(f"Widths {self.widths} take {size} parameters a network, not {parameters.shape[1:]}.")
        self.parameters = torch.tensor(parameters, dtype=torch.float32, device=device).contiguous()  # [E, D]
        self.gradient = torch.empty_like(self.parameters)
        self._batched = device != "cpu" if batched is None else batched
        self.set_precision(precision)

    def set_precision(self, precision: str) -> None:
        """In bf16, the layers between the first and the last are rounded, and so is the backward pass."""
        self._half = precision == "bf16" and len(self.widths) > 3
        self._kernels = native.library() if self.parameters.is_cpu and not self._batched else None
        self._rounded = self.parameters.bfloat16() if self._half and not self._kernels else None
        self._members = [self._group(index) for index in range(len(self.parameters))]
        self._groups = [self._group(slice(None))] if self._batched else self._members

    def _group(self, which: int | slice) -> Layers | native.Native:
        given = self.widths, self.activation, self.parameters[which], self.gradient[which]
        if self._kernels:
            return native.Native(self._kernels, *given, self._half)
        return Layers(*given, None if self._rounded is None else self._rounded[which])

    @property
    def row_multiple(self) -> int:
        """oneDNN compiles a kernel for each number of rows, so a batch whose size varies is rounded up to this."""
        return 1 if self._kernels else 64

    def first(self) -> "Stack":
        """The first network as a stack of one, on the same memory. It is for reading, not for training."""
        view = copy.copy(self)
        view.parameters = self.parameters[:1]
        view._groups = [self._group(slice(1))] if self._batched else self._groups[:1]
        return view

    def changed(self) -> None:
        """Call after writing to `parameters`."""
        for group in self._groups:
            group.changed()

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
        return self._members[index].forward(x, False)[0]

    def __call__(self, x: Tensor, tape: Tape | None = None) -> Tensor:  # [B, in] or [E, B, in] -> [E, B, out]
        """Fills an empty `tape` with what `backward` needs."""
        parts = zip(self._groups, self._split(x), strict=True)
        outputs, saved = zip(*(group.forward(rows, tape is not None) for group, rows in parts), strict=True)
        if tape is not None:
            tape.extend(saved)
        return self._join(outputs)

    def backward(self, tape: Tape, gradient: Tensor) -> Tensor:  # [E, B, out] -> [E, D]
        """The gradient of the parameters, in a buffer that the next call overwrites."""
        for group, saved, part in zip(self._groups, tape, self._split(gradient), strict=True):
            group.backward(saved, part)
        return self.gradient

    def input_gradient(self, tape: Tape, gradient: Tensor, start: int) -> Tensor:  # [E, B, out] -> [E, B, in - start]
        """The gradient of the input columns from `start` on, and none of the parameters."""
        parts = zip(self._groups, tape, self._split(gradient), strict=True)
        return self._join([group.input_gradient(saved, part, start) for group, saved, part in parts])

    def _split(self, x: Tensor) -> Sequence[Tensor]:  # [B, F] for all, or [E, B, F]
        if self._batched:
            return [x.expand(len(self.parameters), -1, -1)]
        return [x] * len(self._groups) if x.ndim == 2 else x.unbind()

    def _join(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[0] if self._batched else parts[0][None] if len(parts) == 1 else torch.stack(list(parts))
