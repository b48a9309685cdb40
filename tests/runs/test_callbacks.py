import os

import pytest

import raywm
from raywm.runs.watchers.memory import Remembered
from tests.helpers import cli, last, toy


@pytest.fixture(params=[0, 2], ids=["here", "ray"])
def workers(request):
    if request.param:
        request.getfixturevalue("shared_ray")
    return request.param


def test_callbacks_see_each_row_once_in_order_and_stop_at_their_row(write, launch, tmp_path, workers, capsys):
    rows, processes = [], set()

    def broken(row):
        raise ZeroDivisionError("my mistake")

    def stopper(row):
        processes.add(os.getpid())
        print("seen", row["iteration"])
        return row["iteration"] == 5

    experiment = write(toy(workers=workers, stop={"iterations": 1000}))
    with pytest.warns(UserWarning, match="(?s)broken raised an error.*my mistake") as shown:
        run = raywm.launch(experiment, out=tmp_path / "a", callbacks=[broken, rows.append, stopper])
    (trial,) = run.status()["trials"]
    assert (trial["state"], trial["reason"], trial["iteration"]) == ("done", "callback", 5)
    assert trial["eval_return"] is not None
    assert sum("broken" in str(each.message) for each in shown) == 1
    assert processes == {os.getpid()}
    assert "seen 5" in capsys.readouterr().out
    for row, stored_row in zip(rows, run.metrics.to_pylist(), strict=True):
        assert stored_row.items() <= row.items()

    raywm.resume(run, {"stop.iterations": 8, "workers": 0}, callbacks=[rows.append])
    assert [row["iteration"] for row in rows] == list(range(1, 9))
    assert last(run) == last(launch(toy(stop={"iterations": 8})))


def test_a_callback_stops_only_its_own_trial(write, tmp_path):
    run = raywm.launch(write(toy(seeds=[1, 2])), out=tmp_path / "a", callbacks=[lambda row: row["seed"] == 1])
    assert [trial["iteration"] for trial in run.status()["trials"]] == [1, 4]


def test_a_callback_that_interrupts_saves_the_run(write, tmp_path):
    def interrupt(row):
        if row["iteration"] == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        raywm.launch(write(toy()), out=tmp_path / "a", callbacks=[interrupt])
    assert "iteration 2" in raywm.resume(tmp_path / "a").status()["trials"][0]["notes"][0]


@pytest.mark.parametrize(
    ("overrides", "callbacks", "message"),
    [
        (None, print, "should be a list"),
        (None, [3], "3 is neither a function"),
        ({"watchers": ["wanb"]}, (), "Did you mean wandb"),
        ({"watchers": [{"id": "mlflow", "kwargs": {"url": "x"}}]}, (), "unexpected keyword argument 'url'"),
        ({"watchers": ["toys.py:Reach"]}, (), "not a Watcher: it lacks on_row, on_end"),
    ],
)
def test_a_wrong_watcher_is_refused_before_anything_is_written(write, tmp_path, overrides, callbacks, message):
    with pytest.raises(raywm.InputError, match=message):
        raywm.launch(write(toy()), overrides, tmp_path / "a", callbacks=callbacks)
    assert not (tmp_path / "a").exists()


COUNTING = """
import os, signal

class Counting:
    def __init__(self, token):
        self.token, self.rows = token, {}

    def on_row(self, trial, row):
        if os.environ.get("KILL_AT") == f"{row['seed']}:{row['iteration']}":
            os.kill(os.getpid(), signal.SIGKILL)
        self.rows.setdefault(row["seed"], []).append(row["iteration"])
        return len(self.rows[row["seed"]]) == 5

    def on_end(self, trial):
        (trial.folder / "rows.txt").write_text(str(self.rows[trial.status.seed]))
"""


@pytest.mark.parametrize(("kill_at", "every"), [("1:3", 0), ("1:5", 0), ("1:4", 30)])
def test_after_a_kill_ended_trials_stay_ended_and_watchers_keep_their_counts(write, launch, tmp_path, kill_at, every):
    write(COUNTING, "counting.py")
    watchers = [{"id": "counting.py:Counting", "kwargs": {"token": "not-for-the-file"}}]
    experiment = toy(seeds=[0, 1], watchers=watchers, stop={"iterations": 20}, checkpoint={"every": every})
    killed = cli("launch", write(experiment), "--out", tmp_path / "a", env=os.environ | {"KILL_AT": kill_at})
    assert killed.returncode == -9
    run = raywm.resume(tmp_path / "a")
    whole = launch(experiment)
    for trial, unbroken in zip(run.trials, whole.trials, strict=True):
        assert (trial.status().iteration, trial.status().reason) == (5, "callback")
        assert (trial.path / "rows.txt").read_text() == "[1, 2, 3, 4, 5]"
        for which in ("last", "best"):
            assert trial.policy_path(which).read_bytes() == unbroken.policy_path(which).read_bytes()
    assert b"not-for-the-file" not in (run.path / "watchers" / "Counting-1.pkl").read_bytes()
    assert [status.iteration for status in raywm.resume(run).statuses()] == [5, 5]


def test_a_watchers_dicts_are_kept_key_by_key(tmp_path):
    class Poster:
        def __init__(self):
            self.state = {"password": "open sesame", "waiting": {"first": 1}, "rows": 0}

        def on_end(self, trial):
            self.state["rows"] += 1
            self.state["seen"] = {"inner": [3]}
            del self.state["waiting"]["first"]

    path = tmp_path / "poster.pkl"
    before = Remembered(Poster())
    before.keep_in(path)
    before.on_end(None)
    assert b"sesame" not in path.read_bytes()
    for _ in range(2):
        after = Remembered(Poster())
        assert after.keep_in(path)
        assert after.watcher.state == {"password": "open sesame", "waiting": {}, "rows": 1, "seen": {"inner": [3]}}
