"""A private Ray over the nodes of a Slurm job. Run with an address, this module joins one node to it."""

import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from raywm.distributed.actors.signals import blocked_in_new_processes
from raywm.distributed.tuning import private, runtime
from raywm.errors import InputError, RunError

JOIN_SECONDS = 300
TIME_LIMIT_WARNING = signal.SIGUSR2  # The batch file asks Slurm for it. Tune takes SIGUSR1 for itself.
# Another job may share a node, so no port is a fixed one.
_FREE_PORTS = ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]


def _job_id() -> str:
    if "SLURM_JOB_ID" not in os.environ:
        raise InputError("raywm slurm runs inside a Slurm job. Submit examples/raywm.sbatch, or use raywm launch.")
    return os.environ["SLURM_JOB_ID"]


@contextlib.contextmanager
def requeued_at_time_limit() -> Iterator[None]:
    """Slurm requeues a pre-empted job itself, but not one that runs out of time."""
    job = _job_id()
    warned = False

    def stop_politely(*_: Any) -> None:
        nonlocal warned
        warned = True
        signal.raise_signal(signal.SIGINT)

    signal.signal(TIME_LIMIT_WARNING, stop_politely)
    try:
        yield
    except KeyboardInterrupt:
        if warned:
            print("The time limit is near, so the job is requeued.", flush=True)
            subprocess.run(["scontrol", "requeue", job], check=False)
        raise


@contextlib.contextmanager
def ray_over_allocation() -> Iterator[None]:
    """Within the block, a launch uses the CPUs and GPUs of all the job's nodes, and no other job's Ray."""
    os.environ["RAY_ADDRESS"] = "local"
    names = subprocess.check_output(["scontrol", "show", "hostnames"], text=True).split()
    others = [name for name in names if name != os.environ["SLURMD_NODENAME"]]
    if not others:
        yield
        return
    # This Ray listens beyond loopback, on a network that other people use.
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    with runtime.connected(None, False, Path(os.devnull), host=_address_seen_from(others[0])):
        import ray

        address = ray.get_runtime_context().gcs_address
        with _step_on(others, [sys.executable, "-m", __name__, address]) as step:
            _await_nodes(len(names), step)
            yield


def _address_seen_from(node: str) -> str:
    """Connecting a datagram socket sends nothing, and only chooses the route."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((node, 9))
        return str(probe.getsockname()[0])


@contextlib.contextmanager
def _step_on(nodes: list[str], command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    options = [f"--nodelist={','.join(nodes)}", f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}"]
    # Since Slurm 22.05, srun does not take this from the job.
    options.append(f"--cpus-per-task={os.environ.get('SLURM_CPUS_PER_TASK', 1)}")
    # Whatever the site's defaults, the nodes get Ray's token, and the loss of one does not end the others.
    options += ["--export=ALL", "--kill-on-bad-exit=0", "--wait=0"]
    # This counts the whole job's GPUs, and srun would ask these nodes for all of them. Without it, each gives its own.
    variables = {name: value for name, value in os.environ.items() if name != "SLURM_GPUS"}
    # srun kills its tasks on any SIGTERM, so it leaves the group of processes that Slurm may signal.
    with subprocess.Popen(
        ["srun", *options, *command], env=variables, stdout=subprocess.DEVNULL, start_new_session=True
    ) as step:
        try:
            yield step
        finally:
            step.terminate()


def _await_nodes(count: int, step: subprocess.Popen[bytes]) -> None:
    import ray

    deadline = time.monotonic() + JOIN_SECONDS
    while len(ray.nodes()) < count:
        if step.poll() is not None or time.monotonic() > deadline:
            raise RunError(
                f"Only {len(ray.nodes())} of the job's {count} nodes joined Ray. "
                f"Each needs {sys.executable}, and must reach the first on any port."
            )
        time.sleep(0.5)  # Ray has no event for a new node.


def _join(address: str) -> None:
    resources = [f"--{name.replace('_', '-')}={amount}" for name, amount in private.node_resources().items()]
    own_address = _address_seen_from(address.split(":")[0])
    start = ["start", "--block", f"--address={address}", f"--node-ip-address={own_address}"]
    command = [sys.executable, "-m", "ray.scripts.scripts", *start, *resources, *_FREE_PORTS]
    # Pre-emption sends SIGTERM to every node. This one may hold a learner, so it stands until the first has saved.
    with blocked_in_new_processes():
        os.execve(sys.executable, command, private.ONE_THREAD | os.environ | {private.MANY_NODES: "1"})


if __name__ == "__main__":
    _join(sys.argv[1])
