"""What the user's code writes in its temporary copy, on its way to the run's `outputs` folder."""

import contextlib
import logging
import os
import threading
import time
import weakref
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from raywm import process

PAUSE = 100  # Between two looks at a copy, this many times as long passes as a look takes.


@dataclass(frozen=True)
class Destination:
    run: Path
    inode: int  # Another node may have a different folder at the same path.

    @classmethod
    def at(cls, run: Path) -> Self:
        return cls(run.absolute(), run.stat().st_ino)

    @property
    def is_here(self) -> bool:
        return os.path.isfile(self.run / "run.json") and self == self.at(self.run)


@dataclass(frozen=True)
class Change:
    destination: Destination
    name: str
    offset: int
    data: bytes | None  # None if the file was deleted.


def statuses(root: Path) -> dict[str, os.stat_result]:
    """Of each plain file below `root`."""
    found = {}
    for entry in _entries(root):
        if entry.is_file(follow_symlinks=False):
            with contextlib.suppress(FileNotFoundError):
                found[entry.path] = entry.stat()
        elif entry.is_dir(follow_symlinks=False) and entry.name != "__pycache__":
            found |= statuses(Path(entry))
    return found


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _stamps(root: Path) -> set[tuple[str, int, int]]:
    return {(path, status.st_size, status.st_mtime_ns) for path, status in statuses(root).items()}


class Outputs:
    """Follows one copy. Each has a folder of its own in the run, so that no process overwrites another's files."""

    def __init__(self, root: Path, destination: Destination) -> None:
        self._root = root
        self._destination = destination
        self._folder = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        self._stamps = _stamps(root)
        self._kept: dict[str, tuple[int, int]] = {}  # The length and checksum of what the run has of each file.
        self.open_files: weakref.WeakSet[IO[Any]] = weakref.WeakSet()
        self._due = 0.0
        self._owner = os.getpid()  # A forked child shares the copy, and leaves it to its parent.
        self._lock = threading.Lock()

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due and os.getpid() == self._owner:
            self.save()

    def save(self) -> None:
        with self._lock:
            began = time.thread_time()
            # Many environments never close their log, and a worker that is ended has no time to.
            process.flush(*self.open_files)
            before, self._stamps = self._stamps, _stamps(self._root)
            for path in {path for path, _, _ in self._stamps ^ before}:
                keep([self._change(path)])
            self._due = time.monotonic() + PAUSE * (time.thread_time() - began)

    def _change(self, path: str) -> Change:
        name = os.path.join(self._folder, os.path.relpath(path, self._root))
        length, checksum = self._kept.pop(path, (0, 0))
        try:
            data = Path(path).read_bytes()
        except OSError:
            return Change(self._destination, name, 0, None)
        self._kept[path] = len(data), zlib.crc32(data)
        offset = length if zlib.crc32(data[:length]) == checksum else 0  # Of a log, only the new rows are sent.
        return Change(self._destination, name, offset, data[offset:])


_unsent: list[Change] = []


def keep(changes: Iterable[Change]) -> None:
    """Write changes into their run. On a node that does not have its folder, they wait for `unsent`."""
    for change in changes:
        if not change.destination.is_here:
            _unsent.append(change)
            continue
        path = change.destination.run / "outputs" / change.name
        try:
            _write(path, change)
        except OSError as error:
            logging.getLogger("raywm").warning("What the environment wrote cannot be kept in %s: %s", path, error)


def unsent() -> list[Change]:
    """The changes that an actor must hand to its caller, who passes them to `keep`."""
    changes = _unsent[:]
    del _unsent[: len(changes)]
    return changes


def _write(path: Path, change: Change) -> None:
    if change.data is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("r+b" if change.offset else "wb") as file:
        file.seek(change.offset)
        file.write(change.data)
