import os
import signal
import subprocess
import sys

import pytest

from raywm.errors import InputError
from raywm.runs import copies
from raywm.runs.receiving import PULLED, receiving

FIRST = {"run.json": "r", "trials/seed0/status.json": "1", "trials/seed0/checkpoints/1.ckpt": "one"}
SECOND = {"run.json": "r", "trials/seed0/status.json": "2", "trials/seed0/checkpoints/2.ckpt": "two"}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def pull(copy, files):
    with receiving(copy) as arrived:
        fill(arrived, files)


def held(folder):
    return {name: (folder / name).read_text() for name in copies.contents(folder)}


def test_what_an_environment_wrote_is_copied_whatever_its_name(tmp_path):
    written = {f"outputs/rollout-0/{name}": name for name in (".state", ".cache/level", "lock", "stop")}
    fill(tmp_path, FIRST | written | {"lock": "", "stop": "", "trials/seed0/lock": "", ".uri": ""})
    with copies.snapshot(tmp_path) as frozen:
        assert held(frozen) == FIRST | written


def test_a_second_pull_replaces_only_what_the_first_wrote(tmp_path):
    copy = tmp_path / "copy"
    mine = {"trials/seed0/deploy.onnx": "a", "trials/seed0/checkpoints/notes": "b", "code/x.py": "c", "plot.png": "d"}
    pull(copy, FIRST)
    fill(copy, mine)
    pull(copy, SECOND)
    assert held(copy) == SECOND | mine
    assert list(tmp_path.iterdir()) == [copy]


@pytest.mark.parametrize("name", ["trials/seed0/status.json", "trials/seed0/checkpoints/1.ckpt", "winner.yaml"])
def test_a_pull_that_would_lose_an_edit_changes_nothing(name, tmp_path):
    pull(tmp_path / "copy", FIRST)
    fill(tmp_path / "copy", {name: "edited by hand"})
    with pytest.raises(InputError, match=name):
        pull(tmp_path / "copy", SECOND | {"winner.yaml": "w"})
    assert held(tmp_path / "copy") == FIRST | {name: "edited by hand"}


def test_a_copy_with_no_list_of_its_files_is_refreshed(tmp_path):
    copy = tmp_path / "copy"
    fill(copy, FIRST | {"plot.png": "before", PULLED: ""})
    export = copy / "trials/seed0/deploy.onnx"
    export.write_text("after")
    while export.stat().st_ctime_ns <= (copy / PULLED).stat().st_mtime_ns:
        os.utime(export)
    pull(copy, SECOND)
    assert held(copy) == SECOND | {"plot.png": "before", "trials/seed0/deploy.onnx": "after"}


def test_what_a_kill_left_is_removed_but_not_what_is_in_use_or_a_users(tmp_path):
    run = tmp_path / "run"
    fill(run, FIRST)
    fill(tmp_path, {".pull-requests/run.json": "mine", "run/.snapshot-of-mine/run.json": "mine"})
    before = {*tmp_path.iterdir(), *run.iterdir()}
    program = (
        "import os, pathlib; from raywm.runs import copies, receiving\n"
        f"run = pathlib.Path({str(run)!r})\n"
        "with copies.snapshot(run), receiving.receiving(run.with_name('copy')): os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert len({*tmp_path.iterdir(), *run.iterdir()} - before) == 4
    fill(run, {".snapshot-k3_x9abc/run.json": "of an earlier release"})
    with copies.snapshot(run) as first, copies.snapshot(run):
        assert held(first) == FIRST
    pull(tmp_path / "copy", FIRST)
    assert {*tmp_path.iterdir(), *run.iterdir()} - before == {tmp_path / "copy"}
