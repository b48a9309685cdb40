"""Kwargs with their types, in a form that JSON and YAML can hold.

A tuple is `{"!tuple": [...]}`, a path is `{"!path": "..."}` and an array is `{"!array": [dtype, values]}`.
A key that is not text is `!` and its JSON, as in `!0`.
"""

import contextlib
import copy
import inspect
import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from raywm.errors import InputError
from raywm.user_code import folder, variables
from raywm.user_code.importing import resolve
from raywm.user_code.mentions import XML_SUFFIXES
from raywm.user_code.objects import OBJECTS

TUPLE = "!tuple"
PATH = "!path"
ARRAY = "!array"
_TYPED_KEY = re.compile(r"!(-?\d+(\.\d+)?(e[-+]?\d+)?|true|false|null)")


def encode_key(key: str | float | None) -> str:
    return key if isinstance(key, str) else f"!{json.dumps(key)}"


def decode_key(key: Any) -> Any:
    return json.loads(key[1:]) if isinstance(key, str) and _TYPED_KEY.fullmatch(key) else key


def as_written(kwargs: Mapping[str, Any], callee: Callable[..., Any] | None = None) -> dict[str, Any]:
    """Arguments for one call, which shares none of them with another.

    YAML has only lists, so a list becomes a tuple where the signature of `callee` asks for one.
    """
    values = {name: _decode(value) for name, value in kwargs.items()}
    lists = [name for name, value in values.items() if isinstance(value, list)]
    if lists and callee:
        with contextlib.suppress(TypeError, ValueError):  # Some callables have no signature.
            parameters = inspect.signature(callee).parameters
            values |= {name: _as_wanted(values[name], parameters[name]) for name in lists if name in parameters}
    return values


def instantiate(reference: str, protocol: type, key: str, /, *arguments: Any, **kwargs: Any) -> Any:
    """Build a user's member of a seam, and check that it has all that the seam's protocol asks for."""
    kind = resolve(reference, key)
    kwargs = as_written(kwargs, kind)
    try:
        inspect.signature(kind).bind(*arguments, **kwargs)
    except TypeError as error:
        raise InputError(f"{reference} cannot be built as a {protocol.__name__}: {error}.", key) from None
    # A watcher works on the caller's side, where a relative path means the caller's folder.
    with contextlib.nullcontext() if key.startswith("watchers") else folder.inside():
        member = kind(*arguments, **kwargs)
    required = [name for name in (*vars(protocol), *inspect.get_annotations(protocol)) if not name.startswith("_")]
    missing = [name for name in required if not hasattr(member, name)]
    if missing:
        raise InputError(f"{reference} is not a {protocol.__name__}: it lacks {', '.join(missing)}.", key)
    return member


def _as_wanted(value: list[Any], parameter: inspect.Parameter) -> Any:
    annotation = str(parameter.annotation).lower()
    has_tuple_default = isinstance(parameter.default, tuple)
    if not (has_tuple_default or "tuple" in annotation) or re.search(r"list|sequence|iterable", annotation):
        return value
    holds_tuples = has_tuple_default and any(isinstance(item, tuple) for item in parameter.default)
    if holds_tuples or annotation.count("tuple[") > 1:
        return tuple(tuple(item) if isinstance(item, list) else item for item in value)
    return tuple(value)


def _decode(value: Any) -> Any:
    if isinstance(value, dict):
        if list(value) == [TUPLE]:
            return tuple(_decode(value[TUPLE]))
        if list(value) == [PATH]:
            return Path(_decode(value[PATH]))
        if list(value) == [ARRAY]:
            dtype, values = value[ARRAY]
            return np.array(values, dtype)
        return {decode_key(key): _decode(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_decode(item) for item in value)
    if isinstance(value, float):
        return float(value)  # The YAML reader marks some numbers with a subclass.
    if not isinstance(value, str):
        return value
    if variables.REFERENCE.search(value):
        return variables.expand(value)
    if OBJECTS.fullmatch(value.rpartition(":")[0]):
        return copy.deepcopy(resolve(value, "kwargs"))
    return _path_or_text(value)


def _path_or_text(text: str) -> str:
    """The name of a carried file stays as it is, if that finds the file from the working folder."""
    active = folder.active()
    if active is None or not text.isprintable() or not re.search(r"[./]", text):
        return text
    # Gymnasium's MuJoCo environments would look for a model among their own assets.
    if active.working and os.path.isfile(active.working / text) and not text.endswith(XML_SUFFIXES):
        return text
    return folder.locate(text)
