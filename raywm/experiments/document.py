"""An experiment's values before they are checked, each with the place where it was written."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from raywm.errors import InputError
from raywm.experiments.yaml_text import Reader, decode, tidy_key

MAX_BYTES = 256 * 2**10
SPACES = ("grid", "choice", "uniform", "loguniform", "randint")
# What YAML would read as an anchor, a list, a mapping or a comment, but is a path or a name in an override.
_YAML_SYNTAX = r"^[*&!|>%@`#?,]|^-([^\d.]|$)|: |:$| #"


@dataclass
class Document:
    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)  # dotted key -> "file:line", or the override that set it

    def set(self, key: str, value: Any, origin: str) -> None:
        """Set a dotted key. A group of settings is merged into the one that is there; null removes a key."""
        *parents, last = key.split(".")
        group = self.values
        for depth, part in enumerate(parents, 1):
            parent = ".".join(parents[:depth])
            if part == "env" and isinstance(group.get(part), str):
                group[part] = {"id": group[part]}
            if group.get(part) is None or is_space(group[part], parent):
                group[part] = {}
            group = group[part]
            if not isinstance(group, dict):
                raise InputError(f"{origin}: {parent} is a value, not a group of settings.")
        self.origins[key] = origin
        if isinstance(value, dict) and isinstance(group.get(last), dict) and not is_space(value, key):
            for name, inner in value.items():
                self.set(f"{key}.{name}", inner, origin)
        elif value is None and "kwargs" not in parents:
            group.pop(last, None)
        else:
            group[last] = value

    def locate(self, error: InputError) -> InputError:
        """The same error, led by the place where its key was written."""
        parts = error.key.split(".") if error.key else []
        keys = (".".join(parts[:count]) for count in range(len(parts), -1, -1))
        origin = next((self.origins[key] for key in keys if key in self.origins), None)
        return InputError(f"{origin}: {error}") if origin and error.key else error


def is_space(value: Any, key: str = "") -> bool:
    """Whether the value of a dotted key is a search space, such as `{grid: [1, 2]}`."""
    if not isinstance(value, dict) or len(value) != 1:
        return False
    ((kind, options),) = value.items()
    if kind not in SPACES:
        return False
    # A user's own argument may be called `grid`, so under kwargs only what could be searched is a space.
    *parents, last = key.split(".")
    if last == "kwargs":
        return isinstance(options, list) and bool(options) and all(isinstance(each, dict) for each in options)
    return isinstance(options, list) or "kwargs" not in parents


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 10} KiB, the limit for an experiment file.")
    reader = Reader(decode(data), str(path))
    values = reader.read()
    if not isinstance(values, dict):
        raise InputError(f"{path}:1: an experiment is a set of `key: value` lines, with algorithm, env and stop.")
    values.pop("$schema", None)
    return Document(values, {"": f"{path}:1", **reader.origins})


def parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    parts = key.strip().split(".")
    if not equals or not all(parts):
        raise InputError(f"{text!r} is not an override. Write key=value, as in search.sigma=0.05.")
    path: tuple[str, ...] = ()
    for part in parts:
        path = (*path, tidy_key(part, path))
    if not value.strip():
        raise InputError(f"{text}: has no value. Give one, or write {key}=null to remove it.")
    if value.strip()[0] not in "[{\"'" and re.search(_YAML_SYNTAX, value.strip()):
        value = json.dumps(value)
    return ".".join(path), Reader(value, text, numbered=False).read(path)
