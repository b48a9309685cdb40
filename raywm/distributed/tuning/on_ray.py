"""Checking that a run fits the machine or cluster, and training it there. Ray is imported only when it is used."""

import contextlib
import glob
import os
from pathlib import Path
from typing import TYPE_CHECKING

from raywm.algorithms.experiment import Experiment, Sizing
from raywm.distributed.tuning import runtime
from raywm.errors import InputError
from raywm.experiments.plan import Plan
from raywm.machine import cores
from raywm.runs.estimate import busy_workers
from raywm.runs.progress import Progress
from raywm.runs.session import Session

if TYPE_CHECKING:
    from raywm.runs.watchers.dispatch import Dispatcher


def require_capacity(plan: Plan, sizing: Sizing, progress: Progress, stack: contextlib.ExitStack) -> None:
    """Refuse what can never be placed. A running cluster is joined for the life of `stack`."""
    address = runtime.running_cluster() if plan.first.workers != 0 else None
    if address:
        stack.enter_context(runtime.connected(address, False, Path(os.devnull)))
    with plan.located():
        if address:
            from raywm.distributed.tuning.capacity import require_on_cluster

            require_on_cluster(plan.first, sizing, progress)
        else:
            _require_here(plan.first)


def count_cpus(settings: Experiment) -> int:
    """Those that a launch would have: a running cluster's, or this machine's."""
    address = runtime.running_cluster() if settings.workers != 0 else None
    if not address:
        return cores()
    with runtime.connected(address, False, Path(os.devnull)):
        from raywm.distributed.actors.placement import current_capacity

        return current_capacity().cpus


def _require_here(settings: Experiment) -> None:
    if settings.workers != "auto" and settings.workers > cores():
        raise InputError(f"wants {settings.workers} CPUs; {cores()} are available. Lower it, or use auto.", "workers")
    wanted = settings.resources.gpus
    gpus = len(glob.glob("/dev/nvidia[0-9]*"))
    if wanted > gpus and not Path("/dev/dxg").exists():  # WSL shows its GPUs only as that device.
        raise InputError(f"wants {wanted:g} GPUs; {gpus} are available. Lower it, or remove it.", "resources.gpus")


def train(session: Session, sizing: Sizing, progress: "Dispatcher") -> None:
    address = runtime.running_cluster()
    plan = session.plan
    workers = min(cores(), plan.count * busy_workers(plan.first, sizing, cores(), plan.count))
    log = session.run.path / "ray.log"
    with runtime.connected(address, plan.first.resources.dashboard, log, workers=workers) as dashboard:
        from raywm.distributed.actors.gauges import Gauges
        from raywm.distributed.tuning.capacity import share_out
        from raywm.distributed.tuning.driver import run_under_tune

        with plan.located():
            share = share_out(session, sizing, progress, on_cluster=address is not None)
        if dashboard:
            dashboard = os.environ.get("RAYWM_DASHBOARD") or dashboard  # The user may reach it through a tunnel.
            progress.say(f"Ray dashboard: {dashboard} (its token is in {runtime.token_file()})")
        progress.watchers.append(Gauges())
        progress.started()
        run_under_tune(session, share, progress)
