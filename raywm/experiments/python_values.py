"""Settings that were given from Python, turned into what an experiment file could hold.

A class or function becomes a reference to a file that is carried like any of the user's own.
"""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from raywm.errors import InputError
from raywm.experiments.document import is_space
from raywm.stored import map_leaves
from raywm.user_code import arguments, objects
from raywm.user_code.libraries import is_library

MAX_ARRAY_SIZE = 1000  # A larger array is carried as an object, not written out.
_PENDING = "\0"  # It stands for the name of the objects' file, which is known only once all of them are.


class PythonValues:
    """Call `plain` for every value, and then `finish`."""

    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}
        self._keys: dict[str, str] = {}  # The setting that each object was given for.

    def plain(self, value: Any, key: str = "") -> Any:
        in_kwargs = "kwargs" in key.split(".")[:-1]
        if is_space(value, key):
            [(kind, choices)] = value.items()
            if isinstance(choices, list | tuple | range | np.ndarray):
                return {kind: [self.plain(choice, key) for choice in choices]}
        if in_kwargs:
            return self._argument(value, key)
        if isinstance(value, Mapping):
            return {name: self.plain(item, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
        if isinstance(value, list | tuple | range):
            return [self.plain(item, f"{key}.{index}") for index, item in enumerate(value)]
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if isinstance(value, gym.Env | gym.vector.VectorEnv):
            name = type(value.unwrapped).__name__
            raise InputError(f"this is one instance, and workers build their own. Give {name} or a factory.", key)
        if callable(value):
            return _library_name(value) or self._carry(value, key)
        if key in ("env", "env.id") and isinstance(value, str) and objects.own_spec(value):
            return self._carry(objects.own_spec(value), key, value)
        return value

    def _argument(self, value: Any, key: str) -> Any:
        """A value under `kwargs`, which must arrive with its type."""
        if isinstance(value, np.generic):
            value = value.item()
        if type(value) in (str, int, float, bool, type(None)):
            return value
        if type(value) is dict and all(type(name) in (str, int, float, bool, type(None)) for name in value):
            return {arguments.encode_key(name): self.plain(item, f"{key}.{name}") for name, item in value.items()}
        if type(value) in (list, tuple):
            items = [self._argument(item, f"{key}.{index}") for index, item in enumerate(value)]
            return items if isinstance(value, list) else {arguments.TUPLE: items}
        if isinstance(value, Path):
            return {arguments.PATH: str(value)}
        if type(value) is np.ndarray and value.dtype.kind in "biuf" and 0 < value.size <= MAX_ARRAY_SIZE:
            return {arguments.ARRAY: [value.dtype.name, value.tolist()]}
        return self._carry(value, key)

    def _carry(self, value: Any, key: str, name: str | None = None) -> str:
        function = getattr(value, "func", value)  # A partial goes by its function's name.
        name = name or getattr(function, "__name__", type(function).__name__)
        name = re.sub(r"\W+", "_", name).strip("_") or "object"
        unique = name
        count = 1
        while self._objects.setdefault(unique, value) is not value:
            count += 1
            unique = f"{name}_{count}"
        self._keys.setdefault(unique, key)
        return f"{_PENDING}:{unique}"

    def finish(self, values: dict[str, Any]) -> dict[str, bytes]:
        """Put the references into `values`, and give the file that they refer to, if there is any."""
        if not self._objects:
            return {}
        try:
            parcel = objects.pack_objects(self._objects)
        except Exception as error:
            raise self._refusal(error) from error

        def named(_: str, leaf: Any) -> Any:
            is_pending = isinstance(leaf, str) and leaf.startswith(f"{_PENDING}:")
            return leaf.replace(_PENDING, parcel.file) if is_pending else leaf

        values.update(map_leaves(values, named))
        return {parcel.file: parcel.data}

    def _refusal(self, error: Exception) -> InputError:
        faulty = next((name for name, value in self._objects.items() if not objects.can_carry(value)), None)
        name = faulty or next(iter(self._objects))
        culprit = objects.culprit(self._objects[name])
        subject = f"it uses {culprit}, which" if culprit else "it"
        return InputError(
            f"{name} cannot be sent to workers or saved with the run: {subject} cannot be pickled ({error}). "
            "Create such a thing inside the class or function, not outside it.",
            self._keys[name],
        )


def _library_name(value: Any) -> str | None:
    """The reference to a class or function that every node has installed."""
    module = getattr(value, "__module__", None)
    name = getattr(value, "__qualname__", "")
    if name in gym.wrappers.__all__ and str(module).startswith("gymnasium.wrappers."):
        return name if getattr(gym.wrappers, name) is value else f"{module}:{name}"
    if is_library(module) and getattr(sys.modules.get(str(module)), name, None) is value:
        return f"{module}:{name}"
    return None
