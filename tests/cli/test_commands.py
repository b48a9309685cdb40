import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
import zipfile

import psutil
import pytest

import raywm
from tests.helpers import RAYWM, TESTS, cli, column, last, toy


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def start(experiment, out, *overrides):
    """Launch, and return once a few iterations are logged."""
    command = [*RAYWM, "launch", experiment, "--out", out, "stop.iterations=1e6", *overrides]
    child = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True)
    wait_for(
        lambda: child.poll() is not None or ((out / "run.json").exists() and len(raywm.open_run(out).metrics) >= 3)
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


def test_a_session_from_fresh_shells_in_another_folder(write, tmp_path):
    path = write(toy())
    assert "swimmer-es" in cli("list").stdout
    assert "steps a second" in cli("check", path).stdout
    launched = cli("launch", path, "--out", "run", cwd=tmp_path)
    assert (launched.returncode, launched.stderr) == (0, "")
    assert "steps/s" in launched.stdout
    assert "raywm eval run" in launched.stdout
    assert "\x1b" not in launched.stdout
    (path.parent / "toys.py").unlink()
    assert cli("resume", "run", "stop.iterations=6", cwd=tmp_path).returncode == 0
    (trial,) = json.loads(cli("status", tmp_path / "run", "--json").stdout)["trials"]
    expected = {"id": "seed0", "seed": 0, "state": "done", "iteration": 6, "env_steps": 960, "imagined_steps": 0}
    assert expected.items() <= trial.items()
    result = json.loads(cli("eval", tmp_path / "run", "--episodes", 3, "--json").stdout)
    assert result["mean"] == pytest.approx(sum(result["returns"]) / 3)
    assert cli("export", "run", "--out", "out/p.safetensors", cwd=tmp_path).returncode == 0
    assert (
        raywm.load_policy(tmp_path / "out/p.safetensors").to_bytes()
        == raywm.open_run(tmp_path / "run").policy().to_bytes()
    )


def test_exit_statuses_tell_bad_input_from_failure(write, tmp_path):
    bad = cli("launch", "swimer-es")
    assert (bad.returncode, "swimmer-es" in bad.stderr, "Traceback" in bad.stderr) == (2, True, False)
    assert cli("status", tmp_path).returncode == 2
    failed = cli("launch", write(slow()), "env.kwargs.fault=raise", "--out", tmp_path / "run")
    assert (failed.returncode, "gearbox" in failed.stderr) == (1, True)
    assert raywm.open_run(tmp_path / "run").status()["trials"][0]["state"] == "failed"


@pytest.mark.parametrize("arguments", [["--help"], ["launch", "swimmer-es", "search.sgima=1"]])
def test_help_and_refusals_load_neither_ray_nor_torch(arguments):
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", *RAYWM[1:], *arguments], capture_output=True, text=True
    )
    names = {line.rpartition("|")[2].strip() for line in imports.stderr.splitlines()}
    assert "typer" in names
    assert not names & {"ray", "torch"}


@pytest.mark.parametrize("how", ["SIGTERM", "stop"])
def test_an_interrupted_run_saves_its_last_iteration(write, tmp_path, how):
    child = start(write(slow()), tmp_path / "run")
    assert raywm.open_run(tmp_path / "run").status()["trials"][0]["state"] == "running"
    child.terminate() if how == "SIGTERM" else cli("stop", tmp_path / "run")
    assert "raywm resume" in child.communicate(timeout=60)[0]
    run = raywm.open_run(tmp_path / "run")
    assert (child.returncode, run.status()["trials"][0]["state"]) == (130, "stopped")
    assert max(int(path.stem) for path in run.path.glob("trials/*/checkpoints/*.ckpt")) == len(run.metrics)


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
    wait_for(lambda: not alive(family), 5)
    assert (tmp_path / "log").read_text().count("opened") == (tmp_path / "log").read_text().count("closed")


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
    wait_for(lambda: not alive(family), 60)
    run = raywm.open_run(tmp_path / "run")
    assert run.status()["trials"][0]["state"] == "stopped"
    budget = {"stop.iterations": len(run.metrics) + 3, "workers": 0}
    assert last(raywm.resume(run.path, budget)) == last(launch(toy(), budget))
    assert column(run, "iteration").tolist() == list(range(1, budget["stop.iterations"] + 1))


def test_the_wheel_runs_a_shipped_experiment_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, TESTS.parent]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path)
    where = subprocess.check_output(
        [sys.executable, "-c", "import raywm; print(raywm.__file__)"], cwd=tmp_path, text=True
    )
    assert where.startswith(str(tmp_path))
    assert (tmp_path / "raywm/models/native.c").exists()
    assert (
        cli("launch", "swimmer-es", "workers=0", "stop.iterations=1", "env.max_steps=5", cwd=tmp_path).returncode == 0
    )
