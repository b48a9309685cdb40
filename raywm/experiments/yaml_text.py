"""YAML as people really save and type it, read with the line of every key, and written so that it reads back."""

import io
import json
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import RoundTripRepresenter
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from raywm import stored
from raywm.errors import InputError
from raywm.stored import Tree

KeyPath = tuple[str, ...]

MAX_DEPTH = 32
MAX_VALUES = 100_000
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep, which is the limit."
# The keys below these are the user's own, so their case is kept.
_VERBATIM = ("kwargs", "mass", "friction", "gear", "info")
_INTEGER = re.compile(r"[-+]?\d+(_\d+)*", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\d+(_\d+)*\.?(\d+(_\d+)*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_WORDS: dict[str, Any] = {"true": True, "false": False, "null": None, "~": None}
_WORDS |= {word: float(word.replace(".", "")) for word in (".inf", "+.inf", "-.inf", ".nan")}
_TYPED_KEY = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?|true|false", re.ASCII)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_GROUPED = re.compile(r"[-+]?(0\d+|[\d.]+([, '’]\d[\d.]*)+([eE][-+]?\d+)?|[1-9]\d{0,2}(\.\d{3}){2,})")
_SPACE_LIKE = "\t\xa0\u2007\u2009\u202f\u3000"
_INVISIBLE = "\u200b\u200e\u200f\u2060\ufeff"
_QUOTED_OR_ODD_SPACE = re.compile(rf"""("(?:\\.|[^"\\])*"|'[^']*')|([{_SPACE_LIKE}])|[{_INVISIBLE}]""")
# No setting types the values in kwargs, so text that was meant as something else would reach the environment.
_NOT_MEANT_AS_TEXT = {
    r"yes|no|on|off": "true or false",
    r"none": "null",
    r"[-+]?(inf|infinity|nan)": ".inf, -.inf or .nan",
    r"([-+]?[\d._]*\d(e[-+]?\d+)?|true|false|null)([,;]|#.*)": "the value alone",
    r"[-+]?[\d._,]*\d ?[%km]|0x[\da-f]+|\d+/\d+|\(.*\d.*\)|\([-\d.]+": "a plain number or a [list]",
}


class MaybeThousands(float):
    """Written like 10.000, which is ten thousand in much of the world. Refused where a count is wanted."""

    may_be_thousands = True


def tidy_key(key: str, path: KeyPath, quoted: bool = False) -> str:
    """A key as settings hold it. In a kwarg's dict, one that is not text is marked as `user_code.as_written` reads."""
    if "kwargs" in path[:-1] and not quoted and _TYPED_KEY.fullmatch(key):
        return f"!{key}"
    if any(part in _VERBATIM for part in path):
        return key
    return key.strip().lower().replace("-", "_")


def decode(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace")


class Reader:
    def __init__(self, text: str, name: str, numbered: bool = True) -> None:
        self._text = text
        self._name = name
        self._numbered = numbered
        self._count = 0
        self.origins: dict[str, str] = {}

    def _at(self, line: int) -> str:
        return f"{self._name}:{line + 1}" if self._numbered else self._name

    def _fault(self, node: Node, path: KeyPath, message: str) -> InputError:
        parts = (self._at(node.start_mark.line), ".".join(path[:6]), message)
        return InputError(": ".join(part for part in parts if part))

    def _written(self, node: Node) -> str:
        return self._text[node.start_mark.index : node.end_mark.index]

    def read(self, path: KeyPath = ()) -> Any:
        lines = re.split(r"\r\n?|\n", self._text)
        self._text = "\n".join(self._with_plain_spaces(number, line) for number, line in enumerate(lines))
        too_deep = InputError(f"{self._at(0)}: {_TOO_DEEP}")
        if re.search(rf"([\[{{]\s*){{{MAX_DEPTH}}}", self._text):
            raise too_deep
        try:
            node = YAML(typ="safe", pure=True).compose(self._text)
        except RecursionError:
            raise too_deep from None
        except YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            line = mark.line if mark else self._text.count("\n", 0, getattr(error, "position", 0))
            problem = getattr(error, "problem", None) or str(error).splitlines()[0]
            unquoted = re.search(r"[^\"']\$\{env:", lines[min(line, len(lines) - 1)])
            remedy = 'Inside braces, write "${env:NAME}" in quotes.' if unquoted else "Check indentation and brackets."
            raise InputError(f"{self._at(line)}: not valid YAML: {problem}. {remedy}") from None
        return node and self._value(node, path)

    def _with_plain_spaces(self, number: int, line: str) -> str:
        """Tabs and no-break spaces are plain spaces, except where tabs set a block's depth. Zero-width marks go."""
        stray = re.match(r"\s*(```|//|/\*)", line)
        if stray and self._numbered:
            raise InputError(f"{self._at(number)}: {stray[1]} is not YAML. Remove the line; comments start with #.")
        content = line.lstrip()
        indent = line.removesuffix(content)
        if "\t" in indent and content and content[0] != "#" and not self._text.lstrip().startswith("{"):
            raise InputError(f"{self._at(number)}: a tab indents this line, so its depth is unclear. Use spaces.")
        return _QUOTED_OR_ODD_SPACE.sub(lambda found: found[1] or (" " if found[2] else ""), line)

    def _value(self, node: Node, path: KeyPath) -> Any:
        self._count += 1
        if len(path) > MAX_DEPTH:
            raise self._fault(node, path, _TOO_DEEP)
        if self._count > MAX_VALUES:
            message = f"with its aliases expanded, this holds more than {MAX_VALUES:,} values, the limit."
            raise self._fault(node, (), message)
        tag = re.match(r"(&\S+\s+)?(!\S*)", self._text[node.start_mark.index : node.start_mark.index + 200])
        if tag:
            raise self._fault(node, path, f"the tag {tag[2]} is not supported. Remove it, and quote text.")
        if isinstance(node, MappingNode):
            return self._mapping(node, path)
        if isinstance(node, SequenceNode):
            return self._sequence(node, path)
        assert isinstance(node, ScalarNode)
        if "\ufffd" in self._written(node):
            raise self._fault(node, path, "this value is not UTF-8 text. Save the file as UTF-8.")
        return _quoted(node.value, path) if node.style else self._unquoted(node, path)

    def _sequence(self, node: SequenceNode, path: KeyPath) -> list[Any]:
        written = self._written(node)
        flat = node.flow_style and all(isinstance(item, ScalarNode) and not item.style for item in node.value)
        if flat and re.search(r"\d,\d", written) and re.search(r",\s", written):
            raise self._fault(node, path, f"{written} may hold decimal commas. Use points, and a space after commas.")
        return [self._value(item, (*path, str(index))) for index, item in enumerate(node.value)]

    def _mapping(self, node: MappingNode, path: KeyPath) -> dict[str, Any]:
        values: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for name, inner in node.value:
            if not isinstance(name, ScalarNode):
                raise self._fault(name, path, "a key must be a plain name.")
            if name.value == "<<":
                for base in inner.value if isinstance(inner, SequenceNode) else [inner]:
                    if not isinstance(base, MappingNode):
                        raise self._fault(name, path, "<< merges groups of settings only.")
                    inherited = self._value(base, (*path, "<<")) | inherited
                continue
            key = tidy_key(name.value, path, quoted=bool(name.style))
            dotted = ".".join((*path, key))
            if key in values:
                raise self._fault(name, (*path, key), f"is given twice, first at {self.origins[dotted]}. Keep one.")
            if isinstance(inner, ScalarNode) and not inner.value and not inner.style:
                if node.flow_style and name.value[:1].isdigit() and values:
                    raise self._fault(name, (*path, list(values)[-1]), "has a comma in its number. Write 0.5 or 1000.")
                if node.flow_style and re.search("[:=]", key):
                    raise self._fault(name, path, f"{name.value} needs a colon and a space, as in name: value.")
                raise self._fault(name, (*path, key), "has no value. Give one, or remove the line.")
            self.origins[dotted] = self._at(name.start_mark.line)
            values[key] = self._value(inner, (*path, key))
        return inherited | values

    def _unquoted(self, node: Node, path: KeyPath) -> Any:
        text = node.value.replace("\u2212", "-")
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if _GROUPED.fullmatch(text):
            raise self._fault(node, path, f"{text} is ambiguous: a decimal comma? Write 0.5 or 1_000, or quote text.")
        if _INTEGER.fullmatch(text) and len(text) < 400:
            return int(text)
        if _FLOAT.fullmatch(text):
            return _number(text, path)
        if text.startswith(tuple("“”„‘’«")):
            raise self._fault(node, path, f'{text} has typographic quotes. Use straight ones ("), or none.')
        if "kwargs" in path:
            for pattern, meant in _NOT_MEANT_AS_TEXT.items():
                if re.fullmatch(pattern, text, re.IGNORECASE):
                    message = f'{text} would be passed on as text. Write {meant}, or quote "{text}".'
                    raise self._fault(node, path, message)
        return node.value


def _number(text: str, path: KeyPath) -> float:
    if _THOUSANDS.fullmatch(text):
        return MaybeThousands(text)
    value = float(text)
    if "kwargs" in path:
        return value
    # A setting knows its own type, so there 1e6 may be a count.
    if re.fullmatch(r"[-+]?[\d.]+[eE]\+?\d+", text) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return value


def _quoted(text: str, path: KeyPath) -> Any:
    if _THOUSANDS.fullmatch(text) and "kwargs" not in path:
        return MaybeThousands(text)  # Pydantic would read "10.000" as 10.
    # JSON writes a character outside the basic plane as two escapes.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def write_yaml(path: Path, values: Tree, comment: str) -> None:
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    in_quotes = RoundTripRepresenter.represent_double_quoted_scalarstring
    yaml.representer.add_representer(DoubleQuotedScalarString, in_quotes)
    yaml.width = 4096
    text = io.StringIO()
    yaml.dump(stored.map_leaves(values, _representable), text)
    stored.write_atomic(path, f"# {comment}\n{text.getvalue()}".encode())


def _representable(_: str, leaf: Any) -> Any:
    if isinstance(leaf, str):  # The reader would refuse "no" or "010" without quotes.
        return DoubleQuotedScalarString(leaf)
    return float(leaf) if isinstance(leaf, float) else leaf
