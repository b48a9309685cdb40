"""`raywm slurm` in a job of one node, with a stand-in for `scontrol` that notes what it is asked."""

import os
import signal
import subprocess

import pytest

import raywm
from tests.distributed.tuning.watching import until
from tests.helpers import RAYWM, cli, last, toy

SCONTROL = """#!/bin/sh
echo "$*" >>"$(dirname "$0")/asked"
if [ "$1" = show ]; then echo node1; fi
"""


@pytest.fixture
def job(tmp_path):
    """The variables of a job."""
    scontrol = tmp_path / "scontrol"
    scontrol.write_text(SCONTROL)
    scontrol.chmod(0o755)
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
