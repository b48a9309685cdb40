"""`launch` and `resume`: what the commands of those names do."""

import contextlib
import glob
import os
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from raywm.algorithms.experiment import Sizing
from raywm.errors import InputError, RunError
from raywm.runs.local import run_locally
from raywm.runs.plan import Overrides, Plan, Source, load_plan
from raywm.runs.progress import Progress
from raywm.runs.run import Run, open_run
from raywm.runs.session import Session, cores, default_folder, pin_threads, require_unused, versions
from raywm.tuning import runtime
from raywm.worlds import instances


def launch(
    experiment: Source,
    overrides: Overrides = None,
    out: str | os.PathLike[str] | None = None,
    *,
    progress: Progress | None = None,
) -> Run:
    """Train, and give the finished run.

    `experiment` is a file, a shipped name or a dict; `overrides` maps dotted keys to values. Raises InputError for
    bad input, RunError if a trial failed, and KeyboardInterrupt once an interrupted run has been saved.
    """
    progress = progress or Progress()
    with contextlib.ExitStack() as stack:
        stack.callback(instances.close_all)
        plan = pin_threads(load_plan(experiment, overrides))
        folder = Path(out or default_folder(plan.name)).expanduser().absolute()
        require_unused(folder)
        sizing = _check(plan, progress)
        session = stack.enter_context(contextlib.closing(Session.create(plan, folder)))
        return _train(session, sizing, progress)


def resume(run: str | os.PathLike[str], overrides: Overrides = None, *, progress: Progress | None = None) -> Run:
    """Go on from the last whole checkpoints. Only the budget and the resources may be overridden."""
    progress = progress or Progress()
    with contextlib.closing(Session.reopen(open_run(run), overrides)) as session, contextlib.ExitStack() as stack:
        stack.callback(instances.close_all)
        sizing = _check(session.plan, progress, resuming=True)
        before = session.run.info["versions"]
        if changed := [
            f"{name} {before.get(name)} to {now}" for name, now in versions().items() if before.get(name) != now
        ]:
            progress.say(f"Versions changed ({', '.join(changed)}), so results may differ from an unbroken run's.")
        session.record_changes()
        return _train(session, sizing, progress)


def _check(plan: Plan, progress: Progress, resuming: bool = False) -> Sizing:
    described, sizing = plan.check(resuming)
    settings = plan.first
    if settings.workers == 0 or not runtime.running_cluster():  # refuse now what this machine can never give
        with plan.located():
            if settings.workers != "auto" and settings.workers > cores():
                raise InputError(
                    f"wants {settings.workers} CPUs; {cores()} are available. Lower it, or use auto.", "workers"
                )
            if (wanted := settings.resources.gpus) > (gpus := len(glob.glob("/dev/nvidia[0-9]*"))) and not Path(
                "/dev/dxg"
            ).exists():
                raise InputError(
                    f"wants {wanted:g} GPUs; {gpus} are available. Lower it, or remove it.", "resources.gpus"
                )
    progress.say(f"{settings.algorithm} on {settings.env.id}: {sizing.parameters:,} parameters, {described.note}")
    return sizing


def _train(session: Session, sizing: Sizing, progress: Progress) -> Run:
    run, plan = session.run, session.plan
    progress.begin(run)
    run.code.activate()
    more_to_draw = len(run.trials) < plan.count * len(plan.seeds)
    if not session.unfinished() and not more_to_draw:
        progress.say(
            "Every trial has reached its limit. To train on, raise it, as in: raywm resume RUN stop.env_steps=2e6"
        )
    elif plan.first.workers == 0:
        with _graceful_signals(run, progress):
            run_locally(session, progress.update)
    else:
        instances.close_all()
        _train_on_ray(session, sizing, progress)
    session.write_winner()
    statuses = [progress.latest.get(trial.id) or trial.status() for trial in run.trials]
    if failures := [status for status in statuses if status["state"] == "failed"]:
        others = f" ({len(failures) - 1} more failed: see raywm status)" if failures[1:] else ""
        kind = InputError if all(status["reason"] == "input" for status in failures) else RunError
        raise kind(f"Trial {failures[0]['id']} of {run.path} failed{others}. {failures[0]['error']}")
    if run.stop_request.exists() and (session.unfinished() or len(run.trials) < plan.count * len(plan.seeds)):
        raise KeyboardInterrupt
    return run


def _train_on_ray(session: Session, sizing: Sizing, progress: Progress) -> None:
    plan, run = session.plan, session.run
    with runtime.connected(
        runtime.running_cluster(), plan.first.resources.dashboard, run.path / "ray.log"
    ) as dashboard:
        from raywm.actors.placement import lay_out
        from raywm.tuning.capacity import cluster_capacity
        from raywm.tuning.driver import run_under_tune

        capacity = cluster_capacity()
        groups = {trial.record()["configuration"] or trial.id for trial in session.unfinished()}
        wanted = min(plan.count if plan.tune.searcher == "optuna" else len(groups), plan.tune.concurrent or 10**9)
        with plan.located():
            layout = lay_out(plan.first, sizing.jobs, capacity, wanted)
        at_once = min(wanted, capacity.cpus // layout.workers)
        spare = layout.workers == sizing.jobs < capacity.cpus // at_once and hasattr(plan.first, "block")
        hint = " (an iteration has no more jobs: a smaller `block` or a larger population would use more)" * spare
        progress.say(f"Rollout workers for each trial: {layout.workers}{hint}")
        if dashboard:
            progress.say(f"Ray dashboard: {dashboard} (its token is in ~/.ray/auth_token)")
        with _graceful_signals(run, progress):
            run_under_tune(session, layout, at_once, progress)


@contextlib.contextmanager
def _graceful_signals(run: Run, progress: Progress) -> Iterator[None]:
    """The first SIGINT or SIGTERM asks the trials to save and stop; a second leaves at once."""

    def handle(*_: Any) -> None:
        if run.stop_request.exists():
            raise KeyboardInterrupt
        run.stop_request.touch()
        progress.say(
            "Stopping after this iteration. Interrupt again to leave now, losing the work since the last checkpoint."
        )

    main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM) if main}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
