"""A policy's network in a form that autograd can follow."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raywm.errors import InputError
from raywm.policies.kinds.base import KEY
from raywm.policies.network import Network
from raywm.search.population import unflatten

_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Relu": torch.relu,
    "Tanh": torch.tanh,
    "Elu": functional.elu,
    "Sigmoid": torch.sigmoid,
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "MatMul": torch.matmul,
    "Flatten": lambda x: x.flatten(1),
    "Gather": lambda x, indices, axis: x.index_select(axis, indices.flatten()).unflatten(axis, indices.shape),
}


class _TorchGraph:
    """Runs the operators by which a kind describes itself for export, so that no kind is written a second time."""

    def __init__(self, device: str) -> None:
        self._device = device

    def op(self, kind: str, *arguments: Any, **attributes: Any) -> Tensor:
        if kind not in _OPERATORS:
            raise InputError(f"ppo cannot differentiate its {kind}. Write the network as a torch module.", KEY)
        return _OPERATORS[kind](*map(self._tensor, arguments), **attributes)

    def affine(self, value: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        return functional.linear(value, weights.T, None if bias is None else bias.view(-1))

    def join(self, values: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(values), 1)

    def _tensor(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        return torch.as_tensor(value, dtype=torch.float32 if value.dtype.kind == "f" else None, device=self._device)


class Trainable:
    def __init__(self, network: Network, start: np.ndarray, device: str) -> None:
        self._network = network
        self._graph: Any = _TorchGraph(device)
        self.parameters = [torch.zeros(shape, device=device, requires_grad=True) for shape in network.shapes]
        self.assign(start)

    def __call__(self, x: Any) -> Tensor:  # [B, inputs] -> [B, outputs], before any squashing
        kind: Any = self._network.kind
        if hasattr(kind, "with_gradients"):
            return kind.with_gradients(self.parameters, x)
        return kind.onnx(self._graph, self.parameters, x, [])[0]

    def numpy(self) -> np.ndarray:
        return torch.cat([each.detach().flatten() for each in self.parameters]).cpu().numpy()

    def assign(self, flat: np.ndarray) -> None:
        for parameter, array in zip(self.parameters, unflatten(flat[None], self._network.shapes), strict=True):
            parameter.detach().copy_(torch.tensor(array[0]))
