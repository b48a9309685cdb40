"""What this process may use of its machine."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from raywm.errors import RunError

MEMBERSHIPS = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")


def cores() -> int:
    """The cores in this process's affinity, or fewer if a cgroup's quota or a Slurm job's grant allows fewer."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    # Not every Slurm confines a job to the cores that it was granted.
    if os.environ.get("SLURM_CPUS_ON_NODE", "").isdigit():
        limits.append(int(os.environ["SLURM_CPUS_ON_NODE"]))
    for folder in _cgroup_folders("cpu"):
        version_1 = _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        match _words(folder / "cpu.max") or version_1:
            case [quota, period] if quota.isdigit():
                limits.append(int(quota) // int(period))
    return max(1, min(limits))


def learner_threads(trials: int) -> int:
    """The default. Results depend on it, so it does not follow the number of workers."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return min(int(asked), cores())
    return max(1, min(4, cores() // trials))


def memory() -> int:
    """The machine's memory in bytes, or a cgroup's limit if that is lower."""
    limits = [psutil.virtual_memory().total]
    for folder in _cgroup_folders("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += [int(word) for word in _words(folder / name) if word.isdigit()]
    return min(limits)


def cuda_device() -> str:
    """The device of a process that was given a GPU. Training on the CPU instead would waste the GPU in silence."""
    import torch

    if torch.cuda.is_available():
        return "cuda"
    if torch.version.cuda is None:
        cause = f"its torch {torch.__version__} was built without CUDA. Install a CUDA build there"
    else:
        cause = f"its torch, built for CUDA {torch.version.cuda}, finds no usable driver or device. See nvidia-smi"
    raise RunError(f"A GPU was granted on {os.uname().nodename}, but {cause}, or remove resources.gpus.")


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's cgroups and all above them, as Slurm and systemd set a job's limits on a parent."""
    for line in _text(MEMBERSHIPS).splitlines():
        _, controllers, path = line.split(":", 2)
        # Version 2 has one tree, whose line names no controller. Version 1 mounts a tree for each.
        if not controllers or controller in controllers.split(","):
            root = CGROUPS / controller if controllers else CGROUPS
            inner = Path(path.lstrip("/"))
            yield from (root / each for each in (inner, *inner.parents))


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""


def _words(path: Path) -> list[str]:
    return _text(path).split()
