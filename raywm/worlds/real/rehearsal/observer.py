"""Seeing which of the user's files their code uses, through Python's audit events."""

import functools
import glob
import os
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from raywm.user_code.gathering import Gathering, Seen, entries
from raywm.user_code.libraries import IMPORTING, came_through
from raywm.worlds.real.rehearsal.view import View

_GLOBBING = re.compile(r"/glob\.py:|/pathlib.*:r?glob$")


class Observer:
    """It cannot be taken out of a process again, so it belongs in one that is forked for the purpose."""

    def __init__(self, view: View, gathering: Gathering) -> None:
        self._view = view
        self._code_folders = gathering.code_folders
        self._seen = Seen()
        self._glimpsed: set[Path] = set()  # In a listing, or asked about.
        self._matches = functools.cache(glob.glob)
        self._thread = threading.local()
        handlers: dict[str, Callable[..., None]] = {
            "open": self._open,
            "import": lambda _, extension_file, *rest: self._open(extension_file),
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
        sys.addaudithook(lambda event, values: self._unseen(handlers[event], *values) if event in handlers else None)
        for owner, name in ((os, "stat"), (os, "access")):  # These raise no event.
            setattr(owner, name, functools.partial(self._asking, getattr(owner, name)))
        os.path.realpath = functools.partial(self._realpath, os.path.realpath)

    def seen(self) -> Seen:
        return self._unseen(self._summary)

    def _summary(self) -> Seen:
        seen = self._seen
        read, written = self._view.read_and_written()
        # Anything may lie beside the code, so code that looks around there gets only what it opens.
        glimpsed = set() if seen.listed & self._code_folders else self._glimpsed - seen.written
        opened = read - seen.written
        return seen | Seen(used=seen.opened | opened | glimpsed, opened=opened, written=written)

    def _unseen(self, function: Callable[..., Any], *values: Any) -> Any:
        """Call a function whose own use of files is not noted."""
        if getattr(self._thread, "busy", False):
            return None
        self._thread.busy = True
        try:
            return function(*values)
        finally:
            self._thread.busy = False

    def _asking(self, function: Callable[..., Any], path: Any, *values: Any, **options: Any) -> Any:
        self._unseen(self._ask, path)
        return function(path, *values, **options)

    def _realpath(self, realpath: Callable[..., Any], path: Any, **options: Any) -> Any:
        """Following a link would lead out of the view, to the user's own file."""
        return os.path.abspath(path) if self._view.original(os.fsdecode(path)) else realpath(path, **options)

    def _original(self, path: Any, is_input: bool = True) -> Path | None:
        if not isinstance(path, str | bytes | os.PathLike):
            return None  # It is a file descriptor.
        text = os.fsdecode(path)
        original = self._view.original(text)
        if original:
            self._view.enter(original)
            if is_input and not os.path.isabs(text) and original not in self._seen.written:
                self._seen.relative.add(text)
        return original

    def _open(self, path: Any, _mode: Any = None, flags: int = os.O_RDONLY) -> None:
        reads = not flags & (os.O_WRONLY | os.O_TRUNC)
        original = self._original(path, reads)
        if original and reads and original not in self._seen.written:
            self._seen.opened.add(original)
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._write(path)

    def _write(self, path: Any, *_: Any) -> None:
        if original := self._original(path, is_input=False):
            self._view.detach(original)
            self._seen.written.add(original)

    def _move(self, source: Any, target: Any, *_: Any) -> None:
        self._ask(source)
        self._write(target)

    def _ask(self, path: Any, *_: Any) -> None:
        original = self._original(path)
        if original and not came_through(IMPORTING) and not came_through(_GLOBBING):
            self._glimpsed.add(original)

    def _list(self, path: Any) -> None:
        original = self._original("." if path is None else path)
        noted = self._seen.searched if came_through(_GLOBBING) else self._seen.listed
        if not original or original in noted or came_through(IMPORTING):
            return
        noted.add(original)
        for entry in entries(original):
            if entry.is_dir() and not entry.is_symlink():
                self._view.enter(entry)  # A walk does not follow links.
        if noted is self._seen.listed:
            self._glimpsed |= {original, *(each for each in entries(original) if not each.name.startswith("."))}

    def _glob(self, root: Any, pattern: Any, recursive: bool) -> None:
        parts = Path(os.fsdecode(pattern)).parts
        fixed = next((index for index, part in enumerate(parts) if glob.has_magic(part)), len(parts))
        start = self._original(Path(os.fsdecode(root), *parts[:fixed]))
        if start is None:
            return
        whole = os.path.join(glob.escape(str(start)), *parts[fixed:])
        matches = map(Path, self._matches(whole, recursive=recursive))
        if "".join(parts[fixed:]).strip("*?.") or fixed == len(parts):
            self._seen.used.update(matches)
        else:  # A pattern that matches anything is a listing.
            self._seen.listed.add(start)
            self._glimpsed.update(matches)
