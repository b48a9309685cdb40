"""The settings reference, from the same source as the JSON Schema.

A key is listed once. Its owners are the algorithms that have it, or under `search` the methods.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator

from raywm.algorithms.registry import ALGORITHMS
from raywm.experiments.schema import SEEDS, TUNE, name_of, settings_schemas
from raywm.schedules import Schedule
from raywm.stored import Tree

Fields = dict[str, Tree]  # One key's field, by owner.

_HEAD = """# Settings

This page lists every key of an [experiment file](experiments.md), with the groups of keys last. Brackets give a key's
default, and the algorithms or search methods that have it if not all do. A key with no default is unset.
A [schedule](experiments.md#schedules) has `env_steps` or `iterations`. `raywm check` and the
[schema](experiments.md#editors) know each key's type and range.
"""
_EVERY, _SEVERAL = "Every algorithm", "Several algorithms"
_OWN = "file.py:Name"


def _branches(node: Tree) -> Iterator[Tree]:
    """A field, and each form that it or its items may take."""
    yield node
    for inner in (*node.get("anyOf", ()), *node.get("oneOf", ()), node.get("items")):
        if isinstance(inner, dict):
            yield from _branches(inner)


def _groups(field: Tree) -> list[str]:
    return [name_of(branch) for branch in _branches(field) if "$ref" in branch]


def _walk(definitions: Tree, name: str, prefix: str, owner: str, defaults: Tree) -> Iterator[tuple[str, str, Tree]]:
    """The dotted key, the owner and the field of each setting in a group. `defaults` outrank the fields' own."""
    for key, field in definitions[name]["properties"].items():
        field = field | {"required": key in definitions[name].get("required", ())}
        if key in defaults and "default" in field:
            field["default"] = defaults[key]
        if key == "method" and prefix == "search.":
            yield f"search.method: {field.get('const', _OWN)}", owner, {"description": field["description"]}
            continue
        yield prefix + key, owner, field
        usual = field["default"] if isinstance(field.get("default"), dict) else {}
        tag = field.get("discriminator", {}).get("propertyName")
        for group in _groups(field):
            if tag:
                method = definitions[group]["properties"][tag].get("const", _OWN)
                yield from _walk(definitions, group, f"{prefix}{key}.", method, {})
            elif group != Schedule.__name__:
                yield from _walk(definitions, group, f"{prefix}{key}.", owner, usual)


def _settings() -> dict[str, Fields]:
    roots, definitions = settings_schemas()
    settings: dict[str, Fields] = defaultdict(dict)
    for algorithm in ALGORITHMS:
        for key, owner, field in _walk(definitions, roots[algorithm], "", algorithm, {}):
            settings[key][owner] = field
        settings["seeds"][algorithm] = {"description": SEEDS}
        settings["tune"][algorithm] = {"description": TUNE}
        for key, owner, field in _walk(definitions, roots["tune"], "tune.", algorithm, {}):
            settings[key][owner] = field
    for key, fields in settings.items():
        group, _, name = key.partition(".")
        if group in settings.get(name, ()):  # The group is named after an algorithm, and has that one's key.
            settings[key] = {owner: {"description": f"As for `algorithm: {group}`."} for owner in fields}
    return settings


def _literal(value: object) -> str:
    if isinstance(value, float):
        return f"`{value:g}`"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _default(field: Tree) -> str:
    if field.get("required"):
        return "required"
    usual = field.get("default")
    return "" if usual is None or isinstance(usual, dict) else _literal(usual)


def _meaning(field: Tree) -> str:
    """The description, with the choices that neither it nor the default names."""
    text = " ".join(field["description"].split())
    choices: list[object] = []
    for branch in _branches(field):
        choices += branch.get("enum", [branch["const"]] if "const" in branch else [])
    if choices and any(branch.get("type") == "boolean" for branch in _branches(field)):
        choices += [True, False]
    if any(_literal(choice) not in text + _default(field) for choice in choices):
        text += f" Choices: {', '.join(map(_literal, choices))}."
    return text


def _owners_by_text(texts: dict[str, str]) -> dict[str, str]:
    """Each distinct text, and the owners that it is for. The commonest comes first."""
    owners = defaultdict(list)
    for owner, text in texts.items():
        owners[text].append(owner)
    return {text: ", ".join(owners[text]) for text in sorted(owners, key=lambda text: -len(owners[text]))}


def _entry(fields: Fields, everyone: set[str]) -> str:
    """What follows a key's name. Owners go unnamed only where they are all the rest of the section's."""
    defaults = _owners_by_text({owner: _default(field) for owner, field in fields.items()})
    notes = [f"{owners}: {default or 'unset'}" if any(defaults) else owners for default, owners in defaults.items()]
    if set(fields) >= everyone:
        notes[0] = next(iter(defaults))
    if any(Schedule.__name__ in _groups(field) for field in fields.values()):
        notes.append("takes a schedule")
    brackets = f" ({'; '.join(filter(None, notes))})" if any(notes) else ""
    meaning, *others = _owners_by_text({owner: _meaning(field) for owner, field in fields.items()}).items()
    return f"{brackets}: {meaning[0]}" + "".join(f"\n  - In {owners}: {text}" for text, owners in others)


def _heading(key: str, fields: Fields, groups: Iterable[str]) -> str:
    group = key.partition(".")[0]
    if group in groups:
        return f"`{group}`"
    if len(fields) == 1:
        return next(iter(fields))
    return _EVERY if len(fields) == len(ALGORITHMS) else _SEVERAL


def _section(heading: str, settings: dict[str, Fields]) -> str:
    group = heading.strip("`")
    owners = {owner for key, fields in settings.items() if key != group for owner in fields}
    lines = defaultdict(list)  # Keys that read the same, such as `tasks.mass` and `tasks.test.mass`, share a line.
    for key, fields in settings.items():
        everyone = set(ALGORITHMS) if key == group else owners
        if key.startswith("search.method"):  # Its name says which method it is for.
            everyone = set(fields)
        lines[_entry(fields, everyone)].append(f"`{key}`")
    return f"## {heading}\n\n" + "".join(f"- {', '.join(keys)}{entry}\n" for entry, keys in lines.items())


def settings_reference() -> str:
    settings = _settings()
    groups = [key for key in settings if any(other.startswith(f"{key}.") for other in settings) and "." not in key]
    groups.sort(key=lambda group: -len(settings[group]))
    headings = (_EVERY, _SEVERAL, *ALGORITHMS, *(f"`{group}`" for group in groups))
    sections: dict[str, dict[str, Fields]] = {heading: {} for heading in headings}
    for key, fields in settings.items():
        sections[_heading(key, fields, groups)][key] = fields
    return "\n".join([_HEAD, *(_section(heading, keys) for heading, keys in sections.items() if keys)])
