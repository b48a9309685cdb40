"""The random generators that a user's code may draw from, found so that a seed can decide them all."""

import contextlib
import functools
import hashlib
import pickle
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from raywm.user_code.libraries import is_library

MAX_OBJECTS = 5000  # The search for generators looks at no more objects than this.
MAX_ITEMS = 64  # A longer list or dict is taken for data.
_DATA = (str, bytes, int, float, np.ndarray, random.SystemRandom, type(None))


def _torch_generator() -> Any:
    """Torch's global generator, or None if torch is not loaded."""
    return getattr(sys.modules.get("torch"), "default_generator", None)


class Generators:
    """The global generators of Python, NumPy and torch, and those that can be reached from `roots`."""

    def __init__(self, roots: Mapping[str, Any] | None = None) -> None:
        self._held = dict(_search(roots or {}))

    def seed(self, seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if _torch_generator():
            _torch_generator().manual_seed(seed)
        for name, holder in self._held.items():
            # Each has a stream of its own, so that two of them do not draw the same numbers.
            digest = hashlib.blake2b(f"{seed} {name}".encode(), digest_size=4).digest()
            _seed(_generator_of(holder), int.from_bytes(digest))

    def state(self) -> dict[str, bytes]:
        """The global generators' states by name, so that a draw from one of them can be noticed."""
        states = {"random": pickle.dumps(random.getstate()), "numpy.random": pickle.dumps(np.random.get_state())}
        if _torch_generator():
            states["torch"] = _torch_generator().get_state().numpy().tobytes()
        return states

    def snapshot(self) -> Callable[[], None]:
        """A function that puts the generators back as they are now."""
        generators = [random, np.random, _torch_generator(), *map(_generator_of, self._held.values())]
        restorers = [_restorer(generator) for generator in generators if generator]

        def restore() -> None:
            for restorer in restorers:
                restorer()

        return restore


@contextlib.contextmanager
def preserved() -> Iterator[None]:
    """Leave the caller's global generators as they were, whatever the block seeds or draws."""
    restore = Generators().snapshot()
    try:
        yield
    finally:
        restore()


@contextlib.contextmanager
def from_fixed_seed() -> Iterator[None]:
    """Let a block draw the same numbers in every process."""
    with preserved():
        Generators().seed(0)
        yield


def _vars(value: Any) -> Mapping[str, Any]:
    """An object's own attributes, found without its `__getattr__`, which may answer to anything."""
    try:
        return vars(value) if isinstance(value, type) else object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}


def _has_np_random(value: Any) -> bool:
    """Gymnasium's environments and spaces make their generator when it is first used, and replace it when seeded."""
    return any("_np_random" in vars(kind) for kind in type(value).__mro__) or "_np_random" in _vars(value)


def _generator_of(holder: Any) -> Any:
    generator = holder.np_random if _has_np_random(holder) else holder
    return getattr(generator, "bit_generator", generator)


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = type(generator)(seed).state
    elif hasattr(generator, "manual_seed"):
        generator.manual_seed(seed)
    else:
        generator.seed(seed)


def _restorer(generator: Any) -> Callable[[], None]:
    if isinstance(generator, np.random.BitGenerator):
        return functools.partial(setattr, generator, "state", generator.state)
    if hasattr(generator, "get_state"):
        return functools.partial(generator.set_state, generator.get_state())
    return functools.partial(generator.setstate, generator.getstate())


def _search(roots: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each generator that can be reached through the user's own objects, named by the shortest way to it."""
    waiting = deque(roots.items())
    seen = {id(np.random.mtrand._rand), id(_torch_generator())}
    kinds = (np.random.Generator, np.random.RandomState, random.Random, type(_torch_generator()))
    while waiting and len(seen) < MAX_OBJECTS:
        name, value = waiting.popleft()
        if id(value) in seen or issubclass(type(value), _DATA):
            continue
        seen.add(id(value))
        if issubclass(type(value), kinds):
            yield name, value
            continue
        # A wrapper's generator is that of the environment inside it.
        is_innermost = _has_np_random(value) and getattr(value, "unwrapped", value) is value
        # A vector of environments gives a tuple of theirs, which it seeds itself.
        if is_innermost and not isinstance(value, SyncVectorEnv | AsyncVectorEnv):
            yield name, value
        waiting.extend((f"{name}.{key}", part) for key, part in parts_of(value) if key != "_np_random")


def parts_of(value: Any) -> Iterable[tuple[Any, Any]]:
    """What a container, or a module, class, function or object of the user's own, refers to."""
    if isinstance(value, dict | list | tuple) and len(value) > MAX_ITEMS:
        return ()
    if isinstance(value, dict):
        return [(key, part) for key, part in value.items() if isinstance(key, str | int)]
    if isinstance(value, list | tuple):
        return enumerate(value)
    if isinstance(value, functools.partial):
        return [("func", value.func), ("args", value.args), ("keywords", value.keywords)]
    if isinstance(value, types.ModuleType):
        return () if is_library(value.__name__) else _attributes(value)
    if isinstance(value, types.FunctionType):
        return () if is_library(value.__module__) else _surroundings(value)
    if isinstance(value, type):
        return () if is_library(value.__module__) else [*_attributes(value), *enumerate(value.__bases__)]
    if _has_np_random(value) or not is_library(type(value).__module__):
        return [("class", type(value)), *_attributes(value)]
    return ()


def _attributes(value: Any) -> list[tuple[str, Any]]:
    return [(name, part) for name, part in _vars(value).items() if not name.startswith("__") or name == "__init__"]


def _surroundings(function: types.FunctionType) -> list[tuple[str, Any]]:
    """The globals, closed-over values and default arguments that a function uses."""
    used = [(name, function.__globals__[name]) for name in _names_in(function.__code__) if name in function.__globals__]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            used.append((name, cell.cell_contents))
    return [*used, ("defaults", function.__defaults__)]


def _names_in(code: types.CodeType) -> list[str]:
    inner = [name for each in code.co_consts if isinstance(each, types.CodeType) for name in _names_in(each)]
    return [*code.co_names, *inner]
