"""From `file.py:Name` to the object that it stands for."""

import contextlib
import functools
import importlib
import re
import sys
import types
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from raywm.errors import InputError, RunError, nearest
from raywm.user_code import folder, guards
from raywm.user_code.folder import PACKAGE, Folder
from raywm.user_code.gathering import package_parent
from raywm.user_code.generators import Generators, from_fixed_seed
from raywm.user_code.libraries import RESERVED, is_installed
from raywm.user_code.objects import OBJECTS, unpack_objects

_REWIND = "__raywm_rewind__"


def resolve(reference: str, key: str) -> Any:
    """The object that `file.py:name` or `package.module:name` stands for, or that was given in place of one."""
    where, _, name = reference.rpartition(":")
    if not where:
        raise InputError(f"{reference!r} should be written as file.py:name or package.module:name.", key)
    module = import_module(where, key)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        known = [each for each, value in vars(module).items() if callable(value) and each[0] != "_"]
        raise InputError(f"{where} has no {name}. {nearest(name, known)}", key) from None


def import_module(where: str, key: str) -> types.ModuleType:
    """Import `file.py` from the active copy, or `package.module` from there or from wherever it is installed."""
    if where.endswith(".py") or OBJECTS.fullmatch(where):
        return _import_file(where, key)
    if where.partition(".")[0] in RESERVED:
        with _explained(where, key):
            return importlib.import_module(where)
    with folder.inside():
        if where in sys.modules:
            return sys.modules[where]
        with _explained(where, key), from_fixed_seed():
            return _note_generators(importlib.import_module(where))


def rewind_generators(module: types.ModuleType) -> None:
    """Put the generators back as the module's import left them. It may have seeded them itself."""
    if _REWIND not in vars(module):
        _note_generators(module)
    vars(module)[_REWIND]()


def _note_generators(module: types.ModuleType) -> types.ModuleType:
    vars(module).setdefault(_REWIND, Generators({"module": module}).snapshot())
    return module


def _import_file(where: str, key: str) -> types.ModuleType:
    copy = folder.active()
    file = copy.find(where) if copy else None
    if copy is None or file is None:
        if OBJECTS.fullmatch(where):
            raise InputError(f"this was given as a Python object, which its run keeps in code/{where}.", key)
        raise InputError(f"there is no {where} in the experiment's folder. Put it there, or correct its path.", key)
    if file not in copy.modules_by_file:
        source = file.read_bytes()
        # Torch's generator can be seeded only once torch is loaded, and the file may draw from it at once.
        if re.search(rb"^(import|from) torch\b", source, re.MULTILINE):
            importlib.import_module("torch")
        name = None if OBJECTS.fullmatch(where) else _module_name(copy, file)
        with copy, _explained(where, key), from_fixed_seed():
            module = importlib.import_module(name) if name else unpack_objects(source, copy.home)
            copy.modules_by_file[file] = _note_generators(module)
    return copy.modules_by_file[file]


@contextlib.contextmanager
def _explained(where: str, key: str) -> Iterator[None]:
    try:
        with guards.watched():
            yield
    except (InputError, RunError):
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{where}.".startswith(f"{error.name}."):
            message = f"cannot import {where}: {error}. Install it, or put it beside the experiment."
            raise InputError(message, key) from None
        raise guards.refusal(f"{where} could not be imported", error, key) from error


def _module_name(copy: Folder, file: Path) -> str:
    """The name that the file's neighbours import it by, if that is free, so that all of them share one module."""
    base = package_parent(file.parent)
    if base == file.parent and file.is_relative_to(copy.home):
        by_name = rf"^\s*(from|import) {re.escape('.'.join(base.relative_to(copy.home).parts))}\.\w"
        if _imports_from_above(copy, base) or any(re.search(by_name, text, re.MULTILINE) for _, text in _sources(copy)):
            base = copy.home  # Folders with no `__init__.py` are packages too.
    parts = file.relative_to(base).with_suffix("").parts
    if is_installed(parts[0]):
        copy.searched_last.add(str(base))  # A `minigrid.py` that imports minigrid does not mean itself.
    # In `maze/maze.py`, the file must not hide its package.
    for each in (base,) if file.stem == parts[0] else (base, file.parent):
        if each.is_relative_to(copy.root):
            copy.add_import_folder(str(each))
    others = [each for each in copy.import_folders if Path(each) != base]
    namesake = PathFinder.find_spec(parts[0], others)
    is_taken = is_installed(parts[0]) or (namesake and namesake.origin)
    is_valid = all(part.isidentifier() for part in parts) and base.is_relative_to(copy.root)
    if is_taken or not is_valid or _imports_from_above(copy, base):
        parts = (PACKAGE, *file.relative_to(copy.root).with_suffix("").parts)
    return ".".join(parts).removesuffix(".__init__")


def _sources(copy: Folder) -> list[tuple[Path, str]]:
    return [(copy.root / name, data.decode("latin-1")) for name, data in copy.files.items() if name.endswith(".py")]


def _imports_from_above(copy: Folder, base: Path) -> bool:
    """Whether a relative import needs `base` itself to be a package."""
    return any(
        len(dots) >= len(path.relative_to(base).parts)
        for path, text in _sources(copy)
        if path.is_relative_to(base)
        for dots in re.findall(r"^\s*from (\.+)[\w. ]*import\b", text, re.MULTILINE)
    )
