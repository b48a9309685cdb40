"""`raywm slurm`, with stand-ins for `scontrol` and `srun` that note what they are asked."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import raywm
from tests.algorithms.tiny import tiny
from tests.distributed.tuning.watching import until
from tests.helpers import RAYWM, cli, last, toy

SCONTROL = """#!/bin/sh
echo "$*" >>"$(dirname "$0")/asked"
if [ "$1" = show ]; then echo node1 $OTHER_NODES; fi
"""
# As the real one does, it kills its task and all that this started when it is sent SIGTERM.
SRUN = f"""#!{sys.executable}
import contextlib, json, os, pathlib, signal, sys
import psutil

options = [word for word in sys.argv[1:] if word.startswith("--")]
task = psutil.Popen(sys.argv[1 + len(options) :], start_new_session=True)
noted = {{"options": options, "gpus": os.environ.get("SLURM_GPUS"), "task": task.pid}}
pathlib.Path(__file__).with_name("step.json").write_text(json.dumps(noted))

def kill(*_):
    for process in (*task.children(recursive=True), task):
        with contextlib.suppress(psutil.Error):
            process.kill()

signal.signal(signal.SIGTERM, kill)
pathlib.Path(__file__).with_name("status").write_text(str(int(task.wait())))
"""


@pytest.fixture
def job(tmp_path):
    """The variables of a job."""
    for name, script in (("scontrol", SCONTROL), ("srun", SRUN)):
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    return os.environ | {"SLURM_JOB_ID": "7", "SLURMD_NODENAME": "node1", "PATH": f"{tmp_path}:{os.environ['PATH']}"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "requeues"), [(signal.SIGUSR2, 1), (signal.SIGTERM, 0)], ids=["time limit", "pre-emption"]
)
def test_a_signalled_job_saves_and_its_restart_gives_the_same_policy(job, write, launch, tmp_path, number, requeues):
    gate = tmp_path / "gate"
    gate.touch()
    env = {"id": "toys_gated.py:Gated", "max_steps": 20, "kwargs": {"gate": str(gate), "seconds": 0.05}}
    experiment = toy(env=env, stop={"iterations": 60})
    out = tmp_path / "run"
    arguments = ["slurm", write(experiment), "--out", out]
    child = subprocess.Popen([*RAYWM, *arguments], env=job, stdout=subprocess.DEVNULL)
    until(lambda: child.poll() is not None or ((out / "run.json").exists() and len(raywm.open_run(out).metrics) >= 2))
    child.send_signal(number)
    assert child.wait(120) == 130
    assert (tmp_path / "asked").read_text().splitlines().count("requeue 7") == requeues
    (status,) = raywm.open_run(out).status()["trials"]
    assert status["state"] == "stopped"
    assert 2 <= status["iteration"] < 60

    gate.unlink()
    assert cli(*arguments, env=job).returncode == 0
    assert last(raywm.open_run(out)) == last(launch(experiment))


@pytest.mark.slow
def test_a_second_node_stands_through_pre_emption_until_the_learner_has_saved(job, write, tmp_path):
    experiment = tiny("sac", "toys_control.py:Ledge", 10**6, workers=2, checkpoint={"every": 1e6})
    out = tmp_path / "run"

    def rows():
        assert child.poll() is None
        return len(raywm.open_run(out).metrics) if (out / "run.json").exists() else 0

    with tempfile.TemporaryDirectory(dir="/tmp") as rays_folder:  # Other tests must not find this Ray.
        job |= {"OTHER_NODES": "localhost", "SLURM_GPUS": "4", "SLURM_CPUS_ON_NODE": "1", "RAY_TMPDIR": rays_folder}
        child = subprocess.Popen([*RAYWM, "slurm", write(experiment), "--out", out], env=job, stdout=subprocess.DEVNULL)
        try:
            until(lambda: rows() >= 3)
            step = json.loads((tmp_path / "step.json").read_text())
            os.kill(step["task"], signal.SIGTERM)  # Under a grace time, the steps are told before the batch file.
            seen = rows()
            until(lambda: rows() > seen)
            # Ray takes seconds to act on the signal, so look whether it ever got it.
            pending = re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{step['task']}/status").read_text())[1]
            assert int(pending, 16) == 1 << (signal.SIGTERM - 1)
        finally:
            child.terminate()
        assert child.wait(120) == 130
    assert int((tmp_path / "status").read_text()) == -signal.SIGKILL
    assert {"--export=ALL", "--kill-on-bad-exit=0", "--wait=0"} <= set(step["options"]) and step["gpus"] is None
    (status,) = raywm.open_run(out).status()["trials"]
    assert status["state"] == "stopped"
    newest = max((out / "trials" / "seed0" / "checkpoints").glob("*.ckpt"))
    assert int(newest.stem) == status["iteration"] > seen


def test_a_job_whose_run_is_at_a_uri_stores_it_there_and_goes_on_from_it(job, write, tmp_path):
    experiment = write(toy(stop={"iterations": 2}))
    uri = (tmp_path / "bucket").as_uri()
    for _ in range(2):
        result = cli("slurm", experiment, "--out", uri, env=job, cwd=experiment.parent)
        assert result.returncode == 0, result.stderr
    assert (tmp_path / "bucket" / "run.json").exists()
    assert not (experiment.parent / "file:").exists()


def test_outside_a_job_it_names_the_batch_file(write, tmp_path):
    outside = {name: value for name, value in os.environ.items() if name != "SLURM_JOB_ID"}
    result = cli("slurm", write(toy()), "--out", tmp_path / "run", env=outside)
    assert result.returncode == 2
    assert "raywm.sbatch" in result.stderr
    assert not (tmp_path / "run").exists()
