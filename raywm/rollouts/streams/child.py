"""An object that lives in a forked process."""

import contextlib
import gc
import io
import multiprocessing
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import cloudpickle

from raywm import process
from raywm.errors import InputError, RunError
from raywm.user_code import guards

CLOSING_SECONDS = 5
# These may be sent to a whole job, and the parent then still needs its children to finish the iteration.
PARENTS_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class ChildFailed(Exception):
    """The user's code raised an error in the child, or ended it."""


class Child:
    def __init__(self, build: Callable[[], Any]) -> None:
        """`build` is called in the child, and gives an object with a `close` method."""
        self._connection, theirs = multiprocessing.Pipe()
        parent = os.getpid()
        self._pid: int | None = process.fork()
        if self._pid == 0:
            self._connection.close()
            _serve(build, theirs, parent)
        theirs.close()
        self._is_busy = True
        try:
            self._answer()
        except BaseException:
            self.close()
            raise

    def call(self, method: str, *arguments: Any) -> Any:
        self._is_busy = True
        with contextlib.suppress(BrokenPipeError):  # The missing answer says more.
            self._connection.send_bytes(cloudpickle.dumps((method, arguments)))  # As Ray does with a job.
        return self._answer()

    def close(self) -> None:
        if self._pid is None:
            return
        with contextlib.suppress(OSError), self._connection:
            if not self._is_busy:
                self._connection.send(None)
                self._connection.poll(CLOSING_SECONDS)
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        self._pid = None

    def _answer(self) -> Any:
        try:
            error, value = self._connection.recv()
        except (EOFError, ConnectionResetError):
            raise ChildFailed("the environment exited or crashed its process") from None
        self._is_busy = False
        if error:
            raise error
        return value


def _serve(build: Callable[[], Any], connection: Connection, parent: int) -> NoReturn:
    served = None
    try:
        _settle_in(parent)
        error, served = _attempt(build)
        connection.send((error, None))
        while request := connection.recv():
            method, arguments = request
            connection.send_bytes(pickle.dumps(_attempt(getattr(served, method), *arguments), pickle.HIGHEST_PROTOCOL))
    finally:
        with contextlib.suppress(BaseException):
            if served:
                served.close()
        # Nothing else would write what an environment's open files still hold. The parent's are not listed.
        opened = [each for each in gc.get_objects() if issubclass(type(each), io.TextIOWrapper | io.BufferedWriter)]
        process.flush(*opened)
        guards.REAL_EXIT(0)  # The parent's exit handlers are not the child's to run.


def _attempt(function: Callable[..., Any], *arguments: Any) -> tuple[Exception | None, Any]:
    try:
        return None, function(*arguments)
    except (InputError, RunError) as lasting:
        return lasting, None
    except SystemExit as error:
        return ChildFailed(guards.summary(guards.Exited.instead_of(error))), None
    except Exception as error:
        return ChildFailed(f"{guards.summary(error)}\n{guards.explain(error)}"), None


def _settle_in(parent: int) -> None:
    signal.set_wakeup_fd(-1)
    for number in PARENTS_SIGNALS:
        signal.signal(
            number, lambda *_: None
        )  # Unlike SIG_IGN, programs that the environment starts do not inherit it.
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """A child that waits for a call notices a dead parent at once. This is for one that hangs."""
    while os.getppid() == parent:
        time.sleep(1)
    time.sleep(1)
    guards.REAL_EXIT(1)
