"""A copy of the user's files on this machine, and running code as if Python had been started there."""

import builtins
import contextlib
import functools
import gc
import importlib
import io
import os
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from raywm.user_code.left_behind import LeftBehind
from raywm.user_code.libraries import RESERVED, is_library
from raywm.user_code.outputs import Outputs

PACKAGE = "raywm_user"  # A file that cannot have its own name, such as `random.py`, is imported below this one.
_WATCHED = ((builtins, "open"), (io, "open"), (os, "stat"), (os, "listdir"), (os, "scandir"))
_moving = threading.RLock()  # A worker may play two jobs at once.
os.register_at_fork(before=_moving.acquire, after_in_parent=_moving.release, after_in_child=_moving.release)


@dataclass(frozen=True)
class Places:
    """Folders of the copy, relative to its top."""

    home: str = "."  # The experiment's folder.
    working: str | None = "."  # None leaves the working folder as the caller has it.
    imports: list[str] = field(default_factory=list)  # Where modules are looked for, after `home`.
    folders: list[str] = field(default_factory=list)  # Those that must exist, though they hold no file.


def normal(path: Path) -> Path:
    """Without `..`, and with symbolic links left as the code sees them."""
    return Path(os.path.normpath(path))


def write_files(root: Path, files: Mapping[str, bytes], places: Places) -> None:
    for name in (places.home, places.working or places.home, *places.folders):
        (root / name).mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        # Some environments start a simulator that lies beside them.
        if data.startswith((b"#!", b"\x7fELF")):
            path.chmod(0o755)


class Folder:
    """Within `with folder:`, the working folder is the copy's, its modules come first, and `sys.argv` is empty.

    The block may be entered again from within, at next to no cost.
    """

    def __init__(self, root: Path, files: Mapping[str, bytes], places: Places) -> None:
        write_files(root, files, places)
        self.source: object = None  # What it is a copy of.
        self.outputs: Outputs | None = None
        self.left_behind = LeftBehind(root, ())
        self.files = files
        self.root = root
        self.home = root / places.home
        self.working = root / places.working if places.working else None
        self.import_folders = [str(normal(root / each)) for each in (places.home, *places.imports)]
        self.modules_by_file: dict[Path, types.ModuleType] = {}
        self._names = {part.removesuffix(".py") for name in files if name.endswith(".py") for part in name.split("/")}
        # Folders with a module that would hide a library's are searched last.
        self.searched_last = {str((self.root / name).parent) for name in _hiding_libraries(files)}
        package = types.ModuleType(PACKAGE)
        package.__path__ = [str(self.root)]
        self._set_aside = {PACKAGE: package}  # The copy's modules wait here while others have their names.
        self._depth = 0
        self._leave = contextlib.ExitStack()

    def find(self, text: str) -> Path | None:
        """The carried file that a path relative to the experiment names."""
        for base in (self.home, self.working or self.home):
            path = normal(base / text)
            if path.is_relative_to(self.root) and path.relative_to(self.root).as_posix() in self.files:
                return path
        return None

    def add_import_folder(self, path: str) -> None:
        if path not in self.import_folders:
            self.import_folders.append(path)
        if path not in sys.path:
            sys.path.append(path)

    def load(self) -> None:
        """Outside the block, the copy's modules can still be imported, but never ahead of the caller's own."""
        for name, module in self._set_aside.items():
            sys.modules.setdefault(name, module)
        for path in self.import_folders:
            self.add_import_folder(path)
        importlib.invalidate_caches()

    def unload(self) -> None:
        for name, module in list(sys.modules.items()):
            if self._holds_module(module):
                self._set_aside[name] = sys.modules.pop(name)
        sys.path[:] = [path for path in sys.path if not self.holds(path)]

    def __enter__(self) -> None:
        with _moving:
            if self._depth == 0:
                with contextlib.ExitStack() as stack:
                    self._move_in(stack)
                    self._leave = stack.pop_all()
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        with _moving:
            self._depth -= 1
            if self._depth == 0:
                self._leave.close()
        if self.outputs and self._depth == 0:
            self.outputs.save_if_due()
        self.left_behind.raise_if_missed()

    def _move_in(self, stack: contextlib.ExitStack) -> None:
        if _active is not self:
            stack.callback(switch_to, _active)
            switch_to(self)
        callers_folder = os.getcwd()
        if self.working:
            os.chdir(self.working)
            stack.callback(self._move_back, callers_folder)
        # A user's loop comes through here at each step, and a context manager for each of these would slow it.
        theirs = [(owner, name, getattr(owner, name)) for owner, name in _WATCHED]
        stack.callback(_set_all, [*theirs, (sys, "argv", sys.argv)])
        _set_all([(owner, name, functools.partial(_tell_and_call, name, call)) for owner, name, call in theirs])
        sys.argv = sys.argv[:1]
        stack.enter_context(self._searched_first(callers_folder))
        for name in self._names:
            if name in sys.modules and not self._holds_module(sys.modules[name]) and not is_library(name):
                stack.enter_context(self._displacing(name))

    def _move_back(self, callers_folder: str) -> None:
        """The code may have changed its working folder, and is to find it so next time."""
        try:
            if os.getcwd() != str(self.working):
                self.working = Path.cwd()
        finally:
            os.chdir(callers_folder)

    @contextlib.contextmanager
    def _searched_first(self, callers_folder: str) -> Iterator[None]:
        outside = list(sys.path)
        left_out = ("", callers_folder, *self.import_folders) if self.working else self.import_folders
        first = [path for path in self.import_folders if path not in self.searched_last]
        last = [path for path in self.import_folders if path in self.searched_last]
        inside = [*first, *(path for path in outside if path not in left_out), *last]
        sys.path[:] = inside
        try:
            yield
        finally:
            # Folders that the code put on the path stay usable.
            added = [os.path.abspath(path) for path in sys.path if path not in inside]
            sys.path[:] = outside
            for path in added:
                if self.holds(path):
                    self.add_import_folder(path)
                elif path not in sys.path:
                    sys.path.append(path)

    @contextlib.contextmanager
    def _displacing(self, name: str) -> Iterator[None]:
        """Set the caller's own module of this name aside. It may be the original of the copy's, edited since."""
        theirs = _take_out(sys.modules, name)
        sys.modules.update(_take_out(self._set_aside, name))
        try:
            yield
        finally:
            self._set_aside.update(_take_out(sys.modules, name))
            sys.modules.update(theirs)

    def holds(self, path: object) -> bool:
        return f"{path}/".startswith(f"{self.root}/")

    def _holds_module(self, module: Any) -> bool:
        attributes = getattr(module, "__dict__", {})
        if attributes.get("__file__"):
            return self.holds(attributes["__file__"])
        # A package with no `__init__.py` works its public path out anew on each use, which can fail.
        folders = getattr(attributes.get("__path__"), "__dict__", {}).get("_path", attributes.get("__path__"))
        return isinstance(folders, list) and any(map(self.holds, folders[:1]))


