"""The pool of rollout actors: deadlines, re-dispatch, and results in order."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import ray

from raywm.algorithms.resources import ResourceSettings
from raywm.distributed.actors.model_server import RemoteServer
from raywm.distributed.actors.placement import Layout
from raywm.distributed.actors.worker import RemoteWorker, Reply
from raywm.errors import RunError
from raywm.rollouts.pool import ATTEMPTS, Deadline, Job, Retries, failed
from raywm.user_code import Code
from raywm.worlds.real import make

T = TypeVar("T")
DEATHS = 6  # Of workers under one job, before the job is blamed.
GATHER = 2e-5  # Seconds, for each job in flight, that a result may wait for others.
LOOKAHEAD = 8  # Results for each worker that may wait behind an unfinished job.


@dataclass(frozen=True)
class Stored(Generic[T]):
    reference: Any

    def get(self) -> T:
        return ray.get(self.reference)


@dataclass(eq=False)
class _Worker:
    index: int
    actor: Any
    failed_starts: int = 0
    started: bool = False
    node: str | None = None


@dataclass(eq=False)
class _Ticket:
    """A job, and what has gone wrong with it so far."""

    index: int
    job: Any
    due: float = 0.0
    raised: int = 0
    late: int = 0
    died_on: list[str | None] = field(default_factory=list)  # The node of each worker that died under it.


class RayPool:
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
        self._name = name
        self._layout = layout
        self._resources = resources
        self._group = group
        self._code = ray.put(code)
        self._deadline = Deadline(resources.deadline)
        self._slots = 2 if overlap and layout.servers else 1
        self.servers = [
            RemoteServer.options(**layout.server_options(index, group)).remote(f"{name}/server-{index}")
            for index in range(layout.servers)
        ]
        self._workers: dict[int, _Worker] = {}
        self._idle: deque[_Worker] = deque()  # A worker is here once for each of its free slots.
        # The calls in flight. One with no ticket asks whether its worker is up.
        self._flying: dict[Any, tuple[_Worker, _Ticket | None]] = {}
        self._again: deque[_Ticket] = deque()
        self._retries = Retries()
        self._restarts = 0
        self._busy_seconds = 0.0
        self._memory_mb = 0.0
        self._measured_since = time.monotonic()
        for index in range(layout.workers):
            self._start(index)

    def share(self, value: T) -> Stored[T]:
        return Stored(ray.put(value))

    def wait_until_ready(self) -> None:
        """Wait for the workers to start, so that start-up is not timed as an iteration. A slow node joins later."""
        if self._flying:
            ray.wait(list(self._flying), num_returns=len(self._flying), timeout=30)
        self._measured_since = time.monotonic()

    def map(self, jobs: Iterable[Job[T]]) -> Iterator[T]:
        tickets = (_Ticket(index, job) for index, job in enumerate(jobs))
        finished: dict[int, T] = {}
        upcoming = next(tickets, None)
        drawn = given = 0
        try:
            while upcoming or given < drawn:
                while self._idle and self._again:
                    self._dispatch(self._again.popleft())
                while self._idle and upcoming and len(finished) < LOOKAHEAD * len(self._workers):
                    self._dispatch(upcoming)
                    drawn += 1
                    upcoming = next(tickets, None)
                if given in finished:
                    yield finished.pop(given)
                    given += 1
                else:
                    self._collect(finished)
        finally:
            # After an error, jobs in flight must not turn up in the next call.
            for worker in {worker for worker, ticket in self._flying.values() if ticket}:
                self._replace(worker)
            self._again.clear()

    def metrics(self) -> dict[str, Any]:
        now = time.monotonic()
        available_seconds = (now - self._measured_since) * len(self._workers) * self._slots
        metrics = {"worker_use": min(self._busy_seconds / available_seconds, 1.0), "worker_restarts": self._restarts}
        if self._memory_mb:
            metrics["worker_memory_mb"] = self._memory_mb
        self._measured_since = now
        self._busy_seconds = self._memory_mb = 0.0
        return metrics | self._retries.metrics()

    def close(self) -> None:
        closing = [worker.actor.close.remote() for worker in self._workers.values() if worker.started]
        if closing:
            ray.wait(closing, num_returns=len(closing), timeout=5)
        for actor in (*(worker.actor for worker in self._workers.values()), *self.servers):
            ray.kill(actor)
        self._workers.clear()
        self._flying.clear()
        self.servers = []

    def _start(self, index: int, failed_starts: int = 0) -> None:
        own = index * len(self.servers) // self._layout.workers
        servers = self.servers[own:] + self.servers[:own]
        options = self._layout.worker_options(index, self._group)
        actor = RemoteWorker.options(**options, max_concurrency=self._slots).remote(
            f"{self._name}/rollout-{index}", self._code, make.FACTORIES, servers, self._layout.prefer_faster
        )
        self._workers[index] = _Worker(index, actor, failed_starts)
        self._probe(self._workers[index])

    def _probe(self, worker: _Worker) -> None:
        self._flying[worker.actor.ready.remote()] = worker, None

    def _probe_the_idle(self) -> None:
        """A lost node takes its idle workers too, and a job must not be blamed for finding them dead one by one."""
        while self._idle:
            self._probe(self._idle.popleft())

    def _replace(self, worker: _Worker, gently: bool = False, failed_starts: int = 0) -> None:
        """On a lost node the new actor stays pending, and joins when the node comes back."""
        for reference, (owner, ticket) in list(self._flying.items()):
            if owner is worker:
                del self._flying[reference]
                if ticket:
                    self._again.append(ticket)
        self._idle = deque(other for other in self._idle if other is not worker)
        if gently:
            ray.wait([worker.actor.close.remote()], timeout=5)
        ray.kill(worker.actor)
        self._restarts += 1
        self._start(worker.index, failed_starts)

    def _allowed(self, ticket: _Ticket) -> float:
        return self._deadline.seconds * self._slots * 2**ticket.late

    def _dispatch(self, ticket: _Ticket) -> None:
        worker = self._idle.popleft()
        ticket.due = time.monotonic() + self._allowed(ticket)
        call = worker.actor.run.options(name=type(ticket.job).__name__).remote(ticket.job)
        self._flying[call] = worker, ticket

    def _collect(self, finished: dict[int, Any]) -> None:
        """Wait until a call ends or a job is overdue, and deal with it."""
        references = list(self._flying)
        now = time.monotonic()
        due = min((ticket.due for _, ticket in self._flying.values() if ticket), default=None)
        overdue = due is not None and due <= now
        timeout = self._resources.wait if due is None else max(0.0, due - now)
        ready = []
        # A wait costs in step with the pool's size, so a large pool takes results in batches. So does a driver that
        # comes back past a deadline, as a job may have ended in time.
        if len(references) > 4 or overdue:
            ready, _ = ray.wait(references, num_returns=len(references), timeout=GATHER * len(references))
        if not ready:
            ready, _ = ray.wait(references, timeout=min(timeout, 1e6))
        if not ready and due is None:
            raise RunError(f"No rollout worker came up within {timeout:g} s. Check the nodes, or raise resources.wait.")
        for reference in ready:
            if reference in self._flying:
                self._receive(reference, finished)
        if overdue:
            self._end_overdue_jobs(now)

    def _end_overdue_jobs(self, now: float) -> None:
        for reference, (worker, ticket) in list(self._flying.items()):
            if ticket and ticket.due <= now and reference in self._flying:
                if ticket.late:
                    raise Deadline.missed(self._allowed(ticket))
                self._retries.note(f"it passed its deadline of {self._allowed(ticket):g} s, as if it hung")
                ticket.late += 1
                self._replace(worker)
                self._probe_the_idle()

    def _receive(self, reference: Any, finished: dict[int, Any]) -> None:
        worker, ticket = self._flying[reference]
        try:
            reply = ray.get(reference)
        except ray.exceptions.RayError as error:
            self._handle_death(worker, ticket, error)
            return
        del self._flying[reference]
        self._idle.extend([worker] * (1 if worker.started else self._slots))
        if ticket:
            self._take_reply(worker, ticket, reply, finished)
        else:
            worker.started = True
            worker.node = reply

    def _take_reply(self, worker: _Worker, ticket: _Ticket, reply: Reply, finished: dict[int, Any]) -> None:
        self._busy_seconds += reply.seconds
        self._memory_mb = max(self._memory_mb, reply.memory_mb)
        if reply.error:
            raise reply.error
        if reply.trace:
            ticket.raised += 1
            if ticket.raised == ATTEMPTS:
                raise failed(reply.trace)
            self._retries.note(reply.summary)
            self._again.append(ticket)
        else:
            self._deadline.note(reply.seconds)
            finished[ticket.index] = reply.value
        if reply.trace or reply.memory_mb > self._resources.worker_memory_mb:
            self._replace(worker, gently=True)

    def _handle_death(self, worker: _Worker, ticket: _Ticket | None, error: Exception) -> None:
        failed_starts = 0 if worker.started else worker.failed_starts + 1
        if failed_starts >= DEATHS:
            raise RunError(f"{DEATHS} workers died while starting. Ray says:\n{error}") from None
        if ticket:
            ticket.died_on.append(worker.node)
            if _is_to_blame(ticket):
                raise RunError(
                    f"{DEATHS} workers died under one job: the environment may be exiting or crashing its process. "
                    f"With workers=0, raywm can say where it exits. Ray says:\n{error}"
                ) from None
            self._retries.note("its worker died. The environment exited or crashed, or the worker's node was lost")
        self._replace(worker, failed_starts=failed_starts)
        if ticket:
            self._probe_the_idle()


def _is_to_blame(ticket: _Ticket) -> bool:
    """Deaths on nodes that have since been lost do not count."""
    if len(ticket.died_on) < DEATHS:
        return False
    alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
    return sum(node in alive for node in ticket.died_on) >= DEATHS
