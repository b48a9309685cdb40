"""The JSON Schema of experiment files, made from the settings classes."""

import ast
import copy
import functools
import inspect
import itertools
import json
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from raywm import user_code
from raywm.algorithms.experiment import Experiment
from raywm.algorithms.registry import ALGORITHMS
from raywm.experiments.search_space import FIXED, TuneSettings
from raywm.stored import Tree

SEEDS = "One trial for each of these seeds, in place of `seed`."
TUNE = "How search spaces are searched."


class _Described(GenerateJsonSchema):
    """Docstrings in place of titles. Pydantic would read them on import, which doubles the time to start a command."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> Tree:
        described = super().model_schema(schema)
        kind = schema["cls"]
        for name, field in kind.model_fields.items():
            owner = next(each for each in kind.__mro__ if name in inspect.get_annotations(each))
            if text := _docstrings(owner).get(name):
                described["properties"][field.alias or name]["description"] = text
        return described


@functools.cache
def _classes_in(file: str) -> dict[str, ast.ClassDef]:
    module = ast.parse(Path(file).read_bytes())
    return {node.name: node for node in module.body if isinstance(node, ast.ClassDef)}


def _docstrings(kind: type) -> dict[str, str]:
    """By field, the string that follows it."""
    found = {}
    for pair in itertools.pairwise(_classes_in(inspect.getfile(kind))[kind.__name__].body):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
    return found


def name_of(reference: Tree) -> str:
    return reference["$ref"].rpartition("/")[2]


def settings_schemas() -> tuple[dict[str, str], Tree]:
    """Pydantic's own view: the definition of each algorithm (and of `shared` and `tune`), and all definitions."""
    classes = {name: user_code.resolve(entry.experiment, "algorithm") for name, entry in ALGORITHMS.items()}
    classes |= {"shared": Experiment, "tune": TuneSettings}
    references, whole = models_json_schema(
        [(each, "validation") for each in classes.values()], schema_generator=_Described
    )
    return {name: name_of(references[each, "validation"]) for name, each in classes.items()}, whole["$defs"]


def _ref(name: str) -> Tree:
    return {"$ref": f"#/definitions/{name}"}


def _space() -> Tree:
    listed = {"type": "array", "minItems": 1}
    ends = {"type": "array", "minItems": 2, "maxItems": 2, "items": {"anyOf": [{"type": "number"}, _ref("digits")]}}
    kinds = {
        "grid": listed | {"description": "Try each of these values."},
        "choice": listed | {"description": "Draw one of these values."},
        "uniform": ends | {"description": "Draw from [low, high]."},
        "loguniform": ends | {"description": "Draw from [low, high], evenly in the logarithm."},
        "randint": ends | {"description": "Draw a whole number from low to high, both included."},
    }
    return {
        "type": "object",
        "properties": kinds,
        "additionalProperties": False,
        "minProperties": 1,
        "maxProperties": 1,
    }


def _as_typed(node: Any, definitions: Tree) -> Any:
    """Admit the short forms that the validators take, and speak draft 7, which every editor knows."""
    if not isinstance(node, dict):
        return node
    node = {key: value for key, value in node.items() if key != "title"}
    discriminator = node.pop("discriminator", None)
    if discriminator:
        tag = discriminator["propertyName"]
        node["anyOf"] = []
        for branch in node.pop("oneOf"):
            # The first branch, OpenES, is what a search with no method gets, so only it may leave its tag out.
            node["anyOf"].append({"allOf": [branch], "required": [tag]} if node["anyOf"] else branch)
    if "prefixItems" in node:
        node["items"] = node.pop("prefixItems")
    for key in ("items", "additionalProperties", "anyOf", "allOf"):
        inner = node.get(key)
        if isinstance(inner, list):
            node[key] = [_as_typed(each, definitions) for each in inner]
        elif key in node:
            node[key] = _as_typed(inner, definitions)
    notes = {key: node.pop(key) for key in ("description", "default") if key in node}
    forms = _forms(node, definitions)
    if forms == [node] and "$ref" not in node:
        return notes | node
    return notes | {"anyOf": forms}


def _forms(node: Tree, definitions: Tree) -> list[Tree]:
    """The ways in which a value may be written."""
    if "$ref" in node:
        name = name_of(node)
        has_only_an_id = definitions[name].get("required") == ["id"]
        return [_ref(name), {"type": "string"}] if has_only_an_id else [_ref(name)]
    if node.get("type") in ("integer", "number"):
        return [node, _ref("digits")]
    values = node.get("additionalProperties")
    if isinstance(values, dict) and values.get("type") == "array":
        # One range may stand for all the names.
        return [node, values]
    return [node]


def _widen(node: Tree, *more: Tree) -> Tree:
    notes = {key: value for key, value in node.items() if key in ("description", "default")}
    rest = {key: value for key, value in node.items() if key not in notes}
    return notes | {"anyOf": [*(rest["anyOf"] if list(rest) == ["anyOf"] else [rest]), *more]}


def experiment_schema() -> Tree:
    roots, plain = settings_schemas()
    common = plain[roots["shared"]]["properties"]
    fixed = {name_of(field) for key, field in common.items() if key in FIXED and "$ref" in field}
    definitions = copy.deepcopy(plain)
    for name, definition in definitions.items():
        definition.pop("title", None)
        fields = definition["properties"]
        top = name in roots.values()
        for key, field in fields.items():
            fields[key] = _as_typed(field, plain)
            if name not in (*fixed, roots["tune"]) and not (top and key in FIXED):
                fields[key] = _widen(fields[key], _ref("space"))
        if top and name != roots["tune"]:
            seed = {key: value for key, value in fields["seed"].items() if key == "anyOf"}
            fields["seeds"] = {"description": SEEDS, "type": "array", "items": seed, "minItems": 1, "uniqueItems": True}
            fields["tune"] = {"description": TUNE, "allOf": [_ref(roots["tune"])]}
            fields["$schema"] = {"type": "string"}
    shared = definitions.pop(roots["shared"])["properties"]
    shared["algorithm"] = {
        "description": shared["algorithm"]["description"],
        "anyOf": [{"enum": list(ALGORITHMS)}, {"type": "string", "pattern": ":"}, _ref("space")],
    }
    # Editors read 1_000_000, and some read 1e6, as text.
    digits = {"type": "string", "pattern": r"^[-+]?[0-9][0-9_]*(\.[0-9_]*)?([eE][-+]?[0-9]+)?$"}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "raywm experiment",
        "type": "object",
        "required": ["algorithm", "env", "stop"],
        "properties": {key: shared[key] for key in ("algorithm", "env", "stop", "seed", "seeds", "workers", "tune")},
        "not": {"required": ["seed", "seeds"]},
        "allOf": [
            {"if": {"properties": {"algorithm": {"const": name}}, "required": ["algorithm"]}, "then": _ref(roots[name])}
            for name in ALGORITHMS
        ],
        "definitions": definitions | {"space": _space(), "digits": digits},
    }


def schema_text() -> str:
    """With one setting a line, so that a change to the settings makes a small diff."""

    def text(node: Any, depth: int) -> str:
        if depth == 4 or not isinstance(node, dict):
            return json.dumps(node)
        lines = (f"{' ' * (depth + 1)}{json.dumps(key)}: {text(value, depth + 1)}" for key, value in node.items())
        return "{\n" + ",\n".join(lines) + f"\n{' ' * depth}}}"

    return text(experiment_schema(), 0) + "\n"
