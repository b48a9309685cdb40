"""A learned model as an ONNX graph: one step for a batch, in the environment's own units."""

from itertools import pairwise
from typing import Any

import numpy as np
import onnx
from gymnasium import spaces as gym
from torch import nn

from raywm import __version__, stored
from raywm.models.mdn_rnn import MAX_LOG_STD, MIN_LOG_STD
from raywm.policies.policy import Policy
from raywm.reports.onnx import vision
from raywm.reports.onnx.graph import Graph
from raywm.reports.onnx.spaces import observe
from raywm.runs.learned.frames import FrameModel
from raywm.runs.learned.loading import Model
from raywm.runs.learned.vectors import VectorModel
from raywm.spaces import Actions, flat_size


def model_to_onnx(model: Model, policy: Policy, rendered: np.ndarray | None) -> onnx.ModelProto:
    """`policy` is one of the same trial, and `rendered` is as for its own export."""
    graph = Graph()
    if isinstance(model, VectorModel):
        _ensemble(graph, model)
    else:
        latent = vision.look(graph, model.model, vision.prepare(graph, policy, rendered), sample=False)
        graph.output("latent", latent, np.float32, [model.sizes.latent])
        z = graph.input("z", np.float32, [model.sizes.latent])
        graph.output("frame", _decode(graph, model.networks.v, z), np.uint8, model.frames.shape)
        _memory(graph, model, z)
    return graph.model(__version__, {"raywm.format": str(stored.FORMATS["onnx"])})


def _action(graph: Graph, model: Model) -> str:
    """`Actions.inside`."""
    actions = Actions(model.action_space)
    centred = graph.op("Sub", observe(graph, model.action_space, "action", np.float32), np.float32(actions.middle))
    return graph.op("Div", centred, np.float32(actions.half_range.clip(1e-30)))


def _ensemble(graph: Graph, model: VectorModel) -> None:
    """`Dynamics.expect`. Products broadcast over the elites, which lead the batch."""
    tree = model.model
    space = model.observation_space
    size = flat_size(space)
    observations = observe(graph, space, "observation", np.float32)
    mean, std = tree["inputs"]
    x = graph.op("Div", graph.op("Sub", graph.join([observations, _action(graph, model)]), mean), std)
    rest = tree["parameters"]
    for index, (rows, columns) in enumerate(pairwise(tree["widths"])):
        weights, bias, rest = np.split(rest, [rows * columns, (rows + 1) * columns], 1)
        x = graph.op("Mul", x, graph.op("Sigmoid", x)) if index else x
        x = graph.affine(x, weights.reshape(-1, rows, columns), bias[:, None])
    mean, std = tree["targets"]
    changes = graph.op("Add", graph.op("Mul", graph.op("Slice", x, [0], [size + 1], [2]), std), mean)
    shares = np.full((1, 1, len(tree["parameters"])), 1 / len(tree["parameters"]), np.float32)

    def over_elites(value: str) -> str:
        return graph.op(
            "Reshape", graph.op("MatMul", shares, graph.op("Transpose", value, perm=[1, 0, 2])), [-1, size + 1]
        )

    expected = over_elites(changes)
    gaps = graph.op("Sub", changes, expected)
    spread, _ = graph.split(graph.op("Sqrt", over_elites(graph.op("Mul", gaps, gaps))), [size, 1])
    change, reward = graph.split(expected, [size, 1])
    shape = space.shape if isinstance(space, gym.Box) else [size]
    graph.output("next_observation", graph.op("Add", observations, change), np.float32, shape)
    graph.output("reward", graph.op("Add", reward, float(model.survival_bonus)), np.float32, [])
    graph.output("spread", spread, np.float32, shape)


def _array(tensor: Any) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _dense(graph: Graph, layer: nn.Linear, x: str) -> str:
    return graph.affine(x, _array(layer.weight.T), None if layer.bias is None else _array(layer.bias))


def _decode(graph: Graph, v: Any, z: str) -> str:
    """`WorldModel.decode`."""
    channels = len(v.spread_bias)
    side = round((v.spread.out_features // channels) ** 0.5)
    x = graph.op("Reshape", _dense(graph, v.spread, _dense(graph, v.expand, z)), [-1, side, side, channels])
    x = graph.op("Transpose", graph.op("Add", x, _array(v.spread_bias)), perm=[0, 3, 1, 2])
    for layer in v.decoder:
        if isinstance(layer, nn.ReLU):
            x = graph.op("Relu", x)
        elif isinstance(layer, nn.ConvTranspose2d):
            x = graph.op("ConvTranspose", x, _array(layer.weight), _array(layer.bias), strides=list(layer.stride))
        else:
            x = graph.op("Conv", x, _array(layer.phases.weight), _array(layer.bias).repeat(4), pads=[2] * 4)
            x = graph.op("DepthToSpace", x, blocksize=2, mode="CRD")
    return graph.op("Round", graph.op("Mul", graph.op("Sigmoid", graph.op("Transpose", x, perm=[0, 2, 3, 1])), 255.0))


def _memory(graph: Graph, model: FrameModel, z: str) -> None:
    """One step of M, with the mixture for the next z."""
    sizes = model.sizes
    m = model.networks.m
    action = _action(graph, model)
    before = [graph.input(name, np.float32, [sizes.hidden]) for name in "hc"]
    h, c = vision.remember(graph, model.model, z, action, *before)
    shape = [sizes.mixtures, sizes.latent]
    parts = graph.split(_dense(graph, m.mixture, h), [sizes.mixtures * sizes.latent] * 3)
    logits, changes, log_stds = (graph.op("Reshape", part, [-1, *shape]) for part in parts)
    weights = graph.op("Softmax", logits, axis=1)
    means = graph.op("Add", changes, graph.op("Reshape", z, [-1, 1, sizes.latent]))
    reward, done = graph.split(_dense(graph, m.outcome, h), [1, 1])
    outputs = {
        "next_z": (graph.op("ReduceSum", graph.op("Mul", weights, means), [1]), [sizes.latent]),
        "next_h": (h, [sizes.hidden]),
        "next_c": (c, [sizes.hidden]),
        "reward": (graph.op("Mul", reward, float(m.reward_scale)), []),
        "ending": (graph.op("Sigmoid", graph.op("Sub", done, float(m.done_shift))), []),
        "weights": (weights, shape),
        "means": (means, shape),
        "stds": (graph.op("Exp", graph.clip(log_stds, MIN_LOG_STD, MAX_LOG_STD)), shape),
    }
    for name, (value, size) in outputs.items():
        graph.output(name, value, np.float32, size)
