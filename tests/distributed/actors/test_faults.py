"""The pool's answer to faults, on a simulated cluster with a simulated clock."""

import random
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import ray
from hypothesis import given
from hypothesis import strategies as st

import raywm
from raywm.algorithms.resources import ResourceSettings
from raywm.distributed.actors import pool as pool_module
from raywm.distributed.actors.placement import Layout
from raywm.distributed.actors.worker import Reply
from raywm.user_code import Code

NOTICE_SECONDS = 30  # Until Ray notices that a silent node is gone.
NEVER = float("inf")


@dataclass(eq=False)
class Node:
    dead_at: float = NEVER  # When Ray reports it.


@dataclass(eq=False)
class Call:
    node: Node
    ends_at: float
    value: object = None
    crashes: bool = False


class Cluster:
    """Stands in for `ray`, `time` and `RemoteWorker`. Worker 0 is on a small node, and all others on a large one."""

    exceptions = ray.exceptions

    def __init__(self, patch, workers, deadline=120):
        self.now = 0.0
        self.small, self.large = Node(), Node()
        self.calls, self.awaiting_node = [], []
        self.on_job = lambda node: None
        for name in ("ray", "time", "RemoteWorker"):
            patch.setattr(pool_module, name, self)
        self.pool = pool_module.RayPool("test", Layout(workers), ResourceSettings(deadline=deadline), Code())

    def lose_the_large_node(self, silently=False):
        self.large.dead_at = self.now + NOTICE_SECONDS * silently
        for call in self.calls:
            if call.node is self.large and call.ends_at > self.now:
                call.ends_at, call.crashes = self.large.dead_at, True

    def replace_the_large_node(self):
        self.large = Node()
        while self.awaiting_node:
            actor, call = self.awaiting_node.pop()
            actor.node = call.node = call.value = self.large
            call.ends_at = self.now

    def monotonic(self):
        return self.now

    def put(self, value):
        return value

    def kill(self, actor):
        pass

    def nodes(self):
        return [{"NodeID": node, "Alive": node.dead_at > self.now} for node in (self.small, self.large)]

    def wait(self, calls, num_returns=1, timeout=NEVER):
        self.now = max(self.now, min(sorted(call.ends_at for call in calls)[num_returns - 1], self.now + timeout))
        return [call for call in calls if call.ends_at <= self.now][:num_returns], None

    def get(self, call):
        if call.crashes:
            raise ray.exceptions.RayActorError()
        return call.value

    def options(self, **_):
        return self

    def remote(self, name, *_):
        actor = SimpleNamespace(node=self.small if name.endswith("-0") else self.large)
        if actor.node.dead_at != NEVER:
            actor.node = None

        def call(seconds, value=None, crashes=False):
            if actor.node is None:
                self.awaiting_node.append((actor, Call(None, NEVER)))
                made = self.awaiting_node[-1][1]
            elif actor.node.dead_at != NEVER:
                made = Call(actor.node, actor.node.dead_at, crashes=True)
            else:
                made = Call(actor.node, self.now + seconds, value, crashes)
            self.calls.append(made)
            return made

        def run(job):
            trace = "the gearbox fell off" if job == "raise" else None
            made = call(NEVER if job == "hang" else 0.5, Reply(job, None, trace, 0.1, 0.0), job == "exit")
            self.on_job(actor.node)
            return made

        actor.ready = SimpleNamespace(remote=lambda: call(0.001, actor.node))
        actor.close = SimpleNamespace(remote=lambda: call(0.001))
        actor.run = SimpleNamespace(options=lambda **_: SimpleNamespace(remote=run))
        return actor


@pytest.mark.parametrize(("silently", "deadline"), [(False, 120), (True, 120), (True, 2)])
@pytest.mark.parametrize("workers", [16, 64])
def test_one_job_outlives_the_loss_of_many_idle_workers(monkeypatch, workers, silently, deadline):
    cluster = Cluster(monkeypatch, workers, deadline)
    assert list(cluster.pool.map(["first"])) == ["first"]
    cluster.lose_the_large_node(silently)
    assert list(cluster.pool.map(["second"])) == ["second"]
    assert "retried" in cluster.pool.metrics()["warning"]


def test_a_job_is_not_blamed_for_meeting_one_lost_node_after_another(monkeypatch):
    cluster = Cluster(monkeypatch, 16)
    list(cluster.pool.map(["first"]))
    losses = []

    def lose_the_node_under_it(node):
        if node is cluster.large and len(losses) < 10:
            losses.append(node)
            cluster.lose_the_large_node()
            cluster.replace_the_large_node()

    cluster.on_job = lose_the_node_under_it
    assert list(cluster.pool.map(["unlucky"])) == ["unlucky"]
    assert len(losses) == 10


@given(st.integers(0, 10_000), st.integers(1, 40), st.booleans())
def test_repeated_losses_leave_every_result_in_its_place(seed, jobs, silently):
    with pytest.MonkeyPatch.context() as patch:
        cluster, rng = Cluster(patch, 16), random.Random(seed)

        def upset(node):
            if rng.random() < 0.1 and cluster.large.dead_at == NEVER:
                cluster.lose_the_large_node(silently)
            elif rng.random() < 0.3 and cluster.large.dead_at <= cluster.now:
                cluster.replace_the_large_node()

        cluster.on_job = upset
        for _ in range(5):
            assert list(cluster.pool.map(range(jobs))) == list(range(jobs))


@pytest.mark.parametrize(("fault", "message"), [("raise", "gearbox"), ("hang", "deadline"), ("exit", "crashing")])
def test_a_lasting_fault_is_an_error_and_leaves_the_pool_usable(monkeypatch, fault, message):
    pool = Cluster(monkeypatch, 2).pool
    with pytest.raises(raywm.RunError, match=message):
        list(pool.map([fault, "sound"]))
    assert list(pool.map([5, 6])) == [5, 6]
    assert "retried" in pool.metrics()["warning"]


def test_a_stalled_driver_does_not_blame_jobs_that_ended_in_time(monkeypatch):
    cluster = Cluster(monkeypatch, 2, deadline=2)

    def jobs():
        yield from (0, 1)
        cluster.now += 60

    assert list(cluster.pool.map(range(4))) == [0, 1, 2, 3]
    assert list(cluster.pool.map(jobs())) == [0, 1]
    assert cluster.pool.metrics()["worker_restarts"] == 0
