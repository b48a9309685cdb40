"""Changes to this process that last only while Ray needs them: its variables and its output."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from raywm.process import redirected, replaced

_SET_BY_RAY = ("RAY_", "TUNE_", "PYTHONBREAKPOINT")


@contextlib.contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables. Those that Ray sets meanwhile are taken back too, but not the user's."""
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        for name in {*values, *(name for name in os.environ if name.startswith(_SET_BY_RAY))}:
            if name in before:
                os.environ[name] = before[name]
            else:
                os.environ.pop(name, None)


def unless_set(defaults: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in defaults.items() if name not in os.environ}


@contextlib.contextmanager
def stderr_to(log: Path) -> Iterator[None]:
    """Ray's C++ writes straight to the descriptor, and its child processes inherit it."""
    with log.open("ab") as file, redirected(2, file.fileno()):
        yield


@contextlib.contextmanager
def ray_logs_to(log: Path) -> Iterator[None]:
    with contextlib.closing(logging.FileHandler(log)) as handler, contextlib.ExitStack() as stack:
        for name in ("ray", "ray.tune", "ray.rllib"):
            stack.enter_context(replaced(logging.getLogger(name), handlers=[handler], propagate=False))
        yield
