"""Consistent copies of a run folder, also while it is being written."""

import contextlib
import filecmp
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from raywm import stored
from raywm.errors import InputError
from raywm.runs import locks
from raywm.runs.scratch import remove_abandoned, scratch_folder
from raywm.upgrade import copies as older

PULLED = ".pulled"  # The receipt of a copy that a later pull may refresh. Training on in the copy removes it.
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


class Receipt:
    """A file that lists which files of its folder are only copies. No other may be replaced or deleted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = path.parent

    def write(self, *versions: Stamps) -> None:
        stored.write_atomic(self.path, json.dumps(versions).encode())

    def _versions(self) -> list[Stamps]:
        try:
            text = self.path.read_text()
            return json.loads(text) if text else [stamps(self.folder, older.pulled_files(self.path))]
        except (FileNotFoundError, ValueError):
            return []

    def _untouched(self) -> Stamps:
        present = stamps(self.folder)
        versions = self._versions()
        return {name: stamp for name, stamp in present.items() if any(each.get(name) == stamp for each in versions)}

    def in_the_way_of(self, arrived: Path) -> list[str]:
        """What a refresh would overwrite, or would mix into the run, and is more than a copy."""
        copied = {name for version in self._versions() for name in version}
        checkpoints = {name for name in contents(self.folder) if name.endswith(".ckpt")}
        names = (copied | checkpoints | set(contents(arrived))) - self._untouched().keys()
        present = (name for name in names if os.path.lexists(self.folder / name))
        return sorted(name for name in present if not _same_bytes(self.folder / name, arrived / name))

    def refresh(self, arrived: Path) -> None:
        """Move the files of `arrived` in, and delete the copies that they outdate."""
        before = self._untouched()
        after = stamps(arrived)
        self.folder.mkdir(exist_ok=True)
        self.write(before, after)  # A kill may leave some of each.
        for name in sorted(after, key=lambda name: name.endswith(".ckpt")):  # A checkpoint follows its chunks.
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (arrived / name).replace(self.folder / name)
        for name in before.keys() - after.keys():
            (self.folder / name).unlink()
        self.write(after)


def _same_bytes(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)


@contextlib.contextmanager
def arrival(destination: Path) -> Iterator[Path]:
    """An empty folder on the same disk as `destination`."""
    parent = destination.resolve().parent
    with contextlib.ExitStack() as stack:
        try:
            parent.mkdir(parents=True, exist_ok=True)
            folder = stack.enter_context(scratch_folder(parent, ".pull-"))
        except OSError as error:
            raise InputError(f"cannot write to {destination}: {error.strerror}. Choose another folder.") from None
        yield folder


@contextlib.contextmanager
def receiving(destination: Path) -> Iterator[Path]:
    """A folder to fill with a run, which then becomes `destination` or refreshes an earlier copy there."""
    _require_copy_or_nothing(destination)
    with arrival(destination) as arrived:
        yield arrived
        _require_copy_or_nothing(destination)  # A download takes time, in which the copy may have been resumed.
        if (destination / "run.json").exists() and not _same_bytes(destination / "run.json", arrived / "run.json"):
            raise InputError(f"{destination} holds a copy of another run. Choose another --out.")
        receipt = Receipt(destination / PULLED)
        if changed := receipt.in_the_way_of(arrived):
            raise InputError(
                f"{destination} is not an untouched copy of this run: {changed[0]} is not as a pull left it. "
                "Move that file away, or choose another --out."
            )
        receipt.refresh(arrived)


def _require_copy_or_nothing(destination: Path) -> None:
    if (destination / PULLED).exists():
        locks.require_free(destination / "lock")
    elif destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise InputError(f"{destination} exists and is not an untouched copy of this run. Choose another --out.")
