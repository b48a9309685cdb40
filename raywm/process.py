"""Changes to this whole process: its attributes, its descriptors, its threads, and forking it."""

import contextlib
import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def replaced(owner: Any, **attributes: Any) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in attributes}
    for name, value in attributes.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)


def flush(*files: Any) -> None:
    """These files, the standard streams, and all that C libraries hold."""
    streams: list[Any] = [*files, sys.stdout, sys.stderr, sys.__stdout__]
    for file in streams:
        with contextlib.suppress(Exception):  # It is closed or, after a hang-up, its terminal is gone.
            file.flush()
    ctypes.CDLL(None).fflush(None)


@contextlib.contextmanager
def redirected(descriptor: int, target: int) -> Iterator[None]:
    """Unlike `redirect_stdout`, this holds for C libraries and child processes."""
    flush()
    saved = os.dup(descriptor)
    os.dup2(target, descriptor)
    try:
        yield
    finally:
        flush()
        os.dup2(saved, descriptor)
        os.close(saved)


@contextlib.contextmanager
def output_to_stderr() -> Iterator[None]:
    with redirected(1, 2), contextlib.redirect_stdout(sys.stderr):
        yield


def discard(descriptor: int, inheritable: bool = True) -> None:
    """From now on, what is written there goes nowhere."""
    with open(os.devnull, "r+") as nowhere:
        os.dup2(nowhere.fileno(), descriptor, inheritable)


@contextlib.contextmanager
def one_torch_thread() -> Iterator[None]:
    """Thread counts change the bits of a sum."""
    torch = sys.modules.get("torch")
    before = torch.get_num_threads() if torch else 1
    if not torch or before == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def fork() -> int:
    flush()
    child = os.fork()
    if child == 0:
        gc.freeze()  # The parent's objects are not the child's to finalise, and a look at them copies their pages.
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(1)  # Its thread pool does not survive a fork.
    return child
