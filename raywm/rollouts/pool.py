"""The pool that runs jobs, and its form that runs them in this process."""

import contextlib
import operator
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import psutil
from threadpoolctl import ThreadpoolController

from raywm import user_code
from raywm.errors import InputError, RunError, TimeUp
from raywm.models.inference import Held, LocalModels, Models, Shared
from raywm.process import one_torch_thread
from raywm.rollouts.cutting import Cost
from raywm.rollouts.episodes import PULSE
from raywm.user_code import generators, guards
from raywm.worlds.real import instances

T = TypeVar("T")
U = TypeVar("U")
T_co = TypeVar("T_co", covariant=True)
ATTEMPTS = 3  # For a job that raises.
LOOKAHEAD = 4  # Jobs for each worker that `map` draws ahead of the result that it waits for.
REPORT_SECONDS = 0.5  # Between calls of `on_wait`.


class Job(Protocol[T_co]):
    """A pure function of its fields, so it can be run again anywhere. They must not change once it is submitted."""

    def run(self, models: Models) -> T_co: ...


@dataclass(eq=False)
class Batch:
    """Jobs that were submitted together. The first to fail for good fails them all."""

    jobs: Sequence[Job]
    merge: Callable[[list], Any] | None = None
    worker: int | None = None
    background: bool = False
    results: dict[int, Any] = field(default_factory=dict, init=False)  # A merged one is under its first job's index.
    done: int = field(default=0, init=False)
    ran_on: int = field(default=0, init=False)
    error: Exception | None = field(default=None, init=False)
    dropped: bool = field(default=False, init=False)
    ended: threading.Event = field(default_factory=threading.Event, init=False)

    def count_done(self) -> None:
        self.done += 1
        if self.done == len(self.jobs):
            self.ended.set()

    def fail(self, error: Exception) -> None:
        self.error = error
        self.ended.set()


class Future(Generic[T]):
    def __init__(self, pool: "Pool", batch: Batch, finish: Callable[[list], T]) -> None:
        self._pool = pool
        self._batch = batch
        self._finish = finish

    def done(self) -> bool:
        return self._batch.ended.is_set()

    def result(self, progress: tuple[int, int] | None = None) -> T:
        """Wait for the result. Jobs that were dropped are submitted again. `progress` is for the pool's `on_wait`."""
        if self._batch.dropped:
            self._batch = replace(self._batch)
            self._pool.start(self._batch)
        batch = self._batch
        self._pool.wait(batch, progress)
        if batch.error:
            raise batch.error
        return self._finish([batch.results[index] for index in sorted(batch.results)])

    def cancel(self) -> list:
        """Drop the jobs that are not done. Gives what the others returned."""
        self._pool.drop(self._batch)
        return list(self._batch.results.values())

    def then(self, function: Callable[[T], U]) -> "Future[U]":
        """A future to use in place of this one, whose result has been through `function`."""
        return Future(self._pool, self._batch, lambda results: function(self._finish(results)))

    @property
    def worker(self) -> int:
        """The worker that ran the job, once it is done."""
        return self._batch.ran_on


@dataclass(frozen=True)
class Health:
    """How the workers fared since the pool was last asked."""

    metrics: dict[str, float]
    warnings: list[str]  # For the user.


class Pool(ABC):
    def __init__(self, workers: int) -> None:
        self.workers = workers  # 1 for a pool that runs its jobs in this process.
        # Is told how many of the awaited jobs are done, and of how many. It may raise, to abandon them.
        self.on_wait: Callable[[int, int], None] | None = None
        self.costs: dict[Hashable, Cost] = {}  # What each kind of episode took on these workers.
        self._reported_at = time.monotonic()

    def submit(self, job: Job[T], worker: int | None = None, background: bool = False) -> Future[T]:
        """The job waits for `worker`, unless that is gone. A background job takes a worker that no other job wants."""
        return self._submit(Batch([job], worker=worker, background=background)).then(operator.itemgetter(0))

    def submit_all(
        self, jobs: Sequence[Job[T]], merge: Callable[[list[T]], T] | None = None, background: bool = False
    ) -> Future[list[T]]:
        """Results in the order of the jobs. On their way, `merge` may put one result in place of any of them."""
        return self._submit(Batch(jobs, merge, background=background))

    def map(self, jobs: Iterable[Job[T]]) -> Iterator[T]:
        """Results in the order of the jobs. An iterator is drawn from shortly before there is a worker for its job."""
        if isinstance(jobs, Sequence):
            yield from self.submit_all(jobs).result()
            return
        ahead: deque[Future[T]] = deque()
        given = 0
        try:
            for job in jobs:
                ahead.append(self.submit(job))
                while ahead and (ahead[0].done() or len(ahead) >= LOOKAHEAD * self.workers):
                    progress = given, given + len(ahead)
                    yield ahead.popleft().result(progress)
                    given += 1
            total = given + len(ahead)
            while ahead:
                progress = total - len(ahead), total
                yield ahead.popleft().result(progress)
        finally:
            for future in ahead:
                future.cancel()

    def wait(self, batch: Batch, progress: tuple[int, int] | None = None) -> None:
        while True:
            self._report(*progress or (batch.done, len(batch.jobs)))
            if batch.ended.wait(REPORT_SECONDS):
                return

    def _submit(self, batch: Batch) -> Future[list]:
        if batch.jobs:
            self.start(batch)
        else:
            batch.ended.set()
        return Future(self, batch, list)

    def _report(self, done: int, total: int) -> None:
        if self.on_wait and time.monotonic() - self._reported_at >= REPORT_SECONDS:
            self._reported_at = time.monotonic()
            self.on_wait(done, total)

    @abstractmethod
    def start(self, batch: Batch) -> None: ...

    @abstractmethod
    def drop(self, batch: Batch) -> None:
        """Give up the jobs of a batch that has not ended."""

    @abstractmethod
    def share(self, value: T) -> Shared[T]: ...

    @abstractmethod
    def health(self) -> Health: ...

    @abstractmethod
    def close(self) -> None: ...


