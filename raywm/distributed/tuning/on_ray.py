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
from raywm.runs.estimate import busy_workers, what_limits
from raywm.runs.progress import Progress
from raywm.runs.session import Session

if TYPE_CHECKING:
    from raywm.distributed.tuning.capacity import Share
    from raywm.runs.watchers.dispatch import Dispatcher


def require_capacity(plan: Plan, sizing: Sizing, progress: Progress, stack: contextlib.ExitStack) -> None:
    """Refuse what can never be placed. A running cluster is joined for the life of `stack`."""
    address = runtime.running_cluster() if plan.first.workers != 0 else None
    if address:
        stack.enter_context(runtime.connected(address, False, Path(os.devnull)))
    with plan.located():
        if address:
            _require_on_cluster(plan.first, sizing, progress)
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


def _require_on_cluster(settings: Experiment, sizing: Sizing, progress: Progress) -> None:
    from raywm.distributed.actors.placement import current_capacity, lay_out
    from raywm.distributed.tuning.capacity import autoscaler_config, await_machines, most_capacity, with_declared_limits

    config = autoscaler_config()
    await_machines(settings, config, progress.say)
    capacity = with_declared_limits(most_capacity(current_capacity(), config), settings.resources)
    try:
        lay_out(settings, sizing.jobs, capacity, 1)
    except InputError as error:
        limit = "max_cpus" if error.key == "workers" else "max_gpus"
        hint = "" if config else f" If an autoscaler can add nodes, say how far in resources.{limit}."
        raise InputError(error.message + hint, error.key) from None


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
        from raywm.distributed.tuning.driver import run_under_tune

        with plan.located():
            share = _share_out(session, sizing, progress, on_cluster=address is not None)
        if dashboard:
            dashboard = os.environ.get("RAYWM_DASHBOARD") or dashboard  # The user may reach it through a tunnel.
            progress.say(f"Ray dashboard: {dashboard} (its token is in {runtime.token_file()})")
        progress.watchers.append(Gauges())
        progress.started()
        run_under_tune(session, share, progress)


def _share_out(session: Session, sizing: Sizing, progress: Progress, on_cluster: bool) -> "Share":
    """Decide what each trial gets, and tell the user."""
    from raywm.distributed.actors.placement import current_capacity
    from raywm.distributed.tuning.capacity import (
        autoscaler_config,
        most_capacity,
        share,
        with_declared_limits,
        without_other_runs,
    )

    settings = session.plan.most_demanding
    capacity = now = current_capacity()
    if on_cluster:
        capacity = with_declared_limits(most_capacity(now, autoscaler_config()), settings.resources)
    if settings.workers == "auto":
        capacity = without_other_runs(capacity)
    chosen = share(settings, sizing, capacity, _count_tune_trials(session))
    workers = chosen.layout.workers
    busy = min(workers, sizing.jobs)
    limit = what_limits(settings, sizing, busy)
    if chosen.short_of_memory:
        limit = f"with {chosen.at_once} at once: there is no memory for more"
    idle = f", of which {busy} will be busy" if busy < workers else ""
    progress.say(f"Rollout workers for each trial: {workers}{idle} ({limit})")
    if chosen.layout.cpus * chosen.at_once > now.cpus or settings.resources.gpus > now.gpus:
        progress.say(f"The autoscaler is asked for more nodes; {now.cpus} CPUs and {now.gpus:g} GPUs are up now.")
    return chosen


def _count_tune_trials(session: Session) -> int:
    """How many could run at once. In a search, a configuration with all its seeds is one trial to Tune."""
    plan = session.plan
    unfinished = {trial.record().configuration or trial.id for trial in session.unfinished()}
    undrawn = max(0, plan.count - len(session.run.trials) // len(plan.seeds))
    count = len(unfinished) + undrawn
    return min(count, plan.tune.concurrent or count)
