"""A rollout's side of the model servers."""

import statistics
import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import ray

from raywm.distributed.actors.channel import BROKEN, SILENT, connect
from raywm.errors import RunError
from raywm.models.inference import Arrays, ModelRef, Models

RESTART_SECONDS = 120
ATTEMPTS = 3  # On one server, which Ray restarts when it is killed.
TIMINGS = 3  # Of each route. Their median ignores a call that had to load the model.
RETIME_AFTER = 50  # The slower route is timed again after this many times its duration, which costs 2%.


class _Link(threading.local):
    """Each of a worker's threads has a connection of its own."""

    connection: Connection | None = None
    server = 0


class ServedModels:
    def __init__(self, servers: list[Any], core: threading.Lock) -> None:
        """`servers` starts with the worker's own. `core` is held by the caller, and is free while it waits."""
        self._servers = servers
        self._core = core
        self._link = _Link()

    def call(self, model: ModelRef, method: str, *arrays: np.ndarray) -> Arrays:
        return self.timed_call(model, method, arrays)[0]

    def timed_call(self, model: ModelRef, method: str, arrays: Arrays) -> tuple[Arrays, float]:
        """The outputs, and the seconds until they came."""
        self._core.release()
        try:
            began = time.perf_counter()
            answer = self._ask_any(model, method, arrays)
            seconds = time.perf_counter() - began
        finally:
            self._core.acquire()
        if isinstance(answer, Exception):
            raise answer
        return answer, seconds

    def _ask_any(self, model: ModelRef, method: str, arrays: Arrays) -> Arrays | Exception:
        link = self._link
        for _ in self._servers:
            for _ in range(ATTEMPTS):
                try:
                    return self._ask(model, method, arrays)
                except (*BROKEN, ray.exceptions.RayActorError) as error:
                    if link.connection:
                        link.connection.close()
                    link.connection = None
                    if isinstance(error, SILENT):  # The server's node is gone.
                        break
            link.server = (link.server + 1) % len(self._servers)
        raise RunError(f"No model server answered within {RESTART_SECONDS} s. Are the GPU nodes up?")

    def _ask(self, model: ModelRef, method: str, arrays: Arrays) -> Arrays | Exception:
        link = self._link
        server = self._servers[link.server]
        if link.connection is None:
            address = ray.get(server.address.remote(), timeout=RESTART_SECONDS)
            link.connection = connect(address, RESTART_SECONDS)
        while True:
            link.connection.send(((model.version, model.precision), method, arrays))
            answer = link.connection.recv()
            if answer is not None:
                return answer
            ray.get(server.introduce.remote(model), timeout=RESTART_SECONDS)


@dataclass
class _Race:
    """The latest durations of one kind of call, here and on a server."""

    local: deque[float] = field(default_factory=lambda: deque(maxlen=TIMINGS))
    served: deque[float] = field(default_factory=lambda: deque(maxlen=TIMINGS))
    since_retimed: float = 0.0

    def next_is_local(self) -> bool:
        if len(self.served) < TIMINGS:
            return False
        if len(self.local) < TIMINGS:
            return True
        local = statistics.median(self.local)
        served = statistics.median(self.served)
        if self.since_retimed > RETIME_AFTER * max(local, served):
            self.since_retimed = 0.0
            return local > served
        self.since_retimed += min(local, served)
        return local <= served


class FasterModels:
    """`inference: auto`: each kind of call goes where it was last faster, so a crowded server sheds its load."""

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
            outputs, seconds = self._served.timed_call(model, method, arrays)
            race.served.append(seconds)
        return outputs
