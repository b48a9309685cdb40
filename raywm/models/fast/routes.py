"""Choosing an MLP's kernels, and showing them to autograd as one operation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from raywm.models.fast import native
from raywm.models.layout import Activation


def route(device: str) -> str:
    """Whose kernels a learner on this device gets. Checkpoints record it, as the two round differently."""
    return "raywm" if device == "cpu" and native.library() else "torch"


def kernels_for(widths: Sequence[int], activation: Activation, parameters: Tensor, bf16: bool) -> list[native.Native]:
    """One for each network, or none where the plain form does the work."""
    library = native.library_for(parameters, bf16)
    if library is None:
        return []
    members = parameters.view(-1, parameters.shape[-1])
    return [native.Native(library, widths, activation, member, bf16) for member in members]


def run(kernels: list[native.Native], parameters: Tensor, x: Tensor) -> Tensor:
    if torch.is_grad_enabled() and (parameters.requires_grad or x.requires_grad):
        return _Differentiable.apply(kernels, parameters, x)
    return _forward(kernels, parameters, x, keep=False)[0]


def _forward(kernels: list[native.Native], parameters: Tensor, x: Tensor, keep: bool) -> tuple[Tensor, Any]:
    if parameters.ndim == 1:
        return kernels[0].forward(x, keep)
    inputs = [x] * len(kernels) if x.ndim == 2 else x.unbind()
    passes = [kernel.forward(rows, keep) for kernel, rows in zip(kernels, inputs, strict=True)]
    outputs, tapes = zip(*passes, strict=True)
    return torch.stack(outputs), tapes


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, kernels: list[native.Native], parameters: Tensor, x: Tensor) -> Tensor:
        outputs, context.tape = _forward(kernels, parameters, x, keep=True)
        context.kernels = kernels
        context.parameters = parameters
        return outputs

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        _, to_parameters, to_input = context.needs_input_grad
        gradient = torch.empty_like(context.parameters) if to_parameters else None
        if context.parameters.ndim == 1:
            return None, gradient, context.kernels[0].backward(context.tape, output_gradient, gradient, to_input)
        input_gradients = [
            kernel.backward(tape, output_gradient[index], None if gradient is None else gradient[index], to_input)
            for index, (kernel, tape) in enumerate(zip(context.kernels, context.tape, strict=True))
        ]
        # If the networks shared one input, autograd sums these over the first axis.
        return None, gradient, torch.stack(input_gradients) if to_input else None
