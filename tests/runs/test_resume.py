import errno
import json
import shutil

import numpy as np
import pytest

import raywm
from raywm import stored
from raywm.runs import locks
from raywm.runs.checkpoints import CHUNK, Checkpoints
from raywm.runs.metrics import MetricsLog, read_metrics
from raywm.runs.progress import Progress
from tests.helpers import column, held_out, last, toy

EIGHT = {"stop.iterations": 8}


def checkpoints(run):
    return sorted(run.trial().path.glob("checkpoints/*.ckpt"))


@pytest.mark.parametrize("method", ["openes", "pgpe", "cem", "cma"])
def test_a_moved_run_resumes_to_the_same_policy(launch, tmp_path, method):
    experiment = toy(search={"method": method, "population": 8})
    moved = shutil.move(launch(experiment).path, tmp_path / "ailleurs é [1]")
    resumed = raywm.resume(moved, EIGHT)
    assert last(resumed) == last(launch(experiment, EIGHT))
    assert column(resumed, "iteration").tolist() == list(range(1, 9))


def test_a_truncated_checkpoint_falls_back_and_says_so(launch):
    run = launch(toy(checkpoint={"every": 0}))
    checkpoints(run)[-1].write_bytes(checkpoints(run)[-1].read_bytes()[:-20])
    notes = raywm.resume(run.path, EIGHT).status()["trials"][0]["notes"]
    assert "000000004.ckpt is damaged" in notes[0]
    assert "iteration 3" in notes[1]
    assert last(run) == last(launch(toy(), EIGHT))
    assert column(run, "iteration").tolist() == list(range(1, 9))


@pytest.mark.parametrize("harm", [lambda path: path.write_bytes(b"rubbish"), lambda path: path.unlink()])
def test_with_no_whole_checkpoint_it_never_starts_from_zero(launch, harm):
    before = last(run := launch(toy()))
    for path in checkpoints(run):
        harm(path)
    with pytest.raises(raywm.InputError, match="no whole checkpoint"):
        raywm.resume(run.path, EIGHT)
    assert (last(run), len(run.metrics)) == (before, 4)


def test_newer_formats_are_refused_and_left_alone(launch):
    run = launch(toy())
    newest = checkpoints(run)[-1]
    newest.write_bytes(newer := newest.read_bytes().replace(b'format\\": 2', b'format\\": 9'))
    with pytest.raises(raywm.InputError, match="Upgrade raywm"):
        raywm.resume(run.path, EIGHT)
    assert newest.read_bytes() == newer
    (run.path / "run.json").write_text(json.dumps({"format": 9}))
    with pytest.raises(raywm.InputError, match="Upgrade raywm"):
        raywm.open_run(run.path)


def test_a_full_disk_fails_the_run_and_loses_nothing(launch, monkeypatch):
    run, write = launch(toy(checkpoint={"every": 0})), stored.write_atomic

    def full(path, *given, **options):
        if path.name >= "000000006.ckpt" and path.suffix == ".ckpt":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, *given, **options)

    with monkeypatch.context() as patch, pytest.raises(raywm.RunError, match=r"No space left.*checkpoint is kept"):
        patch.setattr(stored, "write_atomic", full)
        raywm.resume(run.path, EIGHT)
    assert "iteration 5" in raywm.resume(run.path).status()["trials"][0]["notes"][0]
    assert last(run) == last(launch(toy(), EIGHT))


def test_only_the_budget_and_resources_may_change(launch):
    run = launch(toy())
    with pytest.raises(raywm.InputError, match=r"search\.sigma: cannot change"):
        raywm.resume(run.path, ["stop.iterations=9", "search.sigma=1"])
    assert raywm.resume(run.path).status()["trials"][0]["iteration"] == 4


def test_nothing_is_overwritten(launch, write, tmp_path):
    before = last(run := launch(toy()))
    with pytest.raises(raywm.InputError, match="raywm resume"):
        raywm.launch(write(toy(seed=1)), out=run.path)
    with pytest.raises(raywm.InputError, match="not an empty folder"):
        raywm.launch(write(toy()), out=tmp_path)
    with locks.acquire(run.lock), pytest.raises(raywm.InputError, match=r"another process \(pid \d+\)"):
        raywm.resume(run.path, EIGHT)
    assert last(run) == before


@pytest.mark.parametrize("out", ["./runs/a", "~/runs/a", None])
def test_relative_home_and_default_folders_work(write, tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert raywm.launch(write(toy(), "a.yaml"), out=out).path == tmp_path / "runs" / "a"


@pytest.mark.parametrize(
    ("stop", "iterations"), [({"env_steps": 400}, 3), ({"reward": -100, "iterations": 50}, 10), ({"minutes": 1e-9}, 1)]
)
def test_the_first_limit_reached_ends_a_trial(launch, stop, iterations):
    (trial,) = launch(toy(stop=stop)).status()["trials"]
    assert (trial["state"], trial["iteration"], trial["reason"]) == ("done", iterations, next(iter(stop)))


def test_best_follows_validation_and_each_seed_is_a_trial(launch):
    run = launch(toy(seeds=[3, 10], stop={"iterations": 12}), {"search.learning_rate": 3, "eval.every": 1})
    assert [trial["seed"] for trial in run.status()["trials"]] == [3, 10]
    assert run.trial().status().best_return == column(run, "eval_return").max()
    best = int(np.argmax(run.trial("3").metrics["eval_return"])) + 1
    again = launch(toy(seed=3, stop={"iterations": best}), {"search.learning_rate": 3})
    assert held_out(again, 2, which="last") == held_out(run, 2, trial="3")


def test_large_arrays_are_written_once_and_verified(tmp_path):
    store, array = Checkpoints(tmp_path), np.arange(3 * CHUNK // 8)
    store.write(1, {"replay": array})
    array[-1] = -1
    store.write(2, {"replay": array})
    chunks = sorted((tmp_path / "chunks").iterdir(), key=lambda path: path.read_bytes()[-1])
    assert len(chunks) == 4
    assert np.array_equal(Checkpoints(tmp_path).read_newest()[0]["replay"], array)
    chunks[-1].write_bytes(b"rubbish")
    state, faults = Checkpoints(tmp_path).read_newest()
    assert (state["replay"][-1], len(faults)) == (len(array) - 1, 1)


def test_late_metrics_reach_the_log_and_a_torn_line_is_skipped(tmp_path):
    log = MetricsLog(tmp_path, 0)
    for iteration in (1, 2, 3):
        log.add({"iteration": iteration, "env_steps": iteration} | ({"late": 0.5} if iteration == 3 else {}))
    with (tmp_path / "metrics.jsonl").open("a") as journal:
        journal.write('{"iteration": 4, "env')
    assert read_metrics(tmp_path)["late"].to_pylist() == [None, None, 0.5]
    log.close()
    assert read_metrics(tmp_path)["late"].to_pylist() == [None, None, 0.5]


def test_a_stop_during_the_checks_of_a_resume_is_obeyed_and_a_stale_one_is_not(launch):
    class Stopping(Progress):
        def say(self, message):  # the first line comes from the checks
            run.stop_request.touch()

    run = launch(toy())
    with pytest.raises(KeyboardInterrupt):
        raywm.resume(run.path, EIGHT, progress=Stopping())
    assert len(run.metrics) == 4
    run.stop_request.touch()
    assert len(raywm.resume(run.path).metrics) == 8
