"""Temporary folders. One whose process was killed is removed by the next process that makes one beside it."""

import contextlib
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from raywm.errors import InputError
from raywm.runs import locks

_LOCK = ".raywm-lock"


@contextlib.contextmanager
def scratch_folder(parent: Path, prefix: str) -> Iterator[Path]:
    remove_abandoned(parent, prefix)
    folder = parent / f"{prefix}{uuid.uuid4().hex[:12]}"
    with contextlib.ExitStack() as stack:
        # The lock comes first and goes last, so a folder that is in use is never seen without it.
        with contextlib.suppress(InputError):  # A disk without locks can still take a copy.
            stack.enter_context(locks.acquire(_lock_of(folder)))
        stack.callback(_remove, folder)
        folder.mkdir(mode=0o700)
        yield folder


def remove_abandoned(parent: Path, prefix: str) -> None:
    """The lock's file is what shows that a folder is raywm's, and not a user's with a like name."""
    for lock in parent.glob(f"{prefix}*{_LOCK}"):
        with contextlib.suppress(OSError):  # It is another user's, or another process was quicker.
            is_being_made = lock.stat().st_size == 0
            if not is_being_made and not locks.is_held(lock):
                _remove(lock.with_name(lock.name.removesuffix(_LOCK)))


def _lock_of(folder: Path) -> Path:
    return folder.with_name(folder.name + _LOCK)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    _lock_of(folder).unlink(missing_ok=True)
