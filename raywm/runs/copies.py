"""Consistent copies of a run folder, also while it is being written."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from raywm.runs.scratch import remove_abandoned, scratch_folder
from raywm.upgrade import copies as older

_SNAPSHOT = ".snapshot-"

Stamps = dict[str, list[int]]  # By name, each file's size and the time of its last change.


def is_uri(where: object) -> bool:
    return isinstance(where, str) and "://" in where


def contents(folder: Path) -> list[str]:
    """The run's files, without what belongs to the process that runs it."""
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(name.as_posix() for name in names if not _is_transient(name))


def _is_transient(name: Path) -> bool:
    if "__pycache__" in name.parts:
        return True
    if name.parts[0] in ("code", "outputs"):
        return False  # The user's files, and those that their environment writes, may have any name.
    return name.name in ("lock", "stop") or any(part.startswith(".") for part in name.parts)


def stamps(folder: Path, names: Iterable[str] | None = None) -> Stamps:
    found = {name: (folder / name).lstat() for name in (contents(folder) if names is None else names)}
    return {name: [status.st_size, status.st_mtime_ns] for name, status in found.items()}


@contextlib.contextmanager
def snapshot(folder: Path) -> Iterator[Path]:
    """Hard links to the run's files, which keep a checkpoint whole however long it takes to send."""
    remove_abandoned_snapshots(folder)
    with scratch_folder(folder, _SNAPSHOT) as frozen:
        # Checkpoints first: all that one refers to was written before it, and so is in the second listing.
        _link(folder, frozen, [name for name in contents(folder) if name.endswith(".ckpt")])
        _link(folder, frozen, [name for name in contents(folder) if not name.endswith(".ckpt")])
        yield frozen


def remove_abandoned_snapshots(folder: Path) -> None:
    remove_abandoned(folder, _SNAPSHOT)
    older.remove_snapshots(folder)


def _link(source: Path, target: Path, names: list[str]) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):  # It may have been pruned meanwhile.
            try:
                os.link(source / name, target / name)
            except OSError:
                shutil.copy2(source / name, target / name)
