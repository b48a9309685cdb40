"""Output whose reader may go away, as when Ctrl-C ends a `tee` or a terminal hangs up, without ending the run."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any, TextIO, cast

from raywm.process import discard


class _Forgiving:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except OSError:
            discard(self._stream.fileno())
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError:  # Python flushes once more as it exits, and would change the exit status if that failed.
            discard(self._stream.fileno())


@contextlib.contextmanager
def forgiving_output() -> Iterator[None]:
    stdout = cast(TextIO, _Forgiving(sys.stdout))
    stderr = cast(TextIO, _Forgiving(sys.stderr))
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            yield
        finally:
            stdout.flush()
            stderr.flush()
