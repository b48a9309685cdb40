"""Whole launches through Tune."""

import psutil

import raywm
from tests.distributed.tuning.watching import Listener
from tests.helpers import column, last, toy


def test_an_environment_that_exits_is_retried_with_a_word_and_changes_no_number(shared_ray, write, launch, tmp_path):
    env = {"id": "toys.py:Faulty", "max_steps": 20, "kwargs": {"fault": "exit", "once": str(tmp_path / "once")}}
    (tmp_path / "once").touch()

    class Arming(Listener):
        def started(self):
            (tmp_path / "once").unlink()

    listener = Arming()
    run = raywm.launch(write(toy(workers=1, env=env)), out=tmp_path / "run", progress=listener)
    assert (last(run), column(run, "worker_restarts")[-1]) == (last(launch(toy())), 1)
    assert any("retried" in note for note in listener.notes)


def test_two_members_on_three_workers_are_scored_once_and_all_is_closed(launch, shared_ray, tmp_path):
    env = {"id": "toys.py:Faulty", "kwargs": {"fault": "child", "log": str(tmp_path / "log")}, "max_steps": 20}
    run = launch(toy(workers=3, env=env), {"search.population": 2})
    assert column(run, "env_steps").tolist() == [40, 80, 120, 160]
    words = (tmp_path / "log").read_text().split()
    assert words.count("opened") == words.count("closed") > 2
    assert not any(psutil.pid_exists(int(pid)) for pid in words[1::2])
