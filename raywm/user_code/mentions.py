"""What a module or a robot's model says about other files, read without running it."""

import ast
import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

XML_SUFFIXES = (".xml", ".mjcf", ".urdf", ".sdf")


@dataclass
class Mentions:
    texts: list[str] = field(default_factory=list)  # Each may be a path or `module:Name`.
    modules: list[str] = field(default_factory=list)  # A relative import keeps its leading dots.


def in_python(source: bytes) -> Mentions:
    found = Mentions()
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return found  # Importing the file will say what is wrong.
    for node in (node for statement in tree.body if not _is_script_only(statement) for node in ast.walk(statement)):
        if isinstance(node, ast.Import):
            found.modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = "." * node.level + (node.module or "")
            separator = "." if node.module else ""
            found.modules += [base, *(base + separator + alias.name for alias in node.names)]
        elif parts := _literal_ending(node):
            # Where a path is built or opened, even a bare word is one.
            found.texts.append(parts[0] if isinstance(node, ast.Constant) else os.path.join(".", *parts))
    return found


def _is_script_only(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) == "__name__ == '__main__'"


def _literal_ending(node: ast.AST) -> list[str]:
    """The parts that are spelt out at the end of a path, as in `HERE / "maps" / "town.csv"`."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return [node.value]
    operands: list[ast.expr] = []
    if isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) in ("join", "Path"):
        operands = node.args
    elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "open":
        operands = node.args[:1]
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        operands = [node.left, node.right]
    parts: list[str] = []
    for operand in reversed(operands):
        parts = _literal_ending(operand) + parts
        if not isinstance(operand, ast.Constant):
            break
    return parts


def in_model(path: Path) -> list[Path]:
    """The includes and assets of an MJCF or URDF file. One that it names by an absolute path stays where it is."""
    if not re.search(rb"<(mujoco|robot)\b", path.read_bytes()):
        return []
    names: list[str] = []
    with contextlib.chdir(path.parent):
        for find in (_as_mujoco_lists, _as_mujoco_parses, _as_urdf_names):
            with contextlib.suppress(Exception):  # Loading the model will say what is wrong.
                names.extend(find(path.name))
    return [path.parent / name for name in names if not os.path.isabs(name) and os.path.isfile(path.parent / name)]


def _as_mujoco_lists(file: str) -> list[str]:
    import mujoco

    return mujoco.mju_getXMLDependencies(file)


def _as_mujoco_parses(file: str) -> Iterator[str]:
    """MuJoCo's list lacks a URDF's meshes, and assets that lie beside the included file that names them."""
    import mujoco

    spec = mujoco.MjSpec.from_file(file)
    assets = [(spec.meshdir, each.file) for each in (*spec.meshes, *spec.hfields, *spec.skins)]
    assets += [(spec.texturedir, name) for each in spec.textures for name in (each.file, *each.cubefiles)]
    for folder, name in assets:
        path = os.path.join(folder, os.path.basename(name) if spec.strippath else name)
        yield path if os.path.isfile(path) else name


def _as_urdf_names(file: str) -> list[str]:
    """Other simulators also load the visual meshes, which MuJoCo discards."""
    return [
        each.attrib["filename"].removeprefix("package://")
        for each in ElementTree.parse(file).iterfind(".//*[@filename]")
    ]
