"""Playing in a forked process, as an environment may hang, exit or allow only one instance."""

import contextlib
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from typing import TypeVar

from raywm import process
from raywm.user_code import guards

T = TypeVar("T")


def last_report(work: Callable[[Callable[[T | None], None]], None], first: T, patience: float) -> T:
    """The last thing that `work` reports before it ends, dies or is silent for too long. None is a sign of life."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def report(value: T | None) -> None:
        sender.send((True, value))
        signal.setitimer(signal.ITIMER_REAL, patience + 1)

    child = process.fork()
    if child == 0:
        try:
            _isolate(patience)
            work(report)
            sender.send((False, None))
        finally:
            guards.REAL_EXIT(0)
    sender.close()
    latest = first
    try:
        with receiver, contextlib.suppress(EOFError):
            goes_on = True
            while goes_on and receiver.poll(patience):
                goes_on, value = receiver.recv()
                latest = value or latest
    finally:
        # The group also holds any process that the environment started.
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                kill(child, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(child, 0)
    return latest


def _isolate(patience: float) -> None:
    """Make the child silent, and have it end by itself if its parent is killed."""
    os.setpgid(0, 0)
    for descriptor in (0, 1, 2):
        process.discard(descriptor)
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, patience + 1)
