"""Frame preparation, V's encoder and M's LSTM as ONNX."""

from typing import Any

import numpy as np

from raywm.errors import InputError
from raywm.policies.frames import BYTE_RANGE, Reading, reading, resize
from raywm.policies.image_parts import source_part
from raywm.policies.policy import Policy
from raywm.reports.onnx.graph import Graph
from raywm.stored import Tree

LUMA = np.array([0.299, 0.587, 0.114], np.float32).reshape(1, 3, 1, 1)  # ITU-R BT.601, as OpenCV has it.


def _resize_matrices(height: int, width: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """OpenCV's resizing is linear and separable, so probing it gives rows [size, H] and columns [W, size]."""

    def resized(line: np.ndarray) -> np.ndarray:
        return resize(np.broadcast_to(line, (height, width)).copy(), size)

    rows = [resized(each[:, None])[:, 0] for each in np.eye(height, dtype=np.float32)]
    return np.stack(rows, 1), np.stack([resized(each)[0] for each in np.eye(width, dtype=np.float32)])


def prepare(graph: Graph, policy: Policy, rendered: np.ndarray | None) -> str:
    """`FrameSettings.prepare`, to within one grey level, as [B, C, size, size] in [0, 255]."""
    frames = policy.frames
    assert frames
    raw: Any = rendered if policy.needs_render else source_part(frames, policy.observation_space)
    if raw is None:
        raise InputError("this policy reads env.render(), so its export needs one rendered frame, for its size.")
    how = reading(frames, raw.shape, raw.dtype)
    name = "observation" if frames.key is None else f"observation.{frames.key}"
    x = graph.cast(graph.input(name, np.float32 if raw.dtype.kind == "f" else raw.dtype, raw.shape), np.float32)
    x = _kept(graph, x, how, raw.shape)
    if raw.dtype != np.uint8 or how.ranges != (BYTE_RANGE,):
        black, factor = (np.asarray(each, np.float32).reshape(-1, 1, 1) for each in how.scaling())
        x = graph.op("Floor", graph.op("Add", graph.op("Mul", graph.op("Sub", x, black), factor), 0.5))
        x = graph.clip(graph.op("Where", graph.op("IsNaN", x), 0.0, x), 0.0, 255.0)
    height = how.rows[1] - how.rows[0]
    width = how.columns[1] - how.columns[0]
    # Each frame of a stack becomes a row of the batch, until its channels are joined at the end.
    x = graph.op("Reshape", x, [-1, how.channels, height, width])
    if (height, width) != (frames.side, frames.side):
        rows, columns = _resize_matrices(height, width, frames.side)
        x = graph.op("Floor", graph.op("Add", graph.op("MatMul", graph.op("MatMul", rows, x), columns), 0.5))
    if frames.grey and how.channels == 3:
        x = graph.op("Round", graph.op("Conv", x, LUMA))
    if how.channels == how.stack == 1 and not frames.grey:
        x = graph.join([x, x, x])
    return graph.op("Reshape", x, [-1, frames.shape[2], frames.side, frames.side])


def _kept(graph: Graph, images: str, how: Reading, shape: tuple[int, ...]) -> str:
    """The frames, channels and pixels that V reads, as [B, stack, channels, height, width]."""
    missing = [axis for axis in "schw" if axis not in how.layout]
    axes = ["batch", *how.layout, *missing]
    sizes = [-1, *shape, *[1] * len(missing)]
    order = [axes.index(axis) for axis in ("batch", *"schw")]
    arranged = graph.op("Transpose", graph.op("Reshape", images, sizes), perm=order)
    stacked = sizes[axes.index("s")]
    starts = [stacked - how.stack, 0, how.rows[0], how.columns[0]]
    return graph.op("Slice", arranged, starts, [stacked, how.channels, how.rows[1], how.columns[1]], [1, 2, 3, 4])


def look(graph: Graph, model: Tree, frames: str, sample: bool) -> str:
    """`WorldModel.look`. A policy that samples z takes its standard normal draws as the input `noise`."""
    latent = model["sizes"]["latent"]
    weights = model["weights"]
    x = graph.op("Div", frames, 255.0)
    for layer in dict.fromkeys(name.rpartition(".")[0] for name in weights if name.startswith("v.encoder.")):
        x = graph.op("Relu", graph.op("Conv", x, weights[f"{layer}.weight"], weights[f"{layer}.bias"], strides=[2, 2]))
    x = graph.op("Flatten", graph.op("Transpose", x, perm=[0, 2, 3, 1]))
    posterior = graph.affine(x, weights["v.posterior.weight"].T, weights["v.posterior.bias"])
    mean, log_variance = graph.split(posterior, [latent, latent])
    if not sample:
        return mean
    spread = graph.op("Exp", graph.op("Mul", graph.clip(log_variance, -20.0, 10.0), 0.5))
    return graph.op("Add", mean, graph.op("Mul", spread, graph.input("noise", np.float32, [latent])))


def remember(graph: Graph, model: Tree, z: str, action: str, h: str, c: str) -> tuple[str, str]:
    """`MDNRNN.advance`."""
    lstm = {name.removeprefix("m.lstm."): array for name, array in model["weights"].items()}
    weights = np.concatenate([lstm["weight_ih_l0"].T, lstm["weight_hh_l0"].T])
    gates = graph.affine(graph.join([z, action, h]), weights, lstm["bias_ih_l0"] + lstm["bias_hh_l0"])
    return graph.lstm(gates, c, model["sizes"]["hidden"])
