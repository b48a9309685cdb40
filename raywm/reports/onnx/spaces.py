"""What raywm.spaces does, as ONNX: raw observations to a flat vector, and outputs to legal actions."""

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium import spaces as gym

from raywm.policies.choice import FORBIDDEN, LOWEST_ALLOWED, SMALLEST_DRAW, Chooser
from raywm.reports.onnx.graph import Graph
from raywm.spaces import Actions, parts


def _one_hot(graph: Graph, index: str, size: int, dtype: Any) -> str:  # [B, 1] -> [B, size]
    return graph.cast(graph.op("Equal", index, np.arange(size, dtype=np.int64)), dtype)


def observe(graph: Graph, space: Space, name: str, dtype: Any) -> str:
    """Declare an input for each leaf of the space, and flatten them into [B, O] of `dtype`."""
    children = parts(space)
    if children:
        return graph.join([observe(graph, part, f"{name}.{key}", dtype) for key, part in children])
    shape = space.shape or ()
    if isinstance(space, gym.Discrete | gym.MultiDiscrete):
        sizes = np.reshape(space.n if isinstance(space, gym.Discrete) else space.nvec, -1).tolist()
        flat = graph.op("Reshape", graph.input(name, np.int64, shape), [-1, len(sizes)])
        indices = graph.split(graph.op("Sub", flat, np.reshape(space.start, -1).astype(np.int64)), [1] * len(sizes))
        return graph.join([_one_hot(graph, index, size, dtype) for index, size in zip(indices, sizes, strict=True)])
    given = graph.input(name, dtype if np.dtype(space.dtype).kind == "f" else space.dtype, shape)
    return graph.op("Reshape", graph.cast(given, dtype), [-1, gym.flatdim(space)])


def _box(graph: Graph, actions: Actions, inside: str, dtype: Any) -> str:
    limit = np.finfo(dtype).max
    low, high = (bound.clip(-limit, limit).astype(dtype) for bound in (actions.low, actions.high))
    scaled = graph.op("Mul", graph.cast(inside, dtype), actions.half_range.astype(dtype))
    outside = graph.clip(graph.op("Add", scaled, actions.middle.astype(dtype)), low, high)
    return outside if np.dtype(actions.space.dtype).kind == "f" else graph.op("Round", outside)


def choose(graph: Graph, chooser: Chooser, flat: str, outputs: str) -> str:
    """`Chooser.choose`. Draws are the input `uniform`, and a mask from `info` is the input `action_mask`."""
    discrete = chooser.discrete
    if chooser.rule.sample:
        uniform = graph.clip(graph.input("uniform", np.float32, [len(discrete)]), SMALLEST_DRAW, 1 - SMALLEST_DRAW)
        gumbel = graph.op("Neg", graph.op("Log", graph.op("Neg", graph.op("Log", uniform))))
        logistic = graph.op("Log", graph.op("Div", uniform, graph.op("Sub", 1.0, uniform)))
        drawn = graph.op("Add", outputs, graph.op("Where", chooser.buttons, logistic, gumbel))
        outputs = graph.op("Where", discrete, drawn, outputs)
    if chooser.mask_columns is not None:
        source, columns = flat, chooser.mask_columns
    elif chooser.rule.info_mask:
        source = graph.input("action_mask", np.bool_, [int(discrete.sum())])
        columns = np.where(discrete, discrete.cumsum() - 1, -1)
    else:
        return outputs
    flags = graph.op("Gather", graph.cast(source, np.float32), columns.clip(0).astype(np.int64), axis=1)
    allowed = graph.op("Or", graph.op("Greater", flags, 0.0), columns < 0)
    usable = graph.op("Or", graph.op("Greater", outputs, LOWEST_ALLOWED), ~discrete)
    return graph.op("Where", allowed, graph.op("Where", usable, outputs, LOWEST_ALLOWED), FORBIDDEN)


def _picks(graph: Graph, actions: Actions, inside: str) -> list[str]:
    return [graph.op("ArgMax", logits, axis=1) for logits in graph.split(inside, actions.widths())]


def act(graph: Graph, actions: Actions, inside: str, name: str) -> None:
    """Declare an output for each leaf of the action space, as `Actions.legal` gives it."""
    space: Any = actions.space
    if actions.children:
        for (key, child), piece in zip(actions.children, graph.split(inside, actions.widths()), strict=True):
            act(graph, child, piece, f"{name}.{key}")
        return
    if isinstance(space, gym.Box):
        value = _box(graph, actions, inside, np.float64 if space.dtype == np.float64 else np.float32)
    elif isinstance(space, gym.MultiBinary):
        value = graph.op("Greater", inside, 0.0)
    else:
        picks = graph.join(_picks(graph, actions, inside))
        value = graph.op("Add", picks, np.reshape(space.start, -1).astype(np.int64))
    graph.output(name, value, space.dtype, space.shape)


def effect(graph: Graph, actions: Actions, inside: str) -> str:
    """`Actions.effect`: the action as M reads it."""
    if actions.children:
        pairs = zip(actions.children, graph.split(inside, actions.widths()), strict=True)
        return graph.join([effect(graph, child, piece) for (_, child), piece in pairs])
    if isinstance(actions.space, gym.Box):
        centred = graph.op("Sub", _box(graph, actions, inside, np.float32), actions.middle.astype(np.float32))
        return graph.op("Div", centred, actions.half_range.clip(1e-30).astype(np.float32))
    if isinstance(actions.space, gym.MultiBinary):
        return graph.cast(graph.op("Greater", inside, 0.0), np.float32)
    picks = zip(_picks(graph, actions, inside), actions.widths(), strict=True)
    return graph.join([_one_hot(graph, pick, width, np.float32) for pick, width in picks])
