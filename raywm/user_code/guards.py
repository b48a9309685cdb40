"""What stands between raywm and code that exits, hangs, prints or fails."""

import contextlib
import os
import re
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from raywm.errors import InputError, RunError
from raywm.user_code import folder, variables
from raywm.user_code.libraries import is_users_file

DEFAULT_DEADLINE = 120.0  # Seconds.


class Exited(Exception):
    """Stands for a SystemExit of the user's code, which would otherwise end raywm without a word."""

    @classmethod
    def instead_of(cls, error: SystemExit) -> "Exited":
        status = "" if error.code is None else variables.hide(repr(error.code))
        return cls(f"the environment exited with sys.exit({status}){place(error)}")


class _Late(BaseException):
    """Not an Exception, which the environment might catch."""


def hung(seconds: float, where: str = "") -> RunError:
    return RunError(
        f"A job passed its deadline of {seconds:g} s: the environment seems to hang. "
        f"If it is only slow, raise resources.deadline.\n{where}".strip()
    )


@contextlib.contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Raise RunError from wherever the block has got to after this long."""
    if not seconds or threading.current_thread() is not threading.main_thread():
        yield  # Only the main thread gets signals.
        return
    if signal.getitimer(signal.ITIMER_REAL)[0]:
        yield  # There is one timer, and an outer limit or the caller has it.
        return

    def late(*_: Any) -> None:
        raise _Late

    previous = signal.signal(signal.SIGALRM, late)
    # The alarm repeats, because a bare `except:` in a retry loop swallows anything.
    signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e8), 0.25)
    try:
        yield
    except _Late as error:
        raise hung(seconds, "".join(traceback.format_list(_own_frames(error)[-3:]))) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


_patience: float | None = None


@contextlib.contextmanager
def supervised(deadline: float) -> Iterator[None]:
    """For a process that nobody would restart: within the block, each call of the user's code is `watched`."""
    global _patience
    before = _patience
    _patience = 2 * deadline  # This is as long as a Ray worker's second try.
    try:
        yield
    finally:
        _patience = before


REAL_EXIT = os._exit
_watcher: tuple[int, int] | None = None  # The process and thread that are inside `watched`.


def _exit(status: int) -> None:
    if _watcher == (os.getpid(), threading.get_ident()):
        caller = traceback.extract_stack(limit=2)[0]
        raise Exited(f"the environment exited with os._exit({status}) at {_as_known(caller.filename)}:{caller.lineno}")
    REAL_EXIT(status)


def needs_watching() -> bool:
    return _patience is not None and _watcher is None


@contextlib.contextmanager
def watched(seconds: float | None = None) -> Iterator[None]:
    """Run the user's code under a time limit, with every way to exit turned into `Exited`."""
    global _watcher
    with contextlib.ExitStack() as stack:
        if _watcher is None and (seconds or _patience):
            stack.enter_context(time_limit(seconds or _patience))
            stack.callback(_stop_watching)
            _watcher = (os.getpid(), threading.get_ident())
            os._exit = _exit  # type: ignore[assignment]
        try:
            yield
        except SystemExit as error:
            raise Exited.instead_of(error).with_traceback(error.__traceback__) from None


def _stop_watching() -> None:
    global _watcher
    _watcher = None
    os._exit = REAL_EXIT


def _own_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """The traceback from where the user's code was entered, or all of it if that never happened."""
    frames = traceback.extract_tb(error.__traceback__)
    frames_shown = [frame for frame in frames if not frame.filename.startswith(("<frozen", __file__))]
    for index, frame in enumerate(frames_shown):
        if is_users_file(frame.filename):
            return frames_shown[index:]
    return frames_shown


def _as_known(text: str) -> str:
    """With paths in the copy, and the values of `${env:NAME}`, written as the user knows them."""
    copy = folder.active()
    return variables.hide(text.replace(f"{copy.home}/", "") if copy else text)


def place(error: BaseException) -> str:
    """The last line of the user's own code in a traceback, as " at env.py:12"."""
    frames = _own_frames(error)
    frames = [frame for frame in frames if is_users_file(frame.filename)] or frames
    return f" at {_as_known(frames[-1].filename)}:{frames[-1].lineno}" if frames else ""


def summary(error: BaseException) -> str:
    """A failure of the user's code in one line."""
    if isinstance(error, Exited):
        return str(error)
    first_line = str(error).strip().partition("\n")[0]
    return _as_known(f"{type(error).__name__}: {first_line}") + place(error)


def explain(error: BaseException) -> str:
    """A failure of the user's code: its traceback, and the remedy if its cause is a common one."""
    frames = _own_frames(error)
    last_line = [f"{error}\n"] if isinstance(error, Exited) else traceback.format_exception_only(error)
    trace = "".join([*traceback.format_list(frames), *last_line])
    return _as_known(trace + _remedy(error, frames)).rstrip()


def refusal(what: str, error: BaseException, key: str) -> InputError:
    """A failure of the user's code before training, as bad input."""
    return InputError(f"{what}:\n{explain(error)}", key)


def misses_file(error: BaseException) -> bool:
    if isinstance(error, FileNotFoundError | NotADirectoryError | ImportError):
        return True
    # C libraries and assertions say it in words.
    return bool(re.search(r"no such file|not found|n.t exist|opening file|n.t (open|find)", str(error), re.IGNORECASE))


def _remedy(error: BaseException, frames: list[traceback.FrameSummary]) -> str:
    if any(frame.filename.endswith("argparse.py") for frame in frames):
        return (
            "This code parses the command line, which is empty under raywm. Give each argument a default, or parse "
            'under `if __name__ == "__main__":` and take the values from env.kwargs.'
        )
    if isinstance(error, ModuleNotFoundError) and error.name == "gym":
        return "This is the old Gym. Write `import gymnasium as gym`, and follow Gymnasium's reset and step."
    if isinstance(error, ModuleNotFoundError):
        return f"Install {error.name} or, if it is your own, list it in env.files."
    copy = folder.active()
    for name in copy.files if copy and isinstance(error, ImportError | AttributeError) else ():
        stem = Path(name).stem
        if name.endswith(".py") and stem in sys.stdlib_module_names and f"'{stem}'" in str(error):
            return f"{name} has the name of one of Python's own modules, which raywm needs. Rename it."
    if copy and misses_file(error):
        return "The code runs in a copy of its files. If this one lies in your folder, list it in env.files."
    return ""
