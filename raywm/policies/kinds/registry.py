"""The kinds of network by name, and building a user's."""

import functools
import importlib.util
import inspect
import pickle
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from gymnasium import Space

from raywm import spaces, user_code
from raywm.policies.kinds import fixed
from raywm.policies.kinds.base import KEY, NetworkKind, Shape
from raywm.policies.kinds.cnn import CNN
from raywm.policies.kinds.dense import MLP, Linear
from raywm.policies.kinds.fixed import Fixed
from raywm.policies.kinds.own import OwnBuilder, require_network
from raywm.policies.kinds.recurrent import LSTM, RNN

KINDS: dict[str, Callable[..., NetworkKind]] = {"linear": Linear, "mlp": MLP, "rnn": RNN, "lstm": LSTM, "cnn": CNN}


def build_kind(name: str, observation_space: Space, outputs: int, settings: Mapping[str, Any]) -> NetworkKind:
    """A built-in kind's keyword arguments are the policy's settings of those names."""
    options = {key: settings[key] for key in _option_names(name)}
    return KINDS[name](observation_space, outputs, **options)


@functools.cache
def _option_names(name: str) -> list[str]:
    return list(inspect.signature(KINDS[name]).parameters)[2:]


@dataclass(frozen=True)
class OwnKind:
    kind: NetworkKind
    fixed: Fixed


def build_named_kind(reference: str, observation_space: Space, outputs: int, kwargs: Mapping[str, Any]) -> OwnKind:
    """The user's `file.py:Name`. Every job of a run asks for the same network, so each process builds it once."""
    # Spaces and dicts cannot be hashed, so the cache is keyed by their bytes.
    arguments = pickle.dumps((spaces.to_tree(observation_space), outputs, kwargs))
    return _build_once(reference, user_code.resolve(reference, KEY), arguments)


@functools.lru_cache(maxsize=4)
def _build_once(reference: str, factory: Any, arguments: bytes) -> OwnKind:
    space, outputs, kwargs = pickle.loads(arguments)
    builder = OwnBuilder(factory, spaces.from_tree(space), outputs, kwargs)
    own = _build(builder, None)
    _require_same(own, _build(replace(builder, source=_imported_again(reference, builder)), None), builder)
    return own


def _imported_again(reference: str, builder: OwnBuilder) -> Any:
    """The factory as another process would have it, since its file may draw numbers when it is imported."""
    file, _, name = reference.rpartition(":")
    spec = user_code.import_module(file, KEY).__spec__ if file.endswith(".py") else None
    if spec is None or spec.loader is None:
        return builder.source
    module = importlib.util.module_from_spec(spec)
    try:
        with builder.seeded(0):
            spec.loader.exec_module(module)
    except Exception:
        return builder.source  # It registers something that a process may have only once.
    return functools.reduce(getattr, name.split("."), module)


def rebuild_kind(builder: OwnBuilder, shapes: list[Shape], saved: Fixed) -> NetworkKind:
    """The network of a policy file, from the user's code and what the file holds."""
    own = _build(builder, saved)
    built_shapes = [tuple(shape) for shape in own.kind.shapes]
    if built_shapes != shapes:
        raise builder.refusal(f"has parameters of shapes {built_shapes}, but the policy's are {shapes}.")
    if saved.probe is None:
        _require_same(own, _build(builder, saved), builder)
    elif not fixed.agree(saved.probe, own.fixed.probe, fixed.PROBE_TOLERANCE):
        raise builder.refusal(
            "does not compute what the policy's network did. Its code or its arguments have changed, or it depends "
            "on a value that is not the same in every process."
        )
    return own.kind


def _require_same(own: OwnKind, again: OwnKind, builder: OwnBuilder) -> None:
    if not fixed.agree(own.fixed.probe, again.fixed.probe, tolerance=1e-6):
        raise builder.refusal(
            "is another network each time it is built, so workers, a resume and the saved policy would each have "
            "their own. Seed what it draws, as in np.random.default_rng(0), or draw with torch.randn."
        )


def _build(builder: OwnBuilder, saved: Fixed | None) -> OwnKind:
    """With nothing `saved`, whatever is not searched follows from a fixed seed."""
    built = builder.build(seed=0)
    views = fixed.attributes_of(built)
    if saved:
        fixed.restore(views, saved.attributes)
    attributes = {name: view.copy() for name, view in views.items()}
    torch = sys.modules.get("torch")
    kind: NetworkKind
    if torch and isinstance(built, torch.nn.Module):
        from raywm.policies.kinds.torch_kind import TorchKind

        kind = TorchKind(built, builder, saved.constants if saved else None)
    else:
        if saved and saved.constants:
            built.constants = saved.constants
        kind = require_network(built, builder)
    return OwnKind(kind, Fixed(dict(getattr(kind, "constants", {})), attributes, fixed.probe(kind, builder)))
