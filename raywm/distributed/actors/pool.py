"""The pool of rollout actors. A thread of its own hands out jobs, times them and runs them again."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

import ray

from raywm.algorithms.resources import ResourceSettings
from raywm.distributed.actors.model_server import RemoteServer
from raywm.distributed.actors.placement import Layout
from raywm.distributed.actors.worker import RemoteWorker, Reply
from raywm.errors import RunError
from raywm.rollouts.pool import ATTEMPTS, Batch, Deadline, Health, Pool, Retries, failed
from raywm.user_code import Code, guards
from raywm.worlds.real import make

T = TypeVar("T")
DEATHS = 6  # Of workers under one job, before the job is blamed.
TICK = 0.1  # Seconds between looks at the deadlines.
GRACE = 2.0  # Seconds that a dropped job may go on for: about as long as its worker would take to start again.


@dataclass(frozen=True)
class Stored(Generic[T]):
    reference: Any

    def get(self) -> T:
        return ray.get(self.reference)


@dataclass(eq=False)
class _Ticket:
    """A job, and what has gone wrong with it so far."""

    batch: Batch
    index: int
    due: float = 0.0
    raised: int = 0
    late: int = 0
    died_on: tuple[str | None, ...] = ()  # The node of each worker that died under it.


@dataclass(eq=False)
class _Worker:
    index: int
    actor: Any
    failed_starts: int = 0
    node: str | None = None  # It is known once the worker has started.
    answers: bool = False  # False while it is being asked whether it is up.
    running: list[_Ticket] = field(default_factory=list)
    wanted_by: deque[_Ticket] = field(default_factory=deque)  # Jobs that wait for this very worker.
    has_streams: bool = False


class RayPool(Pool):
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
        self._lock = threading.Condition()  # Guards all that follows.
        self._workers: dict[int, _Worker] = {}
        self._batches: set[Batch] = set()  # Those that have not ended.
        self._queue: deque[_Ticket] = deque()
        self._background: deque[_Ticket] = deque()
        self._awaited: Batch | None = None
        self._retries = Retries()
        self._restarts = 0
        self._busy_seconds = 0.0
        self._memory_mb = 0.0
        self._measured_since = self._served_at = time.monotonic()
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        for index in range(layout.workers):
            self._start_worker(index)
        threading.Thread(target=self._serve, name="raywm-pool", daemon=True).start()

    def share(self, value: T) -> Stored[T]:
        return Stored(ray.put(value))

    def wait_until_ready(self) -> None:
        """Wait for the workers to start, so that start-up is not timed as an iteration. A slow node joins later."""
        with self._lock:
            self._lock.wait_for(lambda: all(worker.node for worker in self._workers.values()), timeout=30)
            self._measured_since = time.monotonic()

    def start(self, batch: Batch) -> None:
        with self._lock:
            if not self._workers:
                raise RunError("The pool is closed.")
            if not self._batches:
                self._served_at = time.monotonic()
            self._batches.add(batch)
            self._queue_of(batch).extend(_Ticket(batch, index) for index in range(len(batch.jobs)))
            # Background jobs wait for the next tick, so that the jobs which the caller submits next go first.
            self._dispatch(background=False)

    def wait(self, batch: Batch, progress: tuple[int, int] | None = None) -> None:
        try:
            with self._lock:
                self._awaited = batch
                if self._background:
                    self._dispatch()
            super().wait(batch, progress)
        except BaseException:
            with self._lock:
                for other in [each for each in self._batches if each is batch or not each.background]:
                    self.drop(other)
            raise
        finally:
            self._awaited = None

    def drop(self, batch: Batch) -> None:
        with self._lock:
            if batch in self._batches:
                batch.dropped = True
                self._end(batch, RunError("The jobs were dropped."))

    def health(self) -> Health:
        with self._lock:
            now = time.monotonic()
            available_seconds = (now - self._measured_since) * self.workers * self._slots
            use = min(self._busy_seconds / available_seconds, 1.0)
            memory = {"worker_memory_mb": self._memory_mb} if self._memory_mb else {}
            self._measured_since = now
            self._busy_seconds = self._memory_mb = 0.0
            return self._retries.health(worker_use=use, worker_restarts=self._restarts, **memory)

    def close(self) -> None:
        with self._lock:
            for batch in list(self._batches):
                self.drop(batch)
            workers = list(self._workers.values())
            self._workers.clear()
        closing = [worker.actor.close.remote() for worker in workers if worker.node and not worker.running]
        if closing:
            ray.wait(closing, num_returns=len(closing), timeout=5)
        for actor in (*(worker.actor for worker in workers), *self.servers):
            ray.kill(actor)
        self.servers = []

    def _serve(self) -> None:
        """The pool's thread. It handles all that has come back before it looks at a deadline."""
        tick = time.monotonic() + TICK
        while True:
            events = take_all(self._events, timeout=max(0.0, tick - time.monotonic()))
            with self._lock:
                if not self._workers or not ray.is_initialized():
                    return
                ticked = time.monotonic() >= tick
                try:
                    for event in events:
                        event()
                    if ticked:
                        tick = time.monotonic() + TICK
                        self._check_deadlines()
                    self._dispatch(background=ticked or self._awaited is not None)
                except Exception as error:
                    self._fail_all(error)

    def _when_back(self, call: Any, handle: Callable[[Any], None]) -> None:
        """Have the pool's thread handle a call's result, or the error in its place."""
        call.future().add_done_callback(
            lambda future: self._events.put(partial(handle, future.exception() or future.result()))
        )

    def _queue_of(self, batch: Batch) -> deque[_Ticket]:
        if batch.worker is not None:
            worker = self._workers[batch.worker % self.workers]
            worker.has_streams = True
            if worker.node:
                return worker.wanted_by
        return self._background if batch.background else self._queue

    def _dispatch(self, background: bool = True) -> None:
        for slot in range(self._slots):
            for worker in self._workers.values():
                if worker.answers and len(worker.running) == slot and (ticket := self._next_for(worker, background)):
                    self._send(worker, ticket)

    def _next_for(self, worker: _Worker, background: bool) -> _Ticket | None:
        queues = [worker.wanted_by, self._queue]
        if background and self._background and self._may_run_background(worker):
            queues.append(self._background)
        for tickets in queues:
            while tickets:
                ticket = tickets.popleft()
                if ticket.batch in self._batches:
                    return ticket
        return None

    def _may_run_background(self, worker: _Worker) -> bool:
        """A whole episode on a stream's worker would hold up all the streams, so a spare worker is better."""
        if not worker.has_streams or (self._awaited and self._awaited.background):
            return True
        return all(other.has_streams for other in self._workers.values())

    def _send(self, worker: _Worker, ticket: _Ticket) -> None:
        job = ticket.batch.jobs[ticket.index]
        try:
            call = worker.actor.run.options(name=type(job).__name__).remote(job)
        except Exception as error:  # The job cannot be pickled.
            self._end(ticket.batch, error)
            return
        ticket.due = time.monotonic() + self._allowed(ticket)
        worker.running.append(ticket)
        self._when_back(call, partial(self._receive, worker, ticket))

    def _allowed(self, ticket: _Ticket) -> float:
        return self._deadline.seconds * self._slots * 2**ticket.late

    def _receive(self, worker: _Worker, ticket: _Ticket, reply: Reply | Exception) -> None:
        if ticket not in worker.running:  # The worker has been replaced since.
            return
        if isinstance(reply, Exception):
            self._handle_death(worker, ticket, reply)
            return
        worker.running.remove(ticket)
        self._busy_seconds += reply.seconds
        self._memory_mb = max(self._memory_mb, reply.memory_mb)
        # The pool's health is up to date before the batch ends, as its caller may ask at once.
        if reply.trace or reply.memory_mb > self._resources.worker_memory_mb:
            self._replace(worker, gently=True)
        if ticket.batch in self._batches:
            self._take_reply(worker, ticket, reply)

    def _take_reply(self, worker: _Worker, ticket: _Ticket, reply: Reply) -> None:
        batch = ticket.batch
        if reply.error:
            self._end(batch, reply.error)
        elif reply.trace:
            ticket.raised += 1
            if ticket.raised == ATTEMPTS:
                self._end(batch, failed(reply.trace))
            else:
                self._retries.note(reply.summary)
                self._queue_of(batch).appendleft(ticket)
        else:
            self._deadline.note(reply.seconds)
            batch.results[ticket.index] = reply.value
            batch.ran_on = worker.index
            batch.count_done()
            if batch.ended.is_set():
                self._batches.remove(batch)

    def _end(self, batch: Batch, error: Exception) -> None:
        """Fail a batch. Its queued jobs are passed over, and those that run on for long lose their workers."""
        if batch not in self._batches:
            return
        self._batches.remove(batch)
        for worker in self._workers.values():
            for ticket in worker.running:
                if ticket.batch is batch:
                    ticket.due = min(ticket.due, time.monotonic() + GRACE)
        batch.fail(error)

    def _fail_all(self, error: Exception) -> None:
        for batch in list(self._batches):
            self._end(batch, error)

    def _check_deadlines(self) -> None:
        now = time.monotonic()
        for worker in list(self._workers.values()):
            overdue = [ticket for ticket in worker.running if ticket.due <= now]
            if overdue:
                self._handle_overdue(worker, overdue[0])
        wait = self._resources.wait
        if any(worker.node for worker in self._workers.values()):
            self._served_at = now
        elif now - self._served_at > wait:
            self._fail_all(
                RunError(f"No rollout worker came up within {wait:g} s. Check the nodes, or raise resources.wait.")
            )

    def _handle_overdue(self, worker: _Worker, ticket: _Ticket) -> None:
        self._replace(worker)
        if ticket.batch not in self._batches:
            return
        if ticket.late:
            self._end(ticket.batch, guards.hung(self._allowed(ticket)))
            return
        self._retries.note(f"it passed its deadline of {self._allowed(ticket):g} s, as if it hung")
        ticket.late += 1
        self._probe_the_idle()

    def _handle_death(self, worker: _Worker, ticket: _Ticket, error: Exception) -> None:
        ticket.died_on += (worker.node,)
        self._replace(worker)
        self._probe_the_idle()
        if _is_to_blame(ticket):
            message = (
                f"{DEATHS} workers died under one job: the environment may be exiting or crashing its process. "
                f"With workers=0, raywm can say where it exits. Ray says:\n{error}"
            )
            self._end(ticket.batch, RunError(message))
        else:
            self._retries.note("its worker died. The environment exited or crashed, or the worker's node was lost")

    def _start_worker(self, index: int, failed_starts: int = 0) -> None:
        self._workers[index] = _Worker(index, self._new_actor(index), failed_starts)
        self._probe(self._workers[index])

    def _new_actor(self, index: int) -> Any:
        own = index * len(self.servers) // self.workers
        servers = self.servers[own:] + self.servers[:own]
        options = self._layout.worker_options(index, self._group)
        return RemoteWorker.options(**options, max_concurrency=self._slots).remote(
            f"{self._name}/rollout-{index}", self._code, make.FACTORIES, servers, self._layout.prefer_faster
        )

    def _probe(self, worker: _Worker) -> None:
        worker.answers = False
        self._when_back(worker.actor.ready.remote(), partial(self._take_answer, worker))

    def _probe_the_idle(self) -> None:
        """A lost node takes its idle workers too, and a job must not be blamed for finding them dead one by one."""
        for worker in self._workers.values():
            if worker.answers and not worker.running:
                self._probe(worker)

    def _take_answer(self, worker: _Worker, answer: str | Exception) -> None:
        if self._workers[worker.index] is not worker:
            return
        if isinstance(answer, Exception):
            failed_starts = 0 if worker.node else worker.failed_starts + 1
            self._replace(worker, failed_starts=failed_starts)
            if failed_starts >= DEATHS:
                self._fail_all(RunError(f"{DEATHS} workers died while starting. Ray says:\n{answer}"))
        else:
            worker.node = answer
            worker.answers = True
            self._lock.notify_all()

    def _replace(self, worker: _Worker, gently: bool = False, failed_starts: int = 0) -> None:
        """On a lost node the new actor stays pending, and joins when the node comes back."""
        if gently:
            ray.wait([worker.actor.close.remote()], timeout=5)
        ray.kill(worker.actor)
        self._restarts += 1
        self._start_worker(worker.index, failed_starts)
        for ticket in reversed([*worker.running, *worker.wanted_by]):
            self._queue_of(ticket.batch).appendleft(ticket)
        worker.running = []


def take_all(items: queue.SimpleQueue[T], timeout: float) -> list[T]:
    """All that a queue holds, after waiting this long for the first."""
    try:
        taken = [items.get(timeout=timeout)]
    except queue.Empty:
        return []
    while not items.empty():
        taken.append(items.get())
    return taken


def _is_to_blame(ticket: _Ticket) -> bool:
    """Deaths on nodes that have since been lost do not count."""
    if len(ticket.died_on) < DEATHS:
        return False
    alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
    return sum(node in alive for node in ticket.died_on) >= DEATHS
