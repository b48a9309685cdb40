"""What an environment writes is kept, and the copy that it writes in is not."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import raywm
from raywm.user_code import outputs
from raywm.user_code.outputs import Destination, Outputs

LOGGING = """
    global log
    if "log" not in globals():
        log = open("logs/episodes.csv", "a")  # It is never flushed or closed.
    log.write("episode\\n")
    with open(env.absolute, "a") as file:
        file.write(f"{os.getpid()}\\n")
    with open("best.txt", "r+") as file:
        file.write("new")
    return 0
"""


def test_all_rows_are_kept_and_the_runs_copy_stays_as_it_was_launched(project, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    experiment = project.experiment(LOGGING, {"best.txt": "old", "logs/episodes.csv": "earlier\n"})
    run = raywm.launch(experiment, {"env.kwargs.absolute": str(tmp_path / "all.csv")}, tmp_path / "run")
    resets = (tmp_path / "all.csv").read_text().split().count(str(os.getpid()))
    [kept] = (run.path / "outputs").iterdir()
    assert resets > 4
    assert (kept / "logs/episodes.csv").read_text() == "episode\n" * resets
    assert (kept / "best.txt").read_text() == "new"
    assert run.code.files["best.txt"] == b"old"
    assert not list((tmp_path / "tmp").iterdir())


@given(st.lists(st.tuples(st.sampled_from(["a", "b/c"]), st.sampled_from(["ab", "wb", None]), st.binary(max_size=4))))
def test_changes_from_another_node_rebuild_the_files(tmp_path_factory, edits):
    copy, run = tmp_path_factory.mktemp("copy"), tmp_path_factory.mktemp("run")
    (copy / "b").mkdir()
    followed = Outputs(copy, Destination.at(run))
    for second, (name, mode, data) in enumerate(edits):
        if mode:
            with (copy / name).open(mode) as file:
                file.write(data)
            os.utime(copy / name, (second, second))
        else:
            (copy / name).unlink(missing_ok=True)
        followed.save()
    assert not list(run.iterdir())
    (run / "run.json").touch()  # From here on, this is the node that has the run.
    outputs.keep(outputs.unsent())
    kept = {path.name: path.read_bytes() for path in run.glob("outputs/**/*") if path.is_file()}
    assert kept == {path.name: path.read_bytes() for path in copy.rglob("*") if path.is_file()}


def test_a_killed_process_leaves_no_copy(tmp_path):
    script = "from raywm.user_code import Code; Code({'data': b'x'}).activate(); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes) as child:
        child.stdout.readline()
        assert list(tmp_path.rglob("data"))
        child.send_signal(signal.SIGKILL)
    give_up = time.monotonic() + 30
    while list(tmp_path.iterdir()) and time.monotonic() < give_up:
        time.sleep(0.02)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_rows_of_every_worker_are_kept(project, tmp_path, shared_ray):
    experiment = project.experiment(LOGGING, {"best.txt": "old", "logs/episodes.csv": ""})
    run = raywm.launch(experiment, {"env.kwargs.absolute": str(tmp_path / "all.csv"), "workers": 2}, tmp_path / "run")
    kept = [path.read_text().count("\n") for path in run.path.glob("outputs/*/logs/episodes.csv")]
    resets = Counter((tmp_path / "all.csv").read_text().split())
    # The first two processes are the check's.
    assert sorted(kept) == sorted(list(resets.values())[2:])
