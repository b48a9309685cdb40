"""`launch` and `resume`: what the commands of those names do."""

import contextlib
import glob
import os
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from raywm.algorithms.experiment import Experiment, Sizing
from raywm.errors import InputError, RunError
from raywm.runs.copies import is_uri
from raywm.runs.plan import Overrides, Plan, Source, load_plan
from raywm.runs.progress import Progress
from raywm.runs.run import Run, open_run
from raywm.runs.session import Session, cores, default_folder, pin_threads, require_unused, versions
from raywm.runs.storage import Mirror, mirror_of
from raywm.tuning import runtime
from raywm.worlds import instances


def launch(
    experiment: Source | Plan,
    overrides: Overrides = None,
    out: str | os.PathLike[str] | None = None,
    *,
    progress: Progress | None = None,
) -> Run:
    """Train, and give the finished run.

    `experiment` is a file, a shipped name or a dict; `overrides` maps dotted keys to values; `out` is a folder or a
    pyarrow filesystem URI. Raises InputError for bad input, RunError if a trial failed, and KeyboardInterrupt once
    an interrupted run has been saved.
    """
    progress = progress or Progress()
    with contextlib.ExitStack() as stack:
        stack.callback(instances.close_all)
        plan = pin_threads(experiment if isinstance(experiment, Plan) else load_plan(experiment, overrides))
        mirror = Mirror(str(out)) if is_uri(out) else None
        if out:
            require_unused(folder := mirror.claim() if mirror else Path(out).expanduser().absolute())
        sizing = _check(plan, progress, stack)
        if not out:  # chosen late, as another launch may take a name during the checks
            folder = default_folder(plan.name).absolute()
        session = stack.enter_context(contextlib.closing(Session.create(plan, folder)))
        return _train(session, sizing, progress, mirror)


def resume(run: str | os.PathLike[str], overrides: Overrides = None, *, progress: Progress | None = None) -> Run:
    """Go on from the last whole checkpoints. Only the budget and the resources may be overridden."""
    progress, mirror = progress or Progress(), mirror_of(run)
    opened = open_run(mirror.reclaim() if mirror else run)
    with contextlib.closing(Session.reopen(opened, overrides)) as session, contextlib.ExitStack() as stack:
        stack.callback(instances.close_all)
        sizing = _check(session.plan, progress, stack, resuming=True)
        before = session.run.info["versions"]
        if changed := [
            f"{name} {before.get(name)} to {now}" for name, now in versions().items() if before.get(name) != now
        ]:
            progress.say(f"Versions changed ({', '.join(changed)}), so results may differ from an unbroken run's.")
        session.record_changes()
        return _train(session, sizing, progress, mirror)


def _check(plan: Plan, progress: Progress, stack: contextlib.ExitStack, resuming: bool = False) -> Sizing:
    """Refuse what can never run, before anything is written. A running cluster is joined for the life of `stack`."""
    described, sizing = plan.check(resuming)
    settings = plan.first
    if settings.workers != 0 and (address := runtime.running_cluster()):
        stack.enter_context(runtime.connected(address, False, Path(os.devnull)))
        from raywm.actors.placement import current_capacity, lay_out
        from raywm.tuning.capacity import autoscaler_config, await_machines, most_capacity

        await_machines(settings, config := autoscaler_config(), progress.say)
        with plan.located():
            lay_out(settings, sizing.jobs, most_capacity(current_capacity(), config), 1)
    else:
        with plan.located():
            _require_here(settings)
    progress.say(f"{settings.algorithm} on {settings.env.id}: {sizing.parameters:,} parameters, {described.note}")
    if plan.remark and not resuming:
        progress.say(plan.remark)
    return sizing


def _require_here(settings: Experiment) -> None:
    if settings.workers != "auto" and settings.workers > cores():
        raise InputError(f"wants {settings.workers} CPUs; {cores()} are available. Lower it, or use auto.", "workers")
    wanted, gpus = settings.resources.gpus, len(glob.glob("/dev/nvidia[0-9]*"))
    if wanted > gpus and not Path("/dev/dxg").exists():  # WSL shows its GPUs only as that device
        raise InputError(f"wants {wanted:g} GPUs; {gpus} are available. Lower it, or remove it.", "resources.gpus")


def _train(session: Session, sizing: Sizing, progress: Progress, mirror: Mirror | None) -> Run:
    progress.begin(session.run)
    if mirror:
        progress.say(f"Mirrored to: {mirror.name}")
    with mirror.following(session.run, progress.say) if mirror else contextlib.nullcontext():
        return _train_to_the_end(session, sizing, progress)


def _train_to_the_end(session: Session, sizing: Sizing, progress: Progress) -> Run:
    run, plan = session.run, session.plan
    run.code.activate()
    if not session.has_work:
        progress.say(
            "Every trial has reached its limit. To train on, raise it, as in: raywm resume RUN stop.env_steps=2e6"
        )
    elif plan.first.workers == 0:
        from raywm.runs.local import run_locally  # here, so that Ray's start does not wait for Arrow's import

        with _graceful_signals(run, progress):
            progress.started()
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
    if run.stop_request.exists() and session.has_work:
        raise KeyboardInterrupt
    return run


def _train_on_ray(session: Session, sizing: Sizing, progress: Progress) -> None:
    plan, run, address = session.plan, session.run, runtime.running_cluster()
    with runtime.connected(address, plan.first.resources.dashboard, run.path / "ray.log") as dashboard:
        from raywm.actors.placement import current_capacity
        from raywm.tuning.capacity import autoscaler_config, most_capacity, share
        from raywm.tuning.driver import run_under_tune

        now = current_capacity()
        capacity = most_capacity(now, autoscaler_config() if address else {})
        groups = {trial.record()["configuration"] or trial.id for trial in session.unfinished()}
        undrawn = max(0, plan.count - len(run.trials) // len(plan.seeds))
        wanted = min(len(groups) + undrawn, plan.tune.concurrent or 10**9)
        with plan.located():
            layout, at_once = share(plan.first, sizing.jobs, capacity, wanted)
        spare = layout.workers == sizing.jobs < capacity.cpus // at_once and hasattr(plan.first, "block")
        hint = " (an iteration has no more jobs: a smaller `block` or a larger population would use more)" * spare
        progress.say(f"Rollout workers for each trial: {layout.workers}{hint}")
        if layout.workers * at_once > now.cpus or plan.first.resources.gpus > now.gpus:
            progress.say(f"The autoscaler is asked for more nodes; {now.cpus} CPUs and {now.gpus:g} GPUs are up now.")
        if dashboard:
            dashboard = os.environ.get("RAYWM_DASHBOARD") or dashboard  # as the user reaches it, through a tunnel
            progress.say(f"Ray dashboard: {dashboard} (its token is in ~/.ray/auth_token)")
        with _graceful_signals(run, progress):
            progress.started()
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
