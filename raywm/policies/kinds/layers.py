"""A list of affine layers, from which every built-in kind is made."""

from collections.abc import Sequence

import numpy as np

from raywm.policies.kinds.base import OnnxGraph, Parameters, Shape


class Layers:
    """Each layer has weights [in, out], then a bias [1, out] if `bias` is set."""

    def __init__(self, sizes: Sequence[tuple[int, int]], bias: bool) -> None:
        self.sizes = list(sizes)
        self.bias = bias

    @property
    def shapes(self) -> list[Shape]:
        shapes: list[Shape] = []
        for rows, columns in self.sizes:
            shapes.append((rows, columns))
            if self.bias:
                shapes.append((1, columns))
        return shapes

    def initial(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Hidden layers keep their input's scale; the last layer starts at zero."""
        arrays = [np.zeros(shape, np.float32) for shape in self.shapes]
        for index, (rows, columns) in enumerate(self.sizes[:-1]):
            weights, _ = self._layer(arrays, index)
            weights[:] = rng.standard_normal((rows, columns), np.float32) / np.sqrt(rows)
        return arrays

    def affine(self, parameters: Parameters, index: int, x: np.ndarray) -> np.ndarray:
        weights, bias = self._layer(parameters, index)
        y = x @ weights
        if bias is not None:
            y += bias
        return y

    def onnx_affine(self, graph: OnnxGraph, parameters: Parameters, index: int, x: str) -> str:
        return graph.affine(x, *self._layer(parameters, index))

    def _layer(self, parameters: Parameters, index: int) -> tuple[np.ndarray, np.ndarray | None]:
        if self.bias:
            return parameters[2 * index], parameters[2 * index + 1]
        return parameters[index], None


def activate(name: str, x: np.ndarray) -> np.ndarray:
    """Apply `tanh`, `relu` or `elu` in place."""
    if name == "elu":
        return np.maximum(x, np.expm1(np.minimum(x, 0)), out=x)
    return np.tanh(x, out=x) if name == "tanh" else np.maximum(x, 0, out=x)
