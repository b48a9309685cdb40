import itertools
import os
import time

import pytest
import torch

from raywm.models import spinning
from raywm.models.torch_state import threads

pytestmark = pytest.mark.skipif(not spinning._libraries(), reason="needs GNU OpenMP")


def thread_count():
    return len(list(spinning.TASKS.iterdir()))


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def test_a_sleeping_team_is_held_only_while_the_process_queues_for_cores(monkeypatch):
    queue = {"seconds": itertools.repeat(0)}
    monkeypatch.setattr(spinning, "queued_seconds", lambda: {"1": next(queue["seconds"])})
    monkeypatch.setattr(spinning, "MEMORY", 0.3)
    monkeypatch.setattr(spinning._Watch, "busy_until", 0.0)
    x = torch.linspace(0, 1, 200_000)
    with threads(2):
        on_idle_cores = x.sum()
        usual = thread_count()
        queue["seconds"] = itertools.count(step=100)
        assert eventually(lambda: thread_count() > usual + len(os.sched_getaffinity(0)))
        assert torch.get_num_threads() == 2 and x.sum() == on_idle_cores
        queue["seconds"] = itertools.repeat(0)
        assert eventually(lambda: thread_count() <= usual)
    assert eventually(lambda: thread_count() < usual)