class Deadline:
    """How long a job may take: the setting, or ten times the slowest job so far if that is longer."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def note(self, took: float) -> None:
        self.seconds = max(self.seconds, 10 * took)


class Retries:
    """Counts the jobs that had to be run again, and tells the user of the first."""

    def __init__(self) -> None:
        self._count = 0
        self._warnings: list[str] = []

    def note(self, cause: str) -> None:
        if self._count == 0:
            self._warnings = [f"A job failed, and was retried on a new environment (job_retries counts these): {cause}"]
        self._count += 1

    def health(self, **metrics: float) -> Health:
        warnings, self._warnings = self._warnings, []
        return Health(metrics | ({"job_retries": self._count} if self._count else {}), warnings)


def failed(trace: str) -> RunError:
    return RunError(f"A job failed {ATTEMPTS} times. The last time:\n{trace}")


class OneThread:
    """Thread counts change the bits of a sum, so every job runs on one."""

    def __init__(self) -> None:
        self._modules = 0

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        if self._modules != len(sys.modules):  # An import may have brought another thread pool.
            self._modules = len(sys.modules)
            self._blas = ThreadpoolController().select(user_api="blas")
        # Non-finite values are counted, so NumPy need not warn of them.
        with self._blas.limit(limits=1), one_torch_thread(), np.errstate(all="ignore"):
            yield


one_thread = OneThread()


def memory_mb() -> float:
    return psutil.Process().memory_info().rss / 2**20


class Guard:
    """Runs work in this process as a worker would: under a deadline, and again on new environments if it fails."""

    def __init__(self, deadline: float) -> None:
        self._deadline = Deadline(deadline)
        self.retries = Retries()

    def run(self, work: Callable[[], T]) -> T:
        for _ in range(ATTEMPTS):
            began = time.monotonic()
            allowed = 2 * self._deadline.seconds  # This is as long as a Ray worker's second try.
            try:
                with user_code.inside(), guards.watched(allowed):
                    result = work()
            except (InputError, RunError, TimeUp):
                raise
            except Exception as error:
                trace = guards.explain(error)
                self.retries.note(guards.summary(error))
                instances.close_all()
            else:
                self._deadline.note(time.monotonic() - began)
                return result
        raise failed(trace)


class LocalPool(Pool):
    """`workers: 0`. A job runs as it is submitted, and any error waits in its future."""

    def __init__(self, deadline: float = 120.0, device: str = "cpu") -> None:
        super().__init__(workers=1)
        self._models = LocalModels(device)
        self._guard = Guard(deadline)

    def start(self, batch: Batch) -> None:
        for index, job in enumerate(batch.jobs):
            report = partial(self._report, index, len(batch.jobs))
            report()
            before = PULSE.set(report)
            try:
                batch.results[index] = self._run(job)
            except (InputError, RunError) as error:
                batch.fail(error)
                return
            finally:
                PULSE.reset(before)
            batch.count_done()

    def drop(self, batch: Batch) -> None:
        """Every batch has ended by the time that its future is given."""

    def share(self, value: T) -> Shared[T]:
        return Held(value)

    def health(self) -> Health:
        return self._guard.retries.health(worker_memory_mb=memory_mb())

    def close(self) -> None:
        instances.close_all()

    def _run(self, job: Job[T]) -> T:
        # Episodes seed the global generators, which the caller and the learner may use too.
        with one_thread(), generators.preserved():
            return self._guard.run(lambda: job.run(self._models))
