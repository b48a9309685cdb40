import os
from dataclasses import dataclass

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from raywm import RunError
from raywm.rollouts import pool as pool_module
from raywm.rollouts.pool import LocalPool


@dataclass
class Inverse:
    number: int

    def run(self, models):
        return 1 / self.number


class CountThreads:
    def run(self, models):
        blas = max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return blas, torch.get_num_threads(), os.getpid()


def test_jobs_use_one_thread_in_this_process_too():
    with threadpool_limits(2):
        assert LocalPool().submit(CountThreads()).result() == (1, 1, os.getpid())


def test_an_error_waits_in_its_future_and_the_retries_are_told_once():
    pool = LocalPool()
    broken, sound = pool.submit(Inverse(0)), pool.submit(Inverse(2))
    assert sound.then(str).result() == "0.5"
    with pytest.raises(RunError, match="ZeroDivisionError"):
        broken.result()
    assert "ZeroDivisionError" in pool.health().warnings[0]
    health = pool.health()
    assert (health.warnings, health.metrics["job_retries"]) == ([], 3)


def test_map_may_be_entered_again():
    pool = LocalPool()
    inner = pool.map(Inverse(number) for number in (2, 4))
    assert list(pool.map(Inverse(each) for each in inner)) == [2, 4]
    assert list(pool.map([])) == []


def test_on_wait_is_told_of_progress_between_jobs_and_may_abandon_them(monkeypatch):
    monkeypatch.setattr(pool_module, "REPORT_SECONDS", 0)
    pool, told = LocalPool(), []

    def on_wait(done, total):
        told.append((done, total))
        if done == 2:
            raise TimeoutError

    pool.on_wait = on_wait
    with pytest.raises(TimeoutError):
        list(pool.map([Inverse(1), Inverse(2), Inverse(0)]))
    assert told == [(0, 3), (1, 3), (2, 3)]
    assert "job_retries" not in pool.health().metrics
    assert pool.submit(Inverse(4)).result() == 0.25