def _set_all(attributes: list[tuple[Any, str, Any]]) -> None:
    for owner, name, value in attributes:
        setattr(owner, name, value)


def _hiding_libraries(files: Mapping[str, bytes]) -> list[Path]:
    modules = [Path(name.removesuffix("/__init__.py")) for name in files if name.endswith(".py")]
    return [module for module in modules if module.stem in RESERVED]


def _take_out(modules: dict[str, types.ModuleType], package: str) -> dict[str, types.ModuleType]:
    prefix = f"{package}."
    return {name: modules.pop(name) for name in list(modules) if name == package or name.startswith(prefix)}


def _tell_and_call(name: str, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Call a function such as `open`, and let the active copy know what is asked of it."""
    copy = _active
    path = arguments[0] if arguments else options.get("file", options.get("path", "."))
    if not (copy and isinstance(path, str | os.PathLike) and copy.holds(os.path.abspath(path))):
        return function(*arguments, **options)
    mode = arguments[1] if len(arguments) > 1 else options.get("mode", "r")
    copy.left_behind.before(name, os.fspath(path), mode)
    result = function(*arguments, **options)
    if copy.outputs and name == "open":
        copy.outputs.open_files.add(result)
    return result


_active: Folder | None = None


def active() -> Folder | None:
    return _active


def switch_to(folder: Folder | None) -> None:
    global _active
    if _active:
        _active.unload()
    _active = folder
    if folder:
        folder.load()


def release() -> None:
    """Once the environments are closed, keep what they wrote last. The copy goes with the last thing built from it."""
    if _active is None:
        return
    if _active.outputs:
        _active.outputs.save()
    copy = weakref.ref(_active)
    switch_to(None)
    if copy():
        gc.collect()


def inside() -> contextlib.AbstractContextManager[None]:
    """Run a block from the active copy. The caller's working folder and modules are back afterwards."""
    return _active or contextlib.nullcontext()


def locate(value: Any) -> Any:
    """Turn a string that names a carried file into its path on this machine."""
    if _active and isinstance(value, str) and not os.path.isabs(value):
        return str(_active.find(value) or value)
    return value
