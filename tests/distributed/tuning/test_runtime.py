"""The Ray that raywm starts for itself, on a machine that others use too."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import raywm
from raywm.distributed.tuning import runtime
from tests.distributed.tuning.watching import until
from tests.helpers import RAYWM, toy

TIDY = """
import subprocess
from toys import Faulty

class Tidy(Faulty):
    def __init__(self):
        super().__init__("slow")
        simulator = subprocess.Popen(["sleep", "600"])
        simulator.terminate()
        simulator.wait(60)
"""


@pytest.fixture
def short_tmpdir(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.delitem(sys.modules, "ray", raising=False)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        yield Path(folder)


def test_another_users_ray_is_not_joined(short_tmpdir, monkeypatch):
    (short_tmpdir / "ray").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as head:
        address = f"127.0.0.1:{head.getsockname()[1]}"
        (short_tmpdir / "ray" / "ray_current_cluster").write_text(address)
        assert runtime.running_cluster() == address
        monkeypatch.setattr(os, "getuid", lambda: short_tmpdir.stat().st_uid + 1)
        assert runtime.running_cluster() is None


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["a hang-up to the group", "SIGTERM to every process"])
def test_a_polite_stop_saves_on_one_core_with_a_long_tmpdir(write, tmp_path, stop):
    write(TIDY, "tidy.py")
    env = {"id": "tidy.py:Tidy", "max_steps": 20}
    experiment = write(toy(env=env, workers="auto", stop={"minutes": 10}, resources={"dashboard": False}))
    long_tmpdir = tmp_path / ("scratch" * 15)
    long_tmpdir.mkdir()
    launcher = psutil.Popen(
        ["taskset", "-c", str(min(os.sched_getaffinity(0))), *RAYWM, "launch", experiment, "--out", tmp_path / "run"],
        env=os.environ | {"TMPDIR": str(long_tmpdir), "RAY_ADDRESS": "local"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # The tests may run under nohup.
    )
    try:
        until(lambda: launcher.poll() is not None or any(tmp_path.glob("run/trials/*/last.safetensors")))
        run = raywm.open_run(tmp_path / "run")
        until(lambda: launcher.poll() is not None or run.statuses()[0].iteration > 1)
        family = launcher.children(recursive=True)
        if "group" in stop:
            os.killpg(launcher.pid, signal.SIGHUP)
        else:
            for process in (*family, launcher):
                process.terminate()
        output = launcher.communicate(timeout=240)[0]
    finally:
        if launcher.poll() is None:
            launcher.kill()
    assert launcher.returncode == 130, output
    assert "Rollout workers for each trial: 1 (" in output
    assert "died" not in output
    (status,) = run.statuses()
    newest = max(int(path.stem) for path in run.path.glob("trials/*/checkpoints/*.ckpt"))
    assert (status.state, status.iteration, len(run.metrics)) == ("stopped", newest, newest)
    until(lambda: not any(each.is_running() and each.status() != "zombie" for each in family), 30)
