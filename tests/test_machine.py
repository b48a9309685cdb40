import os

import psutil
import pytest

import raywm
from raywm import machine
from raywm.algorithms.resources import require_memory
from raywm.distributed.tuning.private import node_resources

GIB = 2**30


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Puts this process, on 16 cores, into the cgroups that the files describe."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIPS", tmp_path / "memberships")

    def enter(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return enter


SLURM = {
    "memberships": "0::/slurm/job_7/step_0",
    "slurm/job_7/cpu.max": "350000 100000",
    "slurm/job_7/memory.max": 2 * GIB,
    "slurm/job_7/step_0/cpu.max": "max 100000",
    "slurm/job_7/step_0/memory.max": "max",
}
# Under version 1, a container sees its own cgroup at the root of each tree.
DOCKER = {
    "memberships": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n1:cpuset:/other",
    "cpu/cpu.cfs_quota_us": 300000,
    "cpu/cpu.cfs_period_us": 100000,
    "memory/memory.limit_in_bytes": 2 * GIB,
}


@pytest.mark.parametrize("files", [SLURM, DOCKER])
def test_a_cgroups_limits_reach_ray_and_the_memory_check(cgroups, files):
    cgroups(files)
    assert (machine.cores(), machine.memory()) == (3, 2 * GIB)
    assert node_resources().items() >= {"num_cpus": 3, "memory": GIB}.items()
    with pytest.raises(raywm.InputError, match=r"this machine has 2\.0"):
        require_memory(3 * GIB, "the replay", "replay_size")


def test_without_limits_the_affinity_decides(cgroups):
    cgroups(DOCKER | {"cpu/cpu.cfs_quota_us": -1, "memory/memory.limit_in_bytes": 2**63 - 4096})
    assert (node_resources(), machine.memory()) == ({"num_cpus": 16}, psutil.virtual_memory().total)


def test_less_than_a_core_counts_as_one(cgroups):
    cgroups(SLURM | {"slurm/cpu.max": "50000 100000"})
    assert machine.cores() == 1


def test_a_slurm_job_keeps_to_its_grant_where_nothing_confines_it(cgroups, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    assert machine.cores() == 4
