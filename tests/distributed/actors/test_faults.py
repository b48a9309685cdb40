"""The pool's answer to faults, on a simulated cluster with a simulated clock."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

import raywm
from raywm.algorithms.resources import ResourceSettings
from raywm.distributed.actors import dispatcher
from raywm.distributed.actors.relay import merged
from raywm.distributed.actors.worker import Reply
from raywm.rollouts.pool import Batch, Pool

NOTICE_SECONDS = 30  # Until Ray notices that a silent node is gone.
NEVER = float("inf")
SECONDS = {"hang": NEVER, "long": 100.0}  # Of these jobs. Any other takes half a second.


@dataclass(eq=False)
class Call:
    node: str
    ends_at: float
    take: Callable
    answer: object


class Cluster(Pool):
    """Stands in for the crew, the clock and the pool's thread. Worker 0 is on a small node, the rest on a large one."""

    def __init__(self, patch, workers, **resources):
        super().__init__(workers)
        self.now = 0.0
        self.large = "large"
        self.dead_at = {"small": NEVER, "large": NEVER}  # When Ray reports it.
        self.nodes, self.calls, self.awaiting_node, self.sent = {}, [], [], []
        self.on_job = lambda node: None
        patch.setattr(dispatcher, "time", self)
        self.dispatcher = dispatcher.Dispatcher(Crew(self), workers, 1, ResourceSettings(**resources))
        self.pass_time(0.5)

    def lose_the_large_node(self, silently=False):
        self.dead_at[self.large] = self.now + NOTICE_SECONDS * silently
        for call in self.calls:
            if call.node == self.large:
                call.ends_at, call.answer = self.dead_at[self.large], OSError("lost")

    def replace_the_large_node(self):
        self.large += " again"
        self.dead_at[self.large] = NEVER
        while self.awaiting_node:
            index, answer = self.awaiting_node.pop()
            self.nodes[index] = self.large
            self.call(self.large, 0, answer, self.large)

    def call(self, node, seconds, take, answer):
        lost = self.dead_at[node] != NEVER
        ends_at = self.dead_at[node] if lost else self.now + seconds
        self.calls.append(Call(node, ends_at, take, OSError("lost") if lost else answer))

    def pass_time(self, seconds):
        for _ in range(round(2 * seconds)):
            self.now += 0.5
            for call in [call for call in self.calls if call.ends_at <= self.now]:
                self.calls.remove(call)
                call.take(call.answer)
            self.dispatcher.check_deadlines()
            self.dispatcher.dispatch()

    def monotonic(self):
        return self.now

    def start(self, batch):
        self.dispatcher.add(batch)
        self.dispatcher.dispatch()

    def wait(self, batch, progress=None):
        self.dispatcher.awaited = batch
        while not batch.ended.is_set():
            self.pass_time(0.5)
        self.dispatcher.awaited = None

    def drop(self, batch):
        self.dispatcher.drop(batch)

    def health(self):
        return self.dispatcher.health()

    share = close = None


@dataclass
class Crew:
    cluster: Cluster

    def start(self, index):
        node = self.cluster.large if index else "small"
        self.cluster.nodes[index] = node if self.cluster.dead_at[node] == NEVER else None

    def stop(self, index, gently):
        pass

    def probe(self, index, answer):
        if node := self.cluster.nodes[index]:
            self.cluster.call(node, 0, answer, node)
        else:
            self.cluster.awaiting_node.append((index, answer))

    def send(self, node, jobs, merge, report):
        for index, job in jobs.items():
            trace = "the gearbox fell off" if job == "raise" else None
            reply = OSError("exited") if job == "exit" else Reply(job, None, trace, 0.1, 0.0)
            self.cluster.call(node, SECONDS.get(job, 0.5), lambda heard, index=index: report({index: heard}), reply)
            self.cluster.sent.append((job, index))
            self.cluster.on_job(node)

    def live_nodes(self):
        return {node for node, dead_at in self.cluster.dead_at.items() if dead_at > self.cluster.now}


@pytest.mark.parametrize(("silently", "deadline"), [(False, 120), (True, 120), (True, 2)])
@pytest.mark.parametrize("workers", [16, 64])
def test_one_job_outlives_the_loss_of_many_idle_workers(monkeypatch, workers, silently, deadline):
    cluster = Cluster(monkeypatch, workers, deadline=deadline)
    cluster.lose_the_large_node(silently)
    future = cluster.submit("job", worker=1)
    assert (future.result(), future.worker) == ("job", 0)
    assert "retried" in cluster.health().warnings[0]


def test_a_job_is_not_blamed_for_meeting_one_lost_node_after_another(monkeypatch):
    cluster = Cluster(monkeypatch, 16)
    cluster.submit("long", worker=0)
    losses = []

    def lose_the_node_under_it(node):
        if len(losses) < 10:
            losses.append(node)
            cluster.lose_the_large_node()
            cluster.replace_the_large_node()

    cluster.on_job = lose_the_node_under_it
    assert cluster.submit("unlucky").result() == "unlucky"
    assert len(set(losses)) == 10


