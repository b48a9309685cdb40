"""Signals, `raywm stop` and kills, sent to a real command."""

import contextlib
import os
import re
import signal
import subprocess
import urllib.error
import urllib.request

import psutil
import pytest

import raywm
from tests.distributed.tuning.watching import until
from tests.helpers import RAYWM, cli, column, last, toy


def start(experiment, out, *overrides):
    """Launch, and return once a few iterations are logged."""
    command = [*RAYWM, "launch", experiment, "--out", out, "stop.iterations=1e6", *overrides]
    child = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True)
    until(
        lambda: child.poll() is not None or ((out / "run.json").exists() and len(raywm.open_run(out).metrics) >= 3),
        seconds=120,
    )
    return child


def alive(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] if process.is_running() and process.status() != psutil.STATUS_ZOMBIE else []
    return found


def slow(**changes):
    return toy(env={"id": "toys.py:Faulty", "kwargs": {"fault": "slow"}, "max_steps": 20}, **changes)


def assert_saved(child, out):
    assert child.wait(120) == 130, (out / "log.txt").read_text()
    run = raywm.open_run(out)
    assert run.status()["trials"][0]["state"] == "stopped"
    assert max(int(path.stem) for path in run.path.glob("trials/*/checkpoints/*.ckpt")) == len(run.metrics)


def test_raywm_stop_saves_the_last_iteration(write, tmp_path):
    child = start(write(slow()), tmp_path / "run")
    assert raywm.open_run(tmp_path / "run").status()["trials"][0]["state"] == "running"
    cli("stop", tmp_path / "run")
    assert "raywm resume" in child.communicate(timeout=60)[0]
    assert_saved(child, tmp_path / "run")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_to_the_whole_group_saves_though_nobody_reads_the_output(write, tmp_path, number):
    child = start(write(slow()), tmp_path / "run")
    child.stdout.close()
    os.killpg(child.pid, number)
    child.send_signal(number)
    assert_saved(child, tmp_path / "run")


@pytest.mark.slow
def test_the_embedded_ray_is_private_quiet_and_gone_after_ctrl_c(write, tmp_path):
    env = {"id": "toys.py:Faulty", "kwargs": {"fault": "child", "log": str(tmp_path / "log")}, "max_steps": 20}
    child = start(write(toy(workers=1, env=env)), tmp_path / "run")
    family = child.children(recursive=True)
    listening = {c.laddr.ip for p in (child, *alive(family)) for c in p.net_connections() if c.status == "LISTEN"}
    raylet = next(process for process in family if process.name() == "raylet").environ()
    port = re.search(r"127.0.0.1:(\d+)", (tmp_path / "run" / "log.txt").read_text())[1]
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"http://127.0.0.1:{port}/api/jobs/")
    os.killpg(child.pid, signal.SIGINT)
    output = child.communicate(timeout=90)[0]
    assert child.returncode == 130, output
    assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}
    assert raylet["RAY_USAGE_STATS_ENABLED"] == "0"
    assert "Ray dashboard: http://127.0.0.1" in output
    assert not any(noise in output for noise in ("INFO", "WARNING", "Traceback", "+---", "pid="))
    until(lambda: not alive(family), 5)
    assert (tmp_path / "log").read_text().count("opened") == (tmp_path / "log").read_text().count("closed")


@pytest.mark.slow
def test_sigkill_then_resume_gives_the_same_policy(write, launch, tmp_path):
    experiment = slow(workers=1, checkpoint={"every": 0.1}, resources={"dashboard": False})
    child = start(write(experiment), tmp_path / "run")
    family = child.children(recursive=True)
    agents = [process for process in alive(family) if process.cmdline()[0].endswith("Agent")]
    child.kill()
    child.wait()
    for process in agents:  # these two of Ray's take a minute or two to notice
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    until(lambda: not alive(family), 60)
    run = raywm.open_run(tmp_path / "run")
    assert run.status()["trials"][0]["state"] == "stopped"
    budget = {"stop.iterations": len(run.metrics) + 3, "workers": 0}
    assert last(raywm.resume(run.path, budget)) == last(launch(toy(), budget))
    assert column(run, "iteration").tolist() == list(range(1, budget["stop.iterations"] + 1))
