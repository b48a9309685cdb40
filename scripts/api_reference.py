"""Writes docs/api.md from the docstrings of the public names: python -m scripts.api_reference"""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import raywm

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
HEAD = """# Python reference

The names in `raywm`. [Python and notebooks](python.md) shows them in use.
"""
METHODS = {
    "Run": ("metrics", "status", "ranking", "policy", "model", "evaluate", "plot", "video", "export"),
    "Policy": ("reset", "act", "adapt", "save"),
    "VectorModel": ("predict", "save"),
    "FrameModel": ("encode", "decode", "wrap", "save"),
}


def _call(name: str, function: Any) -> str:
    """The call as a user writes it, without `self` or the types."""
    signature = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return f"{name}{signature.replace(parameters=parameters, return_annotation=signature.empty)}"


def _section(name: str, member: Any) -> str:
    text = inspect.getdoc(member)
    if not text:
        raise ValueError(f"{name} is public, and has no docstring.")
    call = _call(name, member) if inspect.isfunction(member) else None
    if "." in name:  # A method is an item under its class.
        return f"- `{call or name}`: {' '.join(text.split())}\n"
    return f"## `{name}`\n\n" + (f"`{call}`\n\n" if call else "") + f"{text}\n"


def _sections() -> Iterator[str]:
    for name in raywm.__all__:
        member = getattr(raywm, name)
        yield _section(name, member)
        for method in METHODS.get(name, ()):
            yield _section(f"{name}.{method}", getattr(member, method))


def page() -> str:
    return "\n".join([HEAD, *_sections()])


if __name__ == "__main__":
    PAGE.write_text(page())
