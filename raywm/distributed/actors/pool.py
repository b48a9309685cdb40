"""The pool of rollout actors. A thread of its own keeps them at work while the caller computes."""

import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import ray

from raywm.algorithms.resources import ResourceSettings
from raywm.distributed.actors.crew import Crew
from raywm.distributed.actors.dispatcher import Dispatcher
from raywm.distributed.actors.placement import Layout
from raywm.errors import RunError
from raywm.rollouts.pool import Batch, Health, Pool
from raywm.user_code import Code

T = TypeVar("T")
TICK = 0.1  # Seconds between looks at the deadlines.
START_SECONDS = 30


@dataclass(frozen=True)
class Stored(Generic[T]):
    reference: Any

    def get(self) -> T:
        return ray.get(self.reference)


class RayPool(Pool):
    crew_class = Crew

    def __init__(
        self,
        name: str,
        layout: Layout,
        resources: ResourceSettings,
        code: Code,
        group: Any = None,
        overlap: bool = False,
    ) -> None:
        """`overlap` lets a worker play a second block while the first waits on a model server."""
        super().__init__(layout.workers)
        slots = 2 if overlap and layout.servers else 1
        self._crew = self.crew_class(name, layout, code, group, slots)
        self._dispatcher = Dispatcher(self._crew, layout.workers, slots, resources)
        self._lock = threading.Condition()  # Guards both.
        self._closed = False
        threading.Thread(target=self._serve, name="raywm-pool", daemon=True).start()

    @property
    def servers(self) -> list[Any]:
        return self._crew.servers

    def share(self, value: T) -> Stored[T]:
        return Stored(ray.put(value))

    def wait_until_ready(self) -> None:
        """Wait for the workers to start, so that start-up is not timed as an iteration. A slow node joins later."""
        with self._lock:
            self._lock.wait_for(self._dispatcher.started, START_SECONDS)
            self._dispatcher.begin_measuring()

    def start(self, batch: Batch) -> None:
        with self._lock:
            if self._closed:
                raise RunError("The pool is closed.")
            self._dispatcher.add(batch)
            self._dispatcher.dispatch()

    def wait(self, batch: Batch, progress: tuple[int, int] | None = None) -> None:
        try:
            if not batch.ended.is_set():
                with self._lock:
                    self._dispatcher.awaited = batch
                    self._dispatcher.dispatch()
            super().wait(batch, progress)
        except BaseException:
            with self._lock:
                self._dispatcher.drop(batch)
                self._dispatcher.drop_foreground()
            raise
        finally:
            with self._lock:  # The thread may be in the midst of the report that ended the batch.
                self._dispatcher.awaited = None

    def drop(self, batch: Batch) -> None:
        with self._lock:
            self._dispatcher.drop(batch)

    def health(self) -> Health:
        with self._lock:
            return self._dispatcher.health()

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._dispatcher.fail_all(RunError("The pool is closed."))
                self._crew.close(self._dispatcher.idle())

    def _serve(self) -> None:
        tick = time.monotonic() + TICK
        while True:
            events = _take_all(self._crew.events, max(0.0, tick - time.monotonic()))
            with self._lock:
                if self._closed or not ray.is_initialized():
                    return
                if time.monotonic() >= tick:
                    tick = time.monotonic() + TICK
                    events.append(self._dispatcher.check_deadlines)
                for event in (*events, self._dispatcher.dispatch):
                    try:
                        event()
                    except Exception as error:  # Only a caller that waits can raise it.
                        self._dispatcher.fail_all(error)
                self._lock.notify_all()


def _take_all(events: queue.SimpleQueue[Callable[[], None]], timeout: float) -> list[Callable[[], None]]:
    """All that the queue holds, after waiting this long for the first."""
    try:
        taken = [events.get(timeout=timeout)]
    except queue.Empty:
        return []
    while not events.empty():
        taken.append(events.get())
    return taken
