"""The settings reference, from the same source as the JSON Schema."""

import json
from collections.abc import Iterator
from typing import Any

from raywm.algorithms.registry import ALGORITHMS
from raywm.experiments.schema import SEEDS, TUNE, name_of, settings_schemas
from raywm.stored import Tree

_HEAD = """# Settings

Every setting of an [experiment file](experiments.md), with its default. `raywm schema --out docs/settings.md` writes
this page from the settings classes, so make changes in their docstrings.
"""
_WORDS = {"integer": "integer", "number": "number", "string": "text", "boolean": "`true`, `false`", "null": "`null`"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def _literal(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _values(node: Tree) -> str:
    branches = node.get("anyOf") or node.get("oneOf")
    if branches:
        return ", ".join(dict.fromkeys(map(_values, branches)))
    if "$ref" in node:
        return "group"
    if "const" in node or "enum" in node:
        return ", ".join(map(_literal, node.get("enum") or [node["const"]]))
    if node.get("type") == "array":
        fixed = node.get("prefixItems")
        return f"list of {len(fixed)} ({_values(fixed[0])})" if fixed else f"list ({_values(node['items'])})"
    if node.get("type") == "object":
        return "mapping"
    limits = [(sign, node[key]) for key, sign in _BOUNDS.items() if key in node and node[key] < 2**62]
    bounds = " and ".join(f"{sign} {int(limit) if limit == int(limit) else limit:,}" for sign, limit in limits)
    return f"{_WORDS.get(node.get('type', ''), 'any')} {bounds}".strip()


def _groups(node: Tree) -> Iterator[str]:
    if "$ref" in node:
        yield name_of(node)
    for inner in (*node.get("anyOf", ()), *node.get("oneOf", ()), node.get("items")):
        if isinstance(inner, dict):
            yield from _groups(inner)


def _with_default(field: Tree, defaults: Any, key: str) -> Tree:
    """The default of a whole group outranks that of one of its fields."""
    is_outranked = isinstance(defaults, dict) and key in defaults and "default" in field
    return field | {"default": defaults[key]} if is_outranked else field


def _row(key: str, field: Tree, required: bool) -> str:
    usual = field.get("default")
    if required:
        default = "required"
    elif isinstance(usual, dict):
        default = f"`method: {usual['method']}`" if "method" in usual and "oneOf" in field else ""
    else:
        default = _literal(usual) if "default" in field else ""
    meaning = " ".join(field.get("description", "").split()).replace("|", "\\|")
    return f"| `{key}` | {_values(field)} | {default} | {meaning} |"


def _table(rows: list[str]) -> str:
    return "\n".join(["| Setting | Values | Default | Meaning |", "|---|---|---|---|", *rows]) + "\n"


def settings_reference() -> str:
    roots, definitions = settings_schemas()
    shared = definitions[roots["shared"]]["properties"]
    described: dict[tuple[str, ...], str] = {}  # a group's rows, and the section that holds them

    def tables(section: str, prefix: str, name: str, title: str = "", defaults: Any = None) -> Iterator[str]:
        """A group's table, then those of the groups inside it. A table that has been given is only pointed to."""
        fields = definitions[name]["properties"]
        required = definitions[name].get("required", ())
        if not prefix and section in ALGORITHMS:
            fields = {key: field for key, field in fields.items() if field != shared.get(key)}
        fields = {key: _with_default(field, defaults, key) for key, field in fields.items()}
        rows = [_row(prefix + key, field, key in required) for key, field in fields.items()]
        if not prefix and section not in ALGORITHMS:
            rows += [f"| `seeds` | list (integer ≥ 0) | | {SEEDS} |", f"| `tune` | group | | {TUNE} |"]
        home = described.get(tuple(rows))
        if prefix and home:
            yield f"{title}: as under [{home}](#{home.lower().replace(' ', '-')}).\n"
            return
        described[tuple(rows)] = section
        yield (f"### {title}\n\n" if title else "") + _table(rows)
        for key, field in fields.items():
            tag = field.get("discriminator", {}).get("propertyName")
            for inner in _groups(field):
                heading = f"`{prefix}{key}`"
                usual = field.get("default")
                if tag:
                    value = definitions[inner]["properties"][tag].get("const", "file.py:Name")
                    heading += f" with `{tag}: {value}`"
                    usual = usual if usual and usual[tag] == value else None
                yield from tables(section, f"{prefix}{key}.", inner, heading, usual)

    parts = [_HEAD, "## Every algorithm\n", *tables("Every algorithm", "", roots["shared"])]
    parts += tables("Every algorithm", "tune.", roots["tune"], "`tune`")
    for algorithm in ALGORITHMS:
        parts += [f"## {algorithm}\n", *tables(algorithm, "", roots[algorithm])]
    return "\n".join(parts)