@given(st.integers(0, 10_000), st.integers(1, 40), st.booleans())
def test_repeated_losses_leave_every_result_in_its_place(seed, jobs, silently):
    with pytest.MonkeyPatch.context() as patch:
        cluster, rng = Cluster(patch, 16), random.Random(seed)

        def upset(node):
            if rng.random() < 0.1 and cluster.dead_at[cluster.large] == NEVER:
                cluster.lose_the_large_node(silently)
            elif rng.random() < 0.3 and cluster.dead_at[cluster.large] <= cluster.now:
                cluster.replace_the_large_node()

        cluster.on_job = upset
        for given_jobs in (range(jobs), iter(range(jobs)), range(jobs)):
            assert list(cluster.map(given_jobs)) == list(range(jobs))


@pytest.mark.parametrize(("fault", "message"), [("raise", "gearbox"), ("hang", "deadline"), ("exit", "crashing")])
def test_a_lasting_fault_fails_its_own_batch_and_leaves_the_pool_usable(monkeypatch, fault, message):
    pool = Cluster(monkeypatch, 3)
    other = pool.submit("long")
    with pytest.raises(raywm.RunError, match=message):
        list(pool.map([fault, "sound"]))
    assert list(pool.map([5, 6])) == [5, 6]
    assert other.result() == "long"
    assert "retried" in pool.health().warnings[0]


def test_a_stalled_driver_does_not_blame_jobs_that_ended_in_time(monkeypatch):
    cluster = Cluster(monkeypatch, 2, deadline=2)
    future = cluster.submit_all([0, 1])
    cluster.now += 60
    cluster.dispatcher.check_deadlines()
    assert future.result() == [0, 1]
    assert cluster.health().metrics["worker_restarts"] == 0


def test_jobs_fail_once_no_worker_has_been_up_for_as_long_as_the_experiment_waits(monkeypatch):
    monkeypatch.setattr(Crew, "probe", lambda *_: None)
    cluster = Cluster(monkeypatch, 2, wait=20)
    cluster.pass_time(60)
    with pytest.raises(raywm.RunError, match="within 20 s"):
        cluster.submit("job").result()
    assert cluster.now > 80


def test_a_job_waits_for_the_worker_that_it_names(monkeypatch):
    cluster = Cluster(monkeypatch, 4)
    futures = [cluster.submit(job, worker=2) for job in range(3)]
    assert [future.result() for future in futures] == [0, 1, 2]
    assert cluster.sent == [(0, 2), (1, 2), (2, 2)]


def test_background_jobs_take_only_the_workers_that_a_generation_leaves_idle(monkeypatch):
    cluster = Cluster(monkeypatch, 2)
    validation = cluster.submit_all(["a", "b"], background=True)
    cluster.submit_all([0, 1, 2]).result()
    assert validation.result() == ["a", "b"]
    assert [job for job, _ in cluster.sent] == [0, 1, 2, "a", "b"]


def test_background_jobs_keep_off_a_streams_worker_until_they_are_waited_for(monkeypatch):
    cluster = Cluster(monkeypatch, 2)
    cluster.submit("segment", worker=0).result()
    validation = cluster.submit_all(["long", "next"], background=True)
    cluster.pass_time(5)
    assert cluster.sent[1:] == [("long", 1)]
    validation.result()
    assert cluster.sent[2:] == [("next", 0)]


def test_dropped_jobs_free_their_workers_soon_and_run_again_if_they_are_asked_for(monkeypatch):
    cluster = Cluster(monkeypatch, 2)
    dropped = cluster.submit_all(["short", "long", "long", "queued"])
    cluster.pass_time(1)
    assert dropped.cancel() == ["short"]
    assert list(cluster.map([1, 2])) == [1, 2]
    assert cluster.now < 10
    assert "queued" not in dict(cluster.sent)
    assert "job_retries" not in cluster.health().metrics
    assert dropped.result() == ["short", "long", "long", "queued"]


@pytest.mark.parametrize("one_is_overdue", [False, True])
def test_a_relays_sum_counts_each_job_once(monkeypatch, one_is_overdue):
    cluster = Cluster(monkeypatch, 4)
    cluster.submit("long", worker=0)
    relayed = []
    with monkeypatch.context() as patch:
        patch.setattr(Crew, "send", lambda crew, node, jobs, merge, report: relayed.append((jobs, report)))
        batch = Batch([1, 10, 100], sum)
        cluster.start(batch)
    ((jobs, report),) = relayed
    if one_is_overdue:
        cluster.dispatcher._workers[2].running[0].due = 0
        cluster.dispatcher.check_deadlines()
    report(merged({index: Reply(job, None, None, 0.1, 0.0) for index, job in jobs.items()}, sum))
    cluster.wait(batch)
    assert sorted(batch.results.values()) == ([1, 10, 100] if one_is_overdue else [111])
