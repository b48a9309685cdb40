"""Which worker runs which job, and what is done when either fails. It never waits, and is not thread-safe."""

import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import partial

from raywm.algorithms.resources import ResourceSettings
from raywm.distributed.actors.crew import Crew
from raywm.distributed.actors.relay import Report
from raywm.distributed.actors.worker import Reply
from raywm.errors import RunError
from raywm.rollouts.pool import ATTEMPTS, Batch, Deadline, Health, Retries, failed
from raywm.user_code import guards, outputs

DEATHS = 6  # Of workers under one job, before the job is blamed.
GRACE = 2.0  # Seconds that a dropped job may go on for: about as long as its worker would take to start again.
HEAD_START = 0.05  # Seconds for which a background job waits, so that what the caller submits next goes first.
STALL = 1.0  # Seconds between two looks at the deadlines that show that this process was held up.


@dataclass(eq=False, slots=True)
class _Ticket:
    """A job, and what has gone wrong with it so far."""

    batch: Batch
    index: int
    due: float = 0.0
    raised: int = 0
    late: int = 0
    died_on: tuple[str, ...] = ()  # The node of each worker that died under it.


@dataclass(eq=False)
class _Worker:
    index: int
    failed_starts: int = 0
    node: str = ""  # It is known once the worker has started.
    answers: bool = False  # False while it is being asked whether it is up.
    worn: bool = False  # It is replaced once it is idle.
    has_streams: bool = False
    running: list[_Ticket] = field(default_factory=list)
    wanted_by: deque[_Ticket] = field(default_factory=deque)  # Jobs that wait for this very worker.


_Sent = dict[int, tuple[_Worker, _Ticket]]  # By the worker's index.


