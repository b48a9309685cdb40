"""The training passes of a stack of batch-normalised MLPs in normalised.c, shown to autograd as one operation."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from raywm.models.fast.native import Native, Network, checked, new_bytes
from raywm.models.layout import Activation


class NativeNormalised:
    """It keeps one tape, so a backward pass belongs to the latest forward pass."""

    def __init__(
        self, library: ctypes.CDLL, widths: Sequence[int], activation: Activation, parameters: Tensor, bf16: bool
    ) -> None:
        self._library = library
        self._widths = widths
        self._parameters = parameters
        self._members = [Native(library, widths, activation, member, bf16) for member in parameters]
        self._networks = (Network * len(parameters))(*(member.network for member in self._members))
        self._tape = new_bytes(0)

    def run(self, parameters: Tensor, x: Tensor, wanted: range) -> tuple[Tensor, Tensor]:
        x = checked(x, len(x), self._widths[0])
        if torch.is_grad_enabled() and parameters.requires_grad:
            return _Differentiable.apply(self, parameters, x, wanted)
        return self.forward(x, wanted)

    def forward(self, x: Tensor, wanted: range) -> tuple[Tensor, Tensor]:
        count = len(self._members)
        size = count * self._library.normalised_bytes(self._networks, len(x))
        if len(self._tape) < size:
            self._tape = new_bytes(size)
        outputs = x.new_empty(count, len(wanted), self._widths[-1])
        statistics = x.new_empty(count, 2, sum(self._widths[1:-1]))
        self._call(self._library.normalised_forward, x, wanted, outputs, statistics)
        return outputs, statistics

    def backward(self, x: Tensor, wanted: range, output_gradient: Tensor) -> Tensor:
        output_gradient = checked(output_gradient, len(self._members), len(wanted), self._widths[-1])
        gradient = torch.empty_like(self._parameters)
        self._call(self._library.normalised_backward, x, wanted, output_gradient, gradient)
        return gradient

    def _call(self, function: Any, x: Tensor, wanted: range, *tensors: Tensor) -> None:
        count = len(self._members)
        threads = min(count, torch.get_num_threads())
        addresses = [tensor.data_ptr() for tensor in (x, *tensors, self._tape)]
        function(self._networks, count, threads, x.shape[0], wanted.start, len(wanted), *addresses)

    def unit_weights(self) -> None:
        self._library.unit_weights(self._networks, len(self._members))


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, kernels: NativeNormalised, parameters: Tensor, x: Tensor, wanted: range) -> Any:
        context.call = kernels, x, wanted
        outputs, statistics = kernels.forward(x, wanted)
        context.mark_non_differentiable(statistics)
        return outputs, statistics

    @staticmethod
    def backward(context: Any, output_gradient: Tensor, _: Tensor) -> tuple[None, Tensor, None, None]:
        kernels, x, wanted = context.call
        return None, kernels.backward(x, wanted, output_gradient), None, None
