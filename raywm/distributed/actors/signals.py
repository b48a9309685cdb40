"""Keeping the Ray that raywm starts alive through a polite signal, which only the launcher should act on.

A terminal's hang-up and a scheduler's SIGTERM reach every process, and a trial can save only while Ray stands.
"""

import contextlib
import signal
import threading
from collections.abc import Iterator

_SIGNALS = {signal.SIGTERM, signal.SIGHUP}  # Ray blocks SIGINT itself.


@contextlib.contextmanager
def blocked_in_new_processes() -> Iterator[None]:
    """Processes started in the block inherit its signal mask, and hand it on to theirs."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    handler = signal.getsignal(signal.SIGTERM)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        yield
    except SystemExit as request:
        # `ray.init` installs a handler of SIGTERM that exits.
        if request.code != signal.SIGTERM:
            raise
        raise KeyboardInterrupt from None
    finally:
        if in_main_thread and handler is not None:
            signal.signal(signal.SIGTERM, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def unblock_for_user_code() -> None:
    """In an actor, swap the inherited mask for a handler that does nothing, which a child process does not inherit.

    Otherwise an environment that ends its simulator with `terminate()` would wait for it for good.
    """
    blocked = _SIGNALS & signal.pthread_sigmask(signal.SIG_BLOCK, ())
    if threading.current_thread() is threading.main_thread():
        for number in blocked:
            signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, blocked)
