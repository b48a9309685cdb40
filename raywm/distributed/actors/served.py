"""A rollout's side of the model servers."""

import statistics
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import ray

from raywm.errors import RunError
from raywm.models.inference import Arrays, LocalModels, ModelRef, Models

T = TypeVar("T")
RESTART_SECONDS = 120
PAUSE_SECONDS = 0.2  # Before the servers are tried again, when none is up.
SHUN_SECONDS = 60  # A server that was down is tried last for this long, since Ray takes 2 s to fail a call to it.
TIMINGS = 5  # Of each route.
RETIME_AFTER = 50  # The dearer route is timed again after this many times its cost, which loses 2%.


class Core:
    """A worker's one core. Two jobs may share it: one steps its block while the other waits on a model server."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._freed_at = time.perf_counter()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._freed_at = time.perf_counter()
        self._lock.release()

    def lend(self, wait: Callable[[], T]) -> tuple[T, float]:
        """Leave the core to the other job during `wait`. Also gives the seconds of it that no job got."""
        began = time.thread_time()
        self.__exit__()
        try:
            result = wait()
        finally:
            self.__enter__()
        return result, max(time.perf_counter() - self._freed_at, time.thread_time() - began)


class ServedModels:
    """Its caller holds the `core`. Calls go through Ray, so they have Ray's token and TLS."""

    def __init__(self, servers: list[Any], own: int, core: Core) -> None:
        self._servers = servers
        self._shunned_until = [0.0] * len(servers)
        self._own = own
        self._core = core

    def call(self, model: ModelRef, method: str, *arrays: np.ndarray) -> Arrays:
        return self.costed_call(model, method, arrays)[0]

    def costed_call(self, model: ModelRef, method: str, arrays: Arrays) -> tuple[Arrays, float]:
        """The outputs, and the seconds of the core that they cost."""

        def ask(server: Any) -> Arrays:
            while (answer := ray.get(server.call.remote((model.version, model.precision), method, arrays))) is None:
                ray.get(server.introduce.remote(model))
            return answer

        return self._core.lend(lambda: self._on_any(ask, self._own))

    def run_beside(self, work: Callable[[LocalModels], T], place: float) -> T:
        first = int(place * len(self._servers))
        return self._core.lend(lambda: self._on_any(lambda server: ray.get(server.run.remote(work)), first))[0]

    def _on_any(self, ask: Callable[[Any], T], first: int) -> T:
        """Ray restarts a server that has died, if its node is there. Until then, a call to it fails."""
        in_turn = [*range(first, len(self._servers)), *range(first)]
        lost_at = None
        while lost_at is None or time.monotonic() - lost_at < RESTART_SECONDS:
            for index in sorted(in_turn, key=lambda index: time.monotonic() < self._shunned_until[index]):
                try:
                    return ask(self._servers[index])
                except ray.exceptions.RayTaskError as error:
                    raise error.cause from error
                except ray.exceptions.RayActorError:
                    lost_at = lost_at or time.monotonic()
                    self._shunned_until[index] = time.monotonic() + SHUN_SECONDS
            time.sleep(PAUSE_SECONDS)
        raise RunError(f"No model server answered within {RESTART_SECONDS} s. Are the GPU nodes up?")


def _usual(costs: deque[float]) -> float:
    """Without the highest, which may have loaded the model. A median would miss a wait that every other call has."""
    return statistics.fmean(sorted(costs)[:-1])


@dataclass
class _Race:
    """What the latest calls of one kind cost the worker's core, here and on a server."""

    local: deque[float] = field(default_factory=lambda: deque(maxlen=TIMINGS))
    served: deque[float] = field(default_factory=lambda: deque(maxlen=TIMINGS))
    since_retimed: float = 0.0

    def next_is_local(self) -> bool:
        if len(self.served) < TIMINGS:
            return False
        if len(self.local) < TIMINGS:
            return True
        local = _usual(self.local)
        served = _usual(self.served)
        if self.since_retimed > RETIME_AFTER * max(local, served):
            self.since_retimed = 0.0
            return local > served
        self.since_retimed += min(local, served)
        return local <= served


class FasterModels:
    """`inference: auto`: each kind of call goes the way that gives the worker more steps a second.

    A wait for a server costs nothing while the worker's other job has work to do.
    """

    def __init__(self, local: Models, served: ServedModels) -> None:
        self._local = local
        self._served = served
        self._races: defaultdict[tuple[str, int], _Race] = defaultdict(_Race)

    def call(self, model: ModelRef, method: str, *arrays: np.ndarray) -> Arrays:
        # Blocks shrink as their episodes end, and those within a factor of two count as alike.
        race = self._races[method, len(arrays[0]).bit_length()]
        if race.next_is_local():
            began = time.perf_counter()
            outputs = self._local.call(model, method, *arrays)
            race.local.append(time.perf_counter() - began)
        else:
            outputs, seconds = self._served.costed_call(model, method, arrays)
            race.served.append(seconds)
        return outputs

    def run_beside(self, work: Callable[[LocalModels], T], place: float) -> T:
        """Such work is sized for a GPU, which is what these servers have."""
        return self._served.run_beside(work, place)