class Dispatcher:
    def __init__(self, crew: Crew, workers: int, slots: int, resources: ResourceSettings) -> None:
        self.deadline = Deadline(resources.deadline)
        self.awaited: Batch | None = None
        self._crew = crew
        self._slots = slots
        self._resources = resources
        self._batches: set[Batch] = set()  # Those that have not ended.
        self._queue: deque[_Ticket] = deque()
        self._background: deque[_Ticket] = deque()
        self._background_from = 0.0
        self._retries = Retries()
        self._restarts = 0
        self._busy_seconds = 0.0
        self._memory_mb = 0.0
        self._measured_since = self._served_at = self._checked_at = time.monotonic()
        self._workers = [self._start(index) for index in range(workers)]

    def started(self) -> bool:
        return all(worker.node or worker.failed_starts for worker in self._workers)

    def idle(self) -> list[int]:
        return [worker.index for worker in self._workers if worker.node and not worker.running]

    def add(self, batch: Batch) -> None:
        if not self._batches:
            self._served_at = time.monotonic()
        if batch.background and not self._background:
            self._background_from = time.monotonic() + HEAD_START
        self._batches.add(batch)
        self._queue_of(batch).extend(_Ticket(batch, index) for index in range(len(batch.jobs)))

    def drop(self, batch: Batch) -> None:
        if batch in self._batches:
            batch.dropped = True
            self._fail(batch, RunError("The jobs were dropped."))

    def drop_foreground(self) -> None:
        for batch in [batch for batch in self._batches if not batch.background]:
            self.drop(batch)

    def fail_all(self, error: Exception) -> None:
        for batch in list(self._batches):
            self._fail(batch, error)

    def begin_measuring(self) -> None:
        self._measured_since = time.monotonic()
        self._busy_seconds = self._memory_mb = 0.0

    def health(self) -> Health:
        available_seconds = (time.monotonic() - self._measured_since) * len(self._workers) * self._slots
        metrics = {"worker_use": min(self._busy_seconds / available_seconds, 1.0), "worker_restarts": self._restarts}
        if self._memory_mb:
            metrics["worker_memory_mb"] = self._memory_mb
        self.begin_measuring()
        return self._retries.health(**metrics)

    # Handing out jobs.

    def dispatch(self) -> None:
        """Give a job to each free worker."""
        background = bool(self._background) and (self.awaited is not None or time.monotonic() >= self._background_from)
        # A whole episode on a stream's worker would hold up all the streams, so a spare worker is better.
        hurried = self.awaited is not None and self.awaited.background
        spare_streams = background and not hurried and not all(worker.has_streams for worker in self._workers)
        for slot in range(self._slots):
            groups: dict[tuple[str, Batch], _Sent] = defaultdict(dict)
            for worker in self._workers:
                if len(worker.running) != slot or not worker.answers:
                    continue
                if worker.worn:
                    if not worker.running:
                        self._replace(worker, gently=True)
                elif ticket := self._next_for(worker, background and not (spare_streams and worker.has_streams)):
                    groups[worker.node, ticket.batch][worker.index] = worker, ticket
            for (node, batch), sent in groups.items():
                self._send(node, batch, sent)

    def _queue_of(self, batch: Batch) -> deque[_Ticket]:
        if batch.worker is not None:
            worker = self._workers[batch.worker % len(self._workers)]
            worker.has_streams = True
            if worker.node:
                return worker.wanted_by
        return self._background if batch.background else self._queue

    def _next_for(self, worker: _Worker, background: bool) -> _Ticket | None:
        while tickets := worker.wanted_by or self._queue or (self._background if background else None):
            ticket = tickets.popleft()
            if ticket.batch in self._batches:
                return ticket
        return None

    def _send(self, node: str, batch: Batch, sent: _Sent) -> None:
        now = time.monotonic()
        for worker, ticket in sent.values():
            ticket.due = now + self._allowed(ticket)
            worker.running.append(ticket)
        jobs = {index: batch.jobs[ticket.index] for index, (_, ticket) in sent.items()}
        try:
            self._crew.send(node, jobs, batch.merge, partial(self._receive, sent))
        except Exception as error:  # A job cannot be pickled.
            self._fail(batch, error)

    def _allowed(self, ticket: _Ticket) -> float:
        return self.deadline.seconds * self._slots * 2**ticket.late

    def _requeue(self, ticket: _Ticket) -> None:
        self._queue_of(ticket.batch).appendleft(ticket)

    # Taking results.

    def _receive(self, sent: _Sent, report: Report) -> None:
        # The job of a worker that was replaced meanwhile runs again, so a sum that holds its result is of no use.
        stale = {index for index in report if sent[index][1] not in sent[index][0].running}
        spoiled = any(isinstance(report[index], Reply) for index in stale)
        for index, reply in report.items():
            worker, ticket = sent[index]
            if index in stale:
                continue
            if isinstance(reply, Exception):
                self._handle_death(worker, ticket, reply)
                continue
            worker.running.remove(ticket)
            if reply.written:
                outputs.keep(reply.written)
            self._busy_seconds += reply.seconds
            self._memory_mb = max(self._memory_mb, reply.memory_mb)
            worker.worn |= bool(reply.trace) or reply.memory_mb > self._resources.worker_memory_mb
            if spoiled and reply.succeeded:
                self._requeue(ticket)
            elif ticket.batch in self._batches:
                self._take_reply(worker, ticket, reply)

    def _take_reply(self, worker: _Worker, ticket: _Ticket, reply: Reply) -> None:
        batch = ticket.batch
        if reply.error:
            self._fail(batch, reply.error)
        elif reply.trace:
            ticket.raised += 1
            if ticket.raised == ATTEMPTS:
                self._fail(batch, failed(reply.trace))
            else:
                self._retries.note(reply.summary)
                self._requeue(ticket)
        else:
            self.deadline.note(reply.seconds)
            if not reply.merged:
                batch.results[ticket.index] = reply.value
            batch.ran_on = worker.index
            batch.count_done()
            if batch.ended.is_set():
                self._batches.remove(batch)

    # Failures.

    def _fail(self, batch: Batch, error: Exception) -> None:
        """The batch's queued jobs are passed over, and those that run on for long lose their workers."""
        if batch not in self._batches:
            return
        self._batches.remove(batch)
        for worker in self._workers:
            for ticket in worker.running:
                if ticket.batch is batch:
                    ticket.due = min(ticket.due, time.monotonic() + GRACE)
        batch.fail(error)

    def check_deadlines(self) -> None:
        now = time.monotonic()
        stalled = now - self._checked_at > STALL
        self._checked_at = now
        if stalled:  # Jobs that ended in time may not have been heard of yet.
            return
        for worker in self._workers:
            overdue = [ticket for ticket in worker.running if ticket.due <= now]
            if overdue:
                self._handle_overdue(worker, overdue[0])
        wait = self._resources.wait
        if any(worker.node for worker in self._workers):
            self._served_at = now
        elif now - self._served_at > wait:
            message = f"No rollout worker came up within {wait:g} s. Check the nodes, or raise resources.wait."
            self.fail_all(RunError(message))

    def _handle_overdue(self, worker: _Worker, ticket: _Ticket) -> None:
        self._replace(worker)
        if ticket.batch not in self._batches:
            return
        if ticket.late:
            self._fail(ticket.batch, guards.hung(self._allowed(ticket)))
            return
        self._retries.note(f"it passed its deadline of {self._allowed(ticket):g} s, as if it hung")
        ticket.late += 1
        self._probe_the_idle()

    def _handle_death(self, worker: _Worker, ticket: _Ticket, error: Exception) -> None:
        ticket.died_on += (worker.node,)
        self._replace(worker)
        self._probe_the_idle()
        if self._is_to_blame(ticket):
            message = (
                f"{DEATHS} workers died under one job: the environment may be exiting or crashing its process. "
                f"With workers=0, raywm can say where it exits. Ray says:\n{error}"
            )
            self._fail(ticket.batch, RunError(message))
        else:
            self._retries.note("its worker died. The environment exited or crashed, or the worker's node was lost")

    def _is_to_blame(self, ticket: _Ticket) -> bool:
        """Deaths on nodes that have since been lost do not count."""
        if len(ticket.died_on) < DEATHS:
            return False
        alive = self._crew.live_nodes()
        return sum(node in alive for node in ticket.died_on) >= DEATHS

    # The workers.

    def _start(self, index: int, failed_starts: int = 0) -> _Worker:
        worker = _Worker(index, failed_starts)
        self._crew.start(index)
        self._probe(worker)
        return worker

    def _probe(self, worker: _Worker) -> None:
        worker.answers = False
        self._crew.probe(worker.index, partial(self._take_answer, worker))

    def _probe_the_idle(self) -> None:
        """A lost node takes its idle workers too, and a job must not be blamed for finding them dead one by one."""
        for worker in self._workers:
            if worker.answers and not worker.running:
                self._probe(worker)

    def _take_answer(self, worker: _Worker, answer: str | Exception) -> None:
        if isinstance(answer, Exception):
            failed_starts = 0 if worker.node else worker.failed_starts + 1
            self._replace(worker, failed_starts=failed_starts)
            if failed_starts >= DEATHS:
                self.fail_all(RunError(f"{DEATHS} workers died while starting. Ray says:\n{answer}"))
        else:
            worker.node = answer
            worker.answers = True

    def _replace(self, worker: _Worker, gently: bool = False, failed_starts: int = 0) -> None:
        self._crew.stop(worker.index, gently)
        self._restarts += 1
        self._workers[worker.index] = self._start(worker.index, failed_starts)
        for ticket in reversed([*worker.running, *worker.wanted_by]):
            self._requeue(ticket)
        worker.running = []
