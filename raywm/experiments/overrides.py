"""Changing an experiment's values before they are parsed."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from raywm.experiments.document import Document, parse_override
from raywm.search.settings import settings_class
from raywm.stored import Tree, map_leaves

Overrides = Mapping[str, Any] | Iterable[str] | None
INPUT_KEYS = ("policy.init", "world_model.from", "data")  # settings that name a file or folder to read at the start


def apply_overrides(document: Document, overrides: Overrides) -> list[str]:
    """Apply `key=value` strings or a mapping of dotted keys, and give the keys."""
    if isinstance(overrides, Mapping):
        changes = [(key, plain_values(value), f"override {key}") for key, value in overrides.items()]
    else:
        changes = [(*parse_override(text), text) for text in overrides or ()]
    for key, value, _ in changes:
        if key == "search.method" or (key == "search" and isinstance(value, dict) and "method" in value):
            _drop_other_methods_keys(document.values.get("search"), value["method"] if key == "search" else value)
    for key, value, origin in changes:
        if key in ("seed", "seeds"):
            document.values.pop("seeds" if key == "seed" else "seed", None)
        document.set(key, value, origin)
    return [key for key, _, _ in changes]


def _drop_other_methods_keys(search: Any, method: Any) -> None:
    """So that any experiment can be tried with another search. A misspelt key stays, and is refused."""
    if isinstance(search, dict):
        old, new = (settings_class(name) for name in (search.get("method", "openes"), method))
        for key in old.model_fields.keys() - new.model_fields.keys() if old and new else ():
            search.pop(key, None)


def plain_values(value: Any) -> Any:
    return map_leaves(
        value, lambda _, v: os.fspath(v) if isinstance(v, os.PathLike) else getattr(v, "tolist", lambda: v)()
    )


def change_inputs(values: Tree, change: Callable[[str], str]) -> None:
    """Rewrite each path under `INPUT_KEYS`, be it a value or in a search space."""
    for key in INPUT_KEYS:
        parent, _, name = key.rpartition(".")
        group = values.get(parent) if parent else values
        if isinstance(group, dict) and isinstance(group.get(name), dict) and "path" in group[name]:
            group, name = group[name], "path"  # Its other texts name columns.
        if isinstance(group, dict) and name in group:
            group[name] = map_leaves(group[name], lambda _, leaf: change(leaf) if isinstance(leaf, str) else leaf)
