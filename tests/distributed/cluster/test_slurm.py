"""The shipped batch file on a real Slurm, with a controller and two nodes that are namespaces.

Run it only on a machine that you can lose: see "The test cluster" in CONTRIBUTING.md.
"""

import json
import shutil
import tempfile
from pathlib import Path

import pytest

import raywm
from tests.distributed.cluster.network import Network
from tests.distributed.tuning.watching import until
from tests.helpers import TESTS, last, toy

pytestmark = [pytest.mark.cluster, pytest.mark.slurm]

CONFIG = """
ClusterName=test
SlurmctldHost=laptop
SlurmUser=root
AuthType=auth/none
CredType=cred/none
# A requeued job waits for its credential to expire.
AuthInfo=cred_expire=5
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/slurmd.log
SlurmdParameters=config_overrides
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=worker[1-2] CPUs=1
PartitionName=usual Nodes=ALL PriorityTier=1 Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


@pytest.fixture(scope="module")
def slurm():
    """The network, and a function that runs a Slurm command on its laptop."""
    with tempfile.TemporaryDirectory(prefix="raywm-slurm-") as base:
        network = Network(Path(base))
        config = network.base / "etc" / "slurm.conf"
        config.write_text(CONFIG.format(home=network.base / "home"))
        try:
            for machine in (network.laptop, *network.workers):
                network.boot(machine)
                machine.run("slurmctld" if machine is network.laptop else "slurmd", SLURM_CONF=str(config))

            def run(*command):
                return network.laptop.run(*command, SLURM_CONF=str(config), RAY_memory_monitor_refresh_ms="0").strip()

            until(lambda: run("sinfo", "--noheader", "--partition=usual", "--format=%t") == "idle")
            yield network, run
        finally:
            network.close()


def test_a_job_outlives_pre_emption_and_its_time_limit_with_the_same_policy(slurm, tmp_path):
    network, run = slurm
    folder = network.base / "shared disk"
    folder.mkdir()
    for toys in TESTS.glob("toys*.py"):
        shutil.copy(toys, folder)
    gate = folder / "gate"
    gate.touch()
    env = {"id": "toys_gated.py:Gated", "max_steps": 20, "kwargs": {"gate": str(gate), "seconds": 0.1}}
    (folder / "toy.yaml").write_text(json.dumps(toy(env=env, workers=2, stop={"iterations": 60})))
    options = ["--parsable", "--nodes=2", "--cpus-per-task=1", f"--chdir={folder}", "--output=job.log"]
    job = run("sbatch", *options, TESTS.parent / "examples" / "raywm.sbatch", "toy.yaml", "--out", "run")

    def shown():
        details = run("scontrol", "show", "job", job)
        assert "JobState=FAILED" not in details, (folder / "job.log").read_text()
        return details

    def await_training():
        gate.write_text("")
        until(lambda: shown() and gate.read_text().count("worker2") > 15, pause=1)

    def saved_iteration():
        (status,) = raywm.open_run(folder / "run").status()["trials"]
        assert status["state"] == "stopped", (folder / "job.log").read_text()
        return status["iteration"]

    await_training()
    run("sbatch", "--wait", "--partition=urgent", "--nodes=2", "--output=/dev/null", "--wrap=true")
    pre_empted_at = saved_iteration()
    await_training()
    run("scancel", "--batch", "--signal=USR2", job)
    until(lambda: "Restarts=2" in shown(), pause=1)
    assert 0 < pre_empted_at < saved_iteration() < 60
    gate.unlink()
    until(lambda: "JobState=COMPLETED" in shown(), pause=1)
    unbroken = raywm.launch(folder / "toy.yaml", {"workers": 0}, tmp_path / "unbroken")
    assert last(raywm.open_run(folder / "run")) == last(unbroken)
