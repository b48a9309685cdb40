import json
import time

import gymnasium as gym
import numpy as np
import psutil
import pytest

from benchmarks import contestants
from benchmarks import time_to_score as race
from benchmarks.peers import referee


def line(time, steps, score=None, validating=0.0, warm=True):
    return {"time": 100 + time, "steps": steps, "score": score, "validating": validating, "warm": warm}


LINES = [line(3, 0, warm=False), line(4, 1000), line(9, 1400, 5, 1), line(14, 1800, 20, 2), line(19, 2200, 30, 3)]


def test_the_first_validation_to_reach_the_score_sets_the_time():
    row = contestants.summarise(LINES, 100, 25, score=20)
    assert (row["reached"], row["seconds"], row["startup_seconds"], row["best_score"]) == (True, 14, 3, 20)
    assert row["steps_per_second"] == 100  # without the warm-up and the validations


def test_a_score_past_the_cap_is_not_reached_and_gives_a_bound():
    names = {"seed": 0, "contestant": "peer"}
    ours = contestants.summarise(LINES, 100, 25, score=5)
    late = contestants.summarise(LINES, 100, 13.5, score=20)
    assert list(race.table_row(names | late, ours).values()) == ["peer", 0, "not in 14", "over 1.5", 3, 5, 1400, 100]
    assert (race.time_ratio(ours, late), race.time_ratio(ours, ours), race.time_ratio(late, late)) == (
        "under 0.7",
        "1.0",
        "",
    )
    never_started = names | contestants.summarise([], 100, 2, score=20)
    assert race.table_row(never_started, ours)["Best validation"] is None


def test_peers_meet_the_median_seed_and_a_miss_counts_as_slowest():
    rows = [{"seconds": seconds, "reached": hit} for seconds, hit in [(9, True), (1, False), (5, True)]]
    assert race.median_run(rows)["seconds"] == 9


def test_episodes_in_step_score_as_they_do_alone():
    def act(observations):
        return 5 * observations[:, 1:2]

    envs, starts = [gym.make("InvertedPendulum-v5") for _ in range(3)], [1, 2, 3]
    alone = [referee.play(envs[:1], [start], act) for start in starts]
    assert len(set(alone)) > 1
    assert referee.play(envs, starts, act) == pytest.approx(np.mean(alone))


def test_validation_takes_a_tenth_of_the_time_and_ends_the_peer(monkeypatch, capsys):
    clock = [0.0]

    def play(*_):
        clock[0] += 1
        return clock[0]

    monkeypatch.setattr(referee, "play", play)
    monkeypatch.setattr(referee, "time", type("Clock", (), {"time": lambda: clock[0]}))
    judge = referee.Referee({"env": {"id": "Pendulum-v1", "kwargs": {}}}, 200, 0, [1])
    judge.begin()
    with pytest.raises(SystemExit):
        for steps in range(10_000):
            clock[0] += 0.25
            judge.tick(steps, lambda: None)
    last = json.loads(capsys.readouterr().out.splitlines()[-1].removeprefix(referee.MARK))
    assert 200 <= last["score"] < 210
    assert last["validating"] / last["time"] == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("crashes", [False, True])
def test_nothing_that_a_contestant_started_outlives_it(tmp_path, crashes):
    # An orphan in a process group of its own, or a living parent's child in a session of its own.
    apart, ending = ("process_group=0", "exit(1)") if crashes else ("start_new_session=True", "child.wait()")
    script = f"import subprocess as s; child = s.Popen(['sleep', '60'], {apart}); print(child.pid, flush=True); "
    _, _, printed, failed = contestants.run_alone(["-c", script + ending], tmp_path, cap=30 if crashes else 1.5)
    assert failed == crashes
    time.sleep(0.1)
    assert not psutil.pid_exists(int(printed)) or psutil.Process(int(printed)).status() == psutil.STATUS_ZOMBIE
