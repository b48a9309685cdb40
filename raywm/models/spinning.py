"""Keeping OpenMP's threads from spinning on cores that other programs want.

Between two of torch's calls its threads spin, which is quick on an idle machine. On a busy one they spin away the time
of the very thread that they wait for, and two take ten times as long as one. GNU OpenMP reads its wait policy only
as it loads, but it all but stops spinning while it has more threads than cores (see GOMP_SPINCOUNT in its manual). So
while this process has to queue for cores, it holds a large team that sleeps. No result depends on that.
"""

import contextlib
import ctypes
import functools
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from threadpoolctl import ThreadpoolController

PERIOD = 0.1  # Seconds between two looks at the queue.
QUEUED = 0.15  # The machine is busy if this process's threads queued for this share of a period.
MEMORY = 3.0  # Seconds for which it then counts as busy.
TASKS = Path("/proc/self/task")


def queued_seconds() -> dict[str, float]:
    """How long each thread has been ready to run without a core."""
    seconds = {}
    for task in TASKS.iterdir():
        with contextlib.suppress(OSError):  # The thread has ended, or the kernel keeps no count.
            seconds[task.name] = int((task / "schedstat").read_text().split()[1]) / 1e9
    return seconds


@functools.cache
def _libraries() -> list[ctypes.CDLL]:
    """Torch brings its own copy."""
    return [each.dynlib for each in ThreadpoolController().select(prefix="libgomp").lib_controllers]


class _Watch:
    busy_until = 0.0  # It outlasts one watch, as an iteration may be shorter than a period.

    def __init__(self) -> None:
        self.ended = threading.Event()
        self._queued = queued_seconds()
        self._looked_at = time.monotonic()

    def run(self) -> None:
        while not self.ended.is_set():
            if self._is_busy:
                # A team lives as long as the thread that started it.
                holder = threading.Thread(target=self._hold_team, daemon=True)
                holder.start()
                holder.join()
            else:
                self._look()

    @property
    def _is_busy(self) -> bool:
        """Where the kernel does not tell, not spinning is the safe choice."""
        return not self._queued or time.monotonic() < _Watch.busy_until

    def _hold_team(self) -> None:
        for library in _libraries():
            harmless = library.omp_get_thread_num
            library.GOMP_parallel(harmless, None, len(os.sched_getaffinity(0)) + 1, 0)
        while self._is_busy and not self.ended.is_set():
            self._look()

    def _look(self) -> None:
        self.ended.wait(PERIOD)
        before, self._queued = self._queued, queued_seconds()
        began, self._looked_at = self._looked_at, time.monotonic()
        queued = sum(seconds - before.get(task, seconds) for task, seconds in self._queued.items())
        if queued > QUEUED * max(PERIOD, self._looked_at - began):
            _Watch.busy_until = self._looked_at + MEMORY


@contextlib.contextmanager
def only_on_idle_cores() -> Iterator[None]:
    if not (TASKS.is_dir() and _libraries()):
        yield
        return
    watch = _Watch()
    thread = threading.Thread(target=watch.run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        watch.ended.set()
        thread.join()
