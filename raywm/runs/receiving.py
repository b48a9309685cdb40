"""Taking in a copy of a run, or refreshing one, without harm to any file that is more than a copy."""

import contextlib
import filecmp
import json
import os
from collections.abc import Iterator
from pathlib import Path

from raywm import stored
from raywm.errors import InputError
from raywm.runs import locks
from raywm.runs.copies import Stamps, contents, stamps
from raywm.runs.scratch import scratch_folder
from raywm.upgrade import copies as older

PULLED = ".pulled"  # The receipt of a copy that a later pull may refresh. Training on in the copy removes it.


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
