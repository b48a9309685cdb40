"""A policy as an ONNX graph: one real step, from raw observations to legal actions, for a batch of episodes."""

import json
from typing import Any

import numpy as np
import onnx

from raywm import __version__, stored
from raywm.errors import InputError
from raywm.policies.network import Network
from raywm.policies.normaliser import CLIP, Normaliser
from raywm.policies.policy import Policy
from raywm.reports.onnx import vision
from raywm.reports.onnx.graph import Graph
from raywm.reports.onnx.spaces import act, choose, effect, observe
from raywm.spaces import Actions


def to_onnx(policy: Policy, rendered: np.ndarray | None = None) -> onnx.ModelProto:
    """All that a policy carries between steps is one input, `state`, which is zero at the start of an episode.

    A policy that reads `env.render()` needs one such frame, `rendered`, for its size.
    """
    graph = Graph()
    actions = Actions(policy.action_space)
    widths = list(policy.network.kind.memory)
    if policy.vision:
        inside, carried, widths = _see_and_decide(graph, policy, actions, widths, rendered)
    else:
        dtype = _precision(policy.normaliser)
        flat = observe(graph, policy.observation_space, "observation", dtype)
        inside, carried = decide(graph, policy, flat, dtype, _state(graph, widths))
        if policy.chooser:
            inside = choose(graph, policy.chooser, flat, inside)
    act(graph, actions, inside, "action")
    if carried:
        graph.output("next_state", graph.join(carried), np.float32, [sum(widths)])
    return graph.model(__version__, metadata_of(policy))


def metadata_of(policy: Policy) -> dict[str, str]:
    return {"raywm.format": str(stored.FORMATS["onnx"]), "trained_on": json.dumps(policy.shareable_origin)}


def _state(graph: Graph, widths: list[int]) -> list[str]:
    return graph.split(graph.input("state", np.float32, [sum(widths)]), widths) if widths else []


def _precision(normaliser: Normaliser | None) -> Any:
    """float32, unless a feature varies so little about its mean that rounding would show after standardising."""
    if normaliser is None:
        return np.float32
    varying = normaliser.squares > 0
    coarse = (np.abs(normaliser.mean) * normaliser.scale)[varying].max(initial=0) > 1e4
    return np.float64 if coarse or np.abs(normaliser.mean).max() > 1e30 else np.float32


def decide(graph: Graph, policy: Policy, x: str, dtype: Any, memory: list[str]) -> tuple[str, list[str]]:
    normaliser = policy.normaliser
    if normaliser:
        x = graph.op("Mul", graph.op("Sub", x, normaliser.mean.astype(dtype)), normaliser.scale.astype(dtype))
        x = graph.cast(x, np.float32)
        x = graph.clip(graph.op("Where", graph.op("IsNaN", x), -CLIP, x), -CLIP, CLIP)
    return _forward(graph, policy.network, policy.parameters, x, memory)


def _forward(
    graph: Graph, network: Network, parameters: np.ndarray, x: str, memory: list[str]
) -> tuple[str, list[str]]:
    """`Network.forward`, for one member."""
    if not hasattr(network.kind, "onnx"):
        raise InputError(f"{network.settings.kind} has no `onnx` method. Add one, or export a .safetensors file.")
    arrays = [array[0] for array in network.unpack(parameters[None].astype(np.float32))]
    y, carried = network.kind.onnx(graph, arrays, x, memory)
    squashed = graph.op("Tanh", y) if network.settings.squash == "tanh" else graph.clip(y, -1.0, 1.0)
    return squashed if network.squashed.all() else graph.op("Where", network.squashed, squashed, y), carried


def _see_and_decide(
    graph: Graph, policy: Policy, actions: Actions, own: list[int], rendered: np.ndarray | None
) -> tuple[str, list[str], list[int]]:
    """`Policy.act` with V and M. The state is a count of steps, the held outputs, z, h, c, and C's own memory."""
    assert policy.vision and policy.frames
    model = policy.vision["model"]
    sizes = model["sizes"]
    widths = [1, actions.size, sizes["latent"], sizes["hidden"], sizes["hidden"], *own]
    frames = vision.prepare(graph, policy, rendered)
    steps, *before = _state(graph, widths)
    held, z, h, c, *memory = before
    seen = {"z": vision.look(graph, model, frames, policy.vision["sample"]), "h": h, "c": c}
    if tuple(policy.vision["features"]) != ("z",):
        started = graph.op("Greater", steps, 0.0)
        after = vision.remember(graph, model, z, effect(graph, actions, held), h, c)
        seen |= {name: graph.op("Where", started, new, seen[name]) for name, new in zip("hc", after, strict=True)}
    features = graph.join([seen[name] for name in policy.vision["features"]])
    inside, memory = decide(graph, policy, features, np.float32, memory)
    due = graph.op("Equal", graph.op("Mod", graph.cast(steps, np.int64), policy.frames.action_repeat), 0)
    fresh = [inside, *seen.values(), *memory]
    carried = [graph.op("Where", due, new, old) for new, old in zip(fresh, before, strict=True)]
    return carried[0], [graph.op("Add", steps, 1.0), *carried], widths
