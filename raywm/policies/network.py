"""Linear, MLP, RNN and LSTM networks over a flat parameter vector, run for many members at once."""

from functools import cached_property
from typing import Literal

import numpy as np

from raywm.settings import Settings, Widths

Layers = list[tuple[np.ndarray, np.ndarray | None]]  # weights [P, in, out] and biases [P, 1, out]
Memory = list[np.ndarray]  # [P, E, H] for each recurrent layer; an LSTM has h, then c


class NetworkSettings(Settings):
    kind: Literal["linear", "mlp", "rnn", "lstm"] = "mlp"
    """The kind of network."""
    hidden: Widths = (32,)
    """Widths of the hidden or recurrent layers. A linear policy has none."""
    activation: Literal["tanh", "relu"] = "tanh"
    """Activation of an MLP's hidden layers."""
    squash: Literal["tanh", "clip"] = "tanh"
    """How outputs for bounded actions are brought into [-1, 1]."""
    bias: bool = True
    """Give each layer a bias."""


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 * np.tanh(0.5 * x) + 0.5


def _affine(x: np.ndarray, layer: tuple[np.ndarray, np.ndarray | None]) -> np.ndarray:
    y = x @ layer[0]
    if layer[1] is not None:
        y += layer[1]
    return y


class Network:
    """The parameter vector holds each layer's weights [in, out], row by row, then its bias."""

    def __init__(self, settings: NetworkSettings, inputs: int, squashed: np.ndarray) -> None:
        self.settings = NetworkSettings(**{name: getattr(settings, name) for name in NetworkSettings.model_fields})
        self.inputs, self.outputs, self.squashed = inputs, len(squashed), squashed
        self.hidden = () if settings.kind == "linear" else settings.hidden
        self.recurrent = settings.kind in ("rnn", "lstm")
        self._all_squashed = bool(squashed.all())

    @cached_property
    def shapes(self) -> list[tuple[int, int]]:
        shapes, width = [], self.inputs
        gates = 4 if self.settings.kind == "lstm" else 1
        for units in self.hidden:
            shapes += [(width, gates * units), (units, gates * units)] if self.recurrent else [(width, units)]
            width = units
        return [*shapes, (width, self.outputs)]

    @property
    def size(self) -> int:
        return sum((rows + self.settings.bias) * columns for rows, columns in self.shapes)

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        """Hidden layers keep their input's scale; the last layer starts at zero."""
        parameters = np.zeros((1, self.size), np.float32)
        for weights, _ in self.unpack(parameters)[:-1]:
            weights[:] = rng.standard_normal(weights.shape, np.float32) / np.sqrt(weights.shape[1])
        return parameters[0]

    def unpack(self, parameters: np.ndarray) -> Layers:  # [P, D], as views
        layers: Layers = []
        at = 0
        for rows, columns in self.shapes:
            weights = parameters[:, at : at + rows * columns].reshape(-1, rows, columns)
            at += rows * columns
            layers.append((weights, parameters[:, None, at : at + columns] if self.settings.bias else None))
            at += columns * self.settings.bias
        return layers

    def blank_memory(self, members: int, episodes: int) -> Memory:
        copies = {"rnn": 1, "lstm": 2}.get(self.settings.kind, 0)
        return [np.zeros((members, episodes, units), np.float32) for units in self.hidden for _ in range(copies)]

    def forward(self, layers: Layers, x: np.ndarray, memory: Memory) -> tuple[np.ndarray, Memory]:  # [P, E, in]
        kind, carried = self.settings.kind, []
        for index in range(len(self.hidden)):
            if kind == "mlp":
                x = _affine(x, layers[index])
                x = np.tanh(x, out=x) if self.settings.activation == "tanh" else np.maximum(x, 0, out=x)
            elif kind == "rnn":
                x = np.tanh(_affine(x, layers[2 * index]) + _affine(memory[index], layers[2 * index + 1]))
                carried.append(x)
            else:
                gates = _affine(x, layers[2 * index]) + _affine(memory[2 * index], layers[2 * index + 1])
                enter, forget, candidate, show = np.split(gates, 4, -1)
                cell = _sigmoid(forget) * memory[2 * index + 1] + _sigmoid(enter) * np.tanh(candidate)
                x = _sigmoid(show) * np.tanh(cell)
                carried += [x, cell]
        y = _affine(x, layers[-1])
        squashed = np.tanh(y) if self.settings.squash == "tanh" else np.minimum(np.maximum(y, -1), 1)
        return (squashed if self._all_squashed else np.where(self.squashed, squashed, y)), carried
