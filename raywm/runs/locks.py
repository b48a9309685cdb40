"""File locks. The system releases one when its process dies, so a lock also tells whether a run is alive."""

import fcntl
import os
import time
from pathlib import Path
from typing import IO

from raywm.errors import InputError


def acquire(path: Path, patience: float = 0.3) -> IO[str]:
    """Hold the lock until the returned file is closed."""
    file = path.open("a+")
    deadline = time.monotonic() + patience  # flock has no timeout, and `status` holds locks for an instant
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            if time.monotonic() > deadline:
                file.close()
                owner = path.read_text().strip()
                raise InputError(
                    f"another process ({owner}) is running {path.parent}. End it with: raywm stop RUN"
                ) from None
            time.sleep(0.05)
    file.truncate(0)
    file.write(f"pid {os.getpid()}")
    file.flush()
    return file


def is_held(path: Path, wait: bool = False) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def require_free(path: Path) -> None:
    """Raise the error that names the lock's holder, if it has one."""
    if is_held(path):
        acquire(path).close()
