"""Seeing which of the user's files their code uses, through Python's audit events."""

import contextlib
import functools
import glob
import os
import re
import sys
import tempfile
import threading
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from raywm.user_code import mentions, outputs
from raywm.user_code.gathering import Gathering, Seen
from raywm.user_code.libraries import is_library_file
from raywm.worlds.real.rehearsal.view import View, entries

# These look around for their own ends. Each matches a function as `file:name`.
_IMPORTING = re.compile(r"importlib|pkg_resources|/(linecache|inspect)\.py:")
_GLOBBING = re.compile(r"/glob\.py:|/pathlib.*:r?glob$")


class Observer:
    """It cannot be taken out of a process again, so it belongs in one that is forked for the purpose."""

    def __init__(self, view: View, gathering: Gathering) -> None:
        self._view = view
        self._gathering = gathering
        self._stamps = outputs.stamps(view.root)
        self._opened: set[Path] = set()
        self._matched: set[Path] = set()  # By a glob pattern that says what it wants.
        self._glimpsed: set[Path] = set()  # In a listing, or asked about.
        self._written: set[Path] = set()
        self._relative: set[str] = set()
        self._listed: set[Path] = set()
        self._patterns: set[tuple[str, bool]] = set()
        self._thread = threading.local()

    def install(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "open": self._open,
            "sqlite3.connect": lambda path: self._open(path, None, os.O_RDWR),
            "ctypes.dlopen": self._open,
            "glob.glob/2": lambda pattern, recursive, root, _: self._glob(root or "", pattern, recursive),
            "pathlib.Path.glob": lambda root, pattern: self._glob(root, pattern, True),
            "pathlib.Path.rglob": lambda root, pattern: self._glob(root, f"**/{pattern}", True),
            **dict.fromkeys(("os.listdir", "os.scandir"), self._list),
            **dict.fromkeys(("os.chdir", "os.remove", "os.rmdir", "shutil.rmtree"), self._ask),
            **dict.fromkeys(("os.mkdir", "os.truncate", "os.chmod", "os.chown", "os.utime"), self._write),
            **dict.fromkeys(("os.rename", "os.link", "os.symlink"), self._move),
        }
        sys.dont_write_bytecode = True
        sys.addaudithook(lambda event, values: self._handle(handlers[event], *values) if event in handlers else None)
        # These raise no event.
        self._precede(os, "stat", self._ask)
        self._precede(os, "access", self._ask)
        if mujoco := sys.modules.get("mujoco"):
            self._precede(mujoco.MjModel, "from_xml_path", self._open)
            self._precede(mujoco.MjModel, "from_binary_path", self._open)
            self._precede(mujoco.MjModel, "from_xml_string", self._model_text)
            self._precede(mujoco.MjSpec, "from_file", self._open)
            self._precede(mujoco.MjSpec, "from_string", self._model_text)
        realpath = os.path.realpath

        def within_view(path: Any, **options: Any) -> Any:
            """Following a link would lead to the user's own file."""
            return os.path.abspath(path) if self._view.original(os.fsdecode(path)) else realpath(path, **options)

        os.path.realpath = within_view  # type: ignore[assignment]

    def seen(self) -> Seen:
        gathering = self._gathering
        with self._looking_away():
            code = [path for path in (*gathering.files, *self._opened) if path.suffix == ".py"]
            own = {gathering.home, gathering.working}
            own |= {folder for path in (*own, *code) for folder in path.parents}
            # Anything may lie beside the code, so code that looks around there gets only what it opens.
            unlisted = self._listed & own
            read = self._opened | self._matched | (set() if unlisted else self._glimpsed - self._written)
            modules = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
            read |= {path for name in modules if isinstance(name, str) and (path := self._view.original(name))}
            stamps = outputs.stamps(self._view.root).items() - self._stamps.items()
            written = self._written | {path for name, _ in stamps if (path := self._view.original(name))}
            folders = (read - own) | {path.parent for path in written}
            files = set(filter(os.path.isfile, read))
            return Seen(
                working=gathering.working,
                read=files,
                new=(files - gathering.files.keys()) | self._listed,
                opened=set(self._opened),
                written=written,
                folders=set(filter(os.path.isdir, folders)),
                unlisted=unlisted,
                relative=set(self._relative),
            )

    @contextlib.contextmanager
    def _looking_away(self) -> Iterator[None]:
        self._thread.busy = True
        try:
            yield
        finally:
            self._thread.busy = False

    def _handle(self, handler: Callable[..., None], *values: Any) -> None:
        if not getattr(self._thread, "busy", False):
            with self._looking_away():
                handler(*values)

    def _precede(self, owner: Any, name: str, handler: Callable[..., None]) -> None:
        function = getattr(owner, name)

        @functools.wraps(function)
        def observed(*values: Any, **options: Any) -> Any:
            self._handle(handler, next(iter((*values, *options.values())), None))
            return function(*values, **options)

        setattr(owner, name, staticmethod(observed) if isinstance(owner, type) else observed)

    def _original(self, path: Any, is_input: bool = True) -> Path | None:
        if not isinstance(path, str | bytes | os.PathLike):
            return None  # It is a file descriptor.
        text = os.fsdecode(path)
        original = self._view.original(text)
        if original:
            self._view.enter(original)
            if is_input and not os.path.isabs(text) and original not in self._written:
                self._relative.add(text)
        return original

    def _open(self, path: Any, _mode: Any = None, flags: int = os.O_RDONLY) -> None:
        reads = not flags & (os.O_WRONLY | os.O_TRUNC)
        original = self._original(path, reads)
        if original and reads and original not in self._written:
            self._opened.add(original)
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._write(path)

    def _write(self, path: Any, *_: Any) -> None:
        if original := self._original(path, is_input=False):
            self._view.detach(original)
            self._written.add(original)

    def _move(self, source: Any, target: Any, *_: Any) -> None:
        self._ask(source)
        self._write(target)

    def _ask(self, path: Any, *_: Any) -> None:
        if (original := self._original(path)) and not _came_through(_IMPORTING) and not _came_through(_GLOBBING):
            self._glimpsed.add(original)

    def _list(self, path: Any) -> None:
        original = self._original("." if path is None else path)
        if not original or original in self._listed or not os.path.isdir(original) or _came_through(_IMPORTING):
            return
        self._view.enter_each(original)
        if not _came_through(_GLOBBING):
            self._listed.add(original)
            self._glimpsed |= {original, *(each for each in entries(original) if not each.name.startswith("."))}

    def _glob(self, root: Any, pattern: Any, recursive: bool) -> None:
        parts = Path(os.fsdecode(pattern)).parts
        fixed = next((index for index, part in enumerate(parts) if glob.has_magic(part)), len(parts))
        start = self._original(Path(os.fsdecode(root), *parts[:fixed]))
        if start is None:
            return
        whole = os.path.join(glob.escape(str(start)), *parts[fixed:])
        if (whole, recursive) in self._patterns:
            return
        self._patterns.add((whole, recursive))
        matches = set(map(Path, glob.glob(whole, recursive=recursive)))
        if "".join(parts[fixed:]).strip("*?.") or fixed == len(parts):
            self._matched |= matches
        else:  # A pattern that matches anything is a listing.
            self._listed.add(start)
            self._glimpsed |= matches

    def _model_text(self, xml: Any) -> None:
        """MuJoCo looks for the assets of a model that is given as text from the working folder."""
        if isinstance(xml, str) and "file" in xml and self._view.original("."):
            with tempfile.NamedTemporaryFile("w", suffix=".xml", dir=".") as file:
                print(xml, file=file, flush=True)
                for asset in mentions.in_model(Path(file.name)):
                    self._open(asset)


def _came_through(functions: re.Pattern[str]) -> bool:
    """Whether the call at hand has passed one of these since it left the user's code."""
    frame: types.FrameType | None = sys._getframe()
    while frame:
        file = frame.f_code.co_filename
        if file != __file__ and not file.startswith("<frozen") and not is_library_file(file):
            return False
        if functions.search(f"{file}:{frame.f_code.co_name}"):
            return True
        frame = frame.f_back
    return False
