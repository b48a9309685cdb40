"""What a user's network holds besides its searched parameters, and the proof that a policy file has all of it."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import Space

from raywm import spaces
from raywm.policies.kinds.base import NetworkKind
from raywm.policies.kinds.own import OwnBuilder

PROBE_EPISODES = 4
# Of the largest output. Another processor rounds differently, but by far less than this.
PROBE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Fixed:
    """The part of a user's network that is not searched."""

    constants: Mapping[str, np.ndarray]  # Frozen parameters and buffers, or a NumPy kind's `constants`.
    attributes: Mapping[str, np.ndarray]  # Every other tensor or array that its constructor left on it.
    probe: np.ndarray | None  # Its outputs for set parameters and inputs, which show whatever else it depends on.


def attributes_of(network: Any) -> dict[str, np.ndarray]:
    """Views of the tensors and arrays that lie in a network's attributes, at any depth."""
    return dict(_arrays(network, "", set()))


def _arrays(value: Any, name: str, seen: set[int]) -> Iterator[tuple[str, np.ndarray]]:
    if id(value) in seen or isinstance(value, str | int | float | type | ModuleType | Space):
        return
    seen.add(id(value))
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        plain = value.layout == torch.strided and value.dtype != torch.bfloat16 and not value.requires_grad
        value = value.numpy(force=True) if plain else None
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biuf":
            yield name, value
        return
    for key, part in _parts(value):
        # Torch keeps what is registered under these two, and that is searched or among the constants.
        if key not in ("_parameters", "_buffers"):
            yield from _arrays(part, f"{name}.{key}".lstrip("."), seen)


def _parts(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    named = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return [(key, part) for key, part in named.items() if isinstance(key, str | int)]


def restore(attributes: Mapping[str, np.ndarray], saved: Mapping[str, np.ndarray]) -> None:
    """Write saved values into the views. If one has no place, the probe tells whether that matters."""
    for name in attributes.keys() & saved.keys():
        view = attributes[name]
        if view.shape == saved[name].shape and view.flags.writeable:
            view[...] = saved[name]


def probe(kind: NetworkKind, builder: OwnBuilder) -> np.ndarray:
    """The outputs of two steps."""
    rng = np.random.RandomState(0)  # Unlike a Generator's, its draws are the same in every NumPy.
    parameters = [rng.normal(0, max((1, *shape)) ** -0.5, (1, *shape)).astype(np.float32) for shape in kind.shapes]
    memory = [np.zeros((1, PROBE_EPISODES, width), np.float32) for width in kind.memory]
    outputs = []
    with builder.blamed("failed in forward"), builder.seeded(0), np.errstate(all="ignore"):
        for _ in range(2):
            x = rng.rand(1, PROBE_EPISODES, spaces.flat_size(builder.observation_space)).astype(np.float32)
            y, memory = kind.forward(parameters, x, memory)
            outputs.append(np.array(y, np.float32))
    return np.concatenate(outputs)


def agree(one: Any, other: Any, tolerance: float) -> bool:
    """Whether two probes are the same, to within a share of the largest output."""
    largest = np.abs(one[np.isfinite(one)]).max(initial=0)
    return np.allclose(one, other, rtol=0, atol=tolerance * largest, equal_nan=True)
