"""The pool on real workers. One pool serves all these tests, since a worker takes a second to start."""

import os
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl

from raywm.algorithms.base import Host
from raywm.algorithms.registry import parse_experiment
from raywm.algorithms.resources import ResourceSettings
from raywm.distributed.actors import crew
from raywm.distributed.actors.placement import Layout
from raywm.distributed.actors.pool import RayPool
from raywm.rollouts.pool import LocalPool, one_thread
from raywm.search.population import NoiseSum
from raywm.user_code import Code
from tests.helpers import toy

MEMORY_MB = 600


@pytest.fixture
def job():
    @dataclass
    class Job:  # It is local, so that it is pickled by value.
        value: int
        fault: str = ""
        once: Path | None = None

        def run(self, models):
            if self.fault and not self.once.exists():
                self.once.touch()
                if self.fault == "crash":
                    os._exit(1)
                if self.fault == "exit":
                    sys.exit("no licence")
                if self.fault == "leak":
                    sys.leaked = np.ones(MEMORY_MB * 2**17)
                time.sleep({"hang": 600, "slow": 0.1}.get(self.fault, 0))
            threads = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
            return self.value if self.value >= 0 else (os.environ["OMP_NUM_THREADS"], threads, hasattr(sys, "leaked"))

    return Job


@pytest.fixture(scope="module")
def pool(shared_ray):
    pool = RayPool("test", Layout(2), ResourceSettings(worker_memory_mb=MEMORY_MB), Code())
    yield pool
    pool.close()


def trained(experiment, pool):
    algorithm = parse_experiment(experiment).build(Host(pool, None))
    with one_thread():
        algorithm.start()
        for _ in range(2):
            algorithm.step()
    return algorithm.policy().to_bytes()


def test_workers_give_the_policy_of_a_local_run(pool):
    experiment = toy(env={"id": "Hopper-v5"}, policy={"kind": "lstm", "hidden": [8]}, episodes=2, block=6)
    assert trained(experiment, pool) == trained(experiment, LocalPool())


def test_workers_sum_a_large_updates_noise_to_the_same_bits(pool, monkeypatch):
    policy, search = {"kind": "mlp", "hidden": [256, 256]}, {"method": "openes", "population": 80}
    experiment = toy(env={"id": "Pendulum-v1", "max_steps": 3}, policy=policy, search=search)
    jobs, run = [], LocalPool._run
    monkeypatch.setattr(LocalPool, "_run", lambda pool, job: jobs.append(job) or run(pool, job))
    assert trained(experiment, pool) == trained(experiment, LocalPool())
    assert [len(job.seeds) for job in jobs if isinstance(job, NoiseSum)][:2] == [16, 16]


def test_results_keep_their_order_through_exits_crashes_leaks_and_hangs(pool, job, tmp_path):
    assert list(pool.map([job(0, "exit", tmp_path / "exit")])) == [0]
    assert "no licence" in pool.health().warnings[0]
    faults = ["slow", "", "crash", "", "leak", ""]
    assert list(pool.map(job(i, fault, tmp_path / fault) for i, fault in enumerate(faults))) == list(range(6))
    assert pool.health().metrics["worker_memory_mb"] > MEMORY_MB
    pool._dispatcher.deadline.seconds = 2
    assert list(pool.map([job(0, "hang", tmp_path / "hang"), job(1)])) == [0, 1]
    assert list(pool.map([job(-1)] * 4)) == [("1", {1}, False)] * 4
    metrics = pool.health().metrics
    assert (metrics["worker_restarts"], metrics["job_retries"]) == (4, 3)
    pool._dispatcher.deadline.seconds = 120


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_jobs_are_handed_out_and_run_again_while_the_caller_does_not_wait(pool, job, tmp_path):
    future = pool.submit_all([job(0, "crash", tmp_path / "crash"), *map(job, range(1, 8))])
    until(future.done)
    assert future.result() == list(range(8))


def test_a_job_that_cannot_be_pickled_is_an_error_of_its_own_future(pool, job):
    with pytest.raises(TypeError, match=r"serialize|pickle"):
        pool.submit(job(threading.Lock())).result()
    assert pool.submit(job(1)).result() == 1


def test_on_wait_may_abandon_long_jobs(pool, job, tmp_path, monkeypatch):
    def time_is_up(done, total):
        raise TimeoutError(f"{done} of {total}")

    with monkeypatch.context() as patch:
        patch.setattr(pool, "on_wait", time_is_up)
        with pytest.raises(TimeoutError, match="0 of 4"):
            list(pool.map([job(index, "hang", tmp_path / str(index)) for index in range(4)]))
    assert list(pool.map([job(1), job(2)])) == [1, 2]
    assert not (tmp_path / "3").exists()


@pytest.mark.slow
def test_a_relay_sums_its_nodes_results_and_may_be_lost_like_a_worker(shared_ray, job, tmp_path, monkeypatch):
    monkeypatch.setattr(crew, "DIRECT_WORKERS", 1)
    pool = RayPool("relayed", Layout(2), ResourceSettings(), Code())
    relays = pool._crew._relays

    def relay():
        until(lambda: any(each.adopted == pool._crew._workers for each in list(relays.values())))
        return next(iter(relays.values())).actor

    try:
        relay()
        until(lambda: pool.submit_all([job(1), job(2)], sum).result() == [3])
        assert sum(pool.submit_all([job(1, "crash", tmp_path / "crash"), job(2)], sum).result()) == 3
        doomed = relay()
        future = pool.submit_all([job(index, "hang", tmp_path / str(index)) for index in (1, 2)], sum)
        until(lambda: (tmp_path / "1").exists() and (tmp_path / "2").exists())
        shared_ray.kill(doomed)
        assert sum(future.result()) == 3
        assert relay() is not doomed
        experiment = toy(env={"id": "Hopper-v5", "max_steps": 20}, episodes=3)
        assert trained(experiment, pool) == trained(experiment, LocalPool())
    finally:
        pool.close()


def test_a_worker_is_in_the_users_folder_for_a_whole_job_and_not_only_for_each_step(shared_ray):
    class Looking:
        def run(self, models):
            return Path("mine.txt").exists()

    pool = RayPool("folder", Layout(1), ResourceSettings(), Code(files={"mine.txt": b"x"}))
    try:
        assert list(pool.map([Looking()])) == [True]
    finally:
        pool.close()
