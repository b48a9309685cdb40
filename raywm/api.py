"""`launch` and `resume`: what the commands of those names do."""

import contextlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from raywm import user_code
from raywm.algorithms.experiment import Sizing
from raywm.distributed.tuning import on_ray
from raywm.errors import InputError, RunError
from raywm.experiments import Source
from raywm.experiments.overrides import Overrides
from raywm.experiments.plan import Plan
from raywm.notebook import NotebookDisplay, in_notebook
from raywm.results import Run
from raywm.runs.copies import is_uri
from raywm.runs.loading import load_plan
from raywm.runs.mirror.storage import Mirror, mirror_of
from raywm.runs.progress import Progress
from raywm.runs.run import open_run
from raywm.runs.session import Session, default_folder, require_unused, versions
from raywm.runs.signals import graceful_signals
from raywm.runs.watchers.base import Row, Watcher
from raywm.runs.watchers.registry import make_watchers
from raywm.worlds.real import instances

Callbacks = Iterable[Callable[[Row], Any] | Watcher]


def launch(
    experiment: Source | Plan,
    overrides: Overrides = None,
    out: str | os.PathLike[str] | None = None,
    *,
    callbacks: Callbacks = (),
    progress: Progress | None = None,
) -> Run:
    """Train, and give the finished run.

    `experiment` is a file, a shipped name or a dict; `overrides` maps dotted keys to values; `out` is a folder or a
    pyarrow filesystem URI. Each of `callbacks` is a watcher, or a function that is given each metric row and may
    return True to end that trial. Raises InputError for bad input, RunError if a trial failed, and KeyboardInterrupt
    once an interrupted run has been saved.
    """
    progress = progress or _default_progress()
    with contextlib.ExitStack() as stack:
        stack.callback(user_code.release)
        stack.callback(instances.close_all)
        plan = experiment if isinstance(experiment, Plan) else load_plan(experiment, overrides)
        mirror = Mirror(str(out)) if is_uri(out) else None
        if out:
            folder = mirror.claim() if mirror else Path(out).expanduser().absolute()
            require_unused(folder)
        watchers = make_watchers(plan, callbacks)
        sizing = _check(plan, progress, stack)
        if not out:
            # The name is chosen late, as another launch may take one during the checks.
            folder = default_folder(plan.name).absolute()
        session = stack.enter_context(contextlib.closing(Session.create(plan, folder)))
        try:
            return _train(session, sizing, progress, watchers, mirror)
        except InputError:
            if not mirror and not session.has_trained:
                progress.run = None
                session.discard()
            raise


def resume(
    run: Run | str | os.PathLike[str],
    overrides: Overrides = None,
    *,
    callbacks: Callbacks = (),
    progress: Progress | None = None,
) -> Run:
    """Go on from the last whole checkpoints. Only the budget, the resources and the watchers may be overridden.

    `run` is a `Run`, its folder or its URI. The `callbacks` are given the rows from the checkpoint on.
    """
    progress = progress or _default_progress()
    mirror = mirror_of(run)
    opened = open_run(mirror.reclaim() if mirror else run)
    with contextlib.closing(Session.reopen(opened, overrides)) as session, contextlib.ExitStack() as stack:
        stack.callback(user_code.release)
        stack.callback(instances.close_all)
        watchers = make_watchers(session.plan, callbacks)
        sizing = _check(session.plan, progress, stack, resuming=True)
        _warn_of_changes(session, progress)
        session.record_changes()
        return _train(session, sizing, progress, watchers, mirror)


def _default_progress() -> Progress:
    return NotebookDisplay() if in_notebook() else Progress()


def _warn_of_changes(session: Session, progress: Progress) -> None:
    info = session.run.info
    outcome = "so results may differ from an unbroken run's."
    before = info.versions
    changed = [f"{name} {before.get(name)} to {now}" for name, now in versions().items() if before.get(name) != now]
    if changed:
        progress.warn(f"Versions changed ({', '.join(changed)}), {outcome}")
    digests = session.plan.code.digests
    edited = [name for name, digest in info.digests.items() if digests[name] != digest]
    if edited:
        progress.warn(f"The run's copy of {', '.join(edited)} was edited, {outcome}")


def _check(plan: Plan, progress: Progress, stack: contextlib.ExitStack, resuming: bool = False) -> Sizing:
    """Refuse what can never run, before anything is written. A running cluster is joined for the life of `stack`."""
    described, sizing = plan.check(resuming)
    settings = plan.first
    on_ray.require_capacity(plan, sizing, progress, stack)
    if "algorithm" in plan.spaces:
        progress.say(f"{', '.join(plan.spaces['algorithm'].values)} on {settings.env.id}: {described.note}")
    else:
        progress.say(f"{settings.algorithm} on {settings.env.id}: {sizing.parameters:,} parameters, {described.note}")
        for note in sizing.notes:
            progress.say(note)
    if plan.remark and not resuming:
        progress.warn(plan.remark)
    return sizing


def _train(session: Session, sizing: Sizing, progress: Progress, watchers: list[Watcher], mirror: Mirror | None) -> Run:
    # These are imported late, so that a refusal does not wait for Arrow.
    from raywm.runs.local import restore_policies, run_locally
    from raywm.runs.watchers.dispatch import Dispatcher

    run = session.run
    dispatcher = Dispatcher(run, progress, watchers)
    with contextlib.ExitStack() as stack:
        stack.enter_context(graceful_signals(run, progress))
        progress.begin(run)
        if mirror:
            progress.say(f"Mirrored to: {mirror.name}")
            stack.enter_context(mirror.following(run, progress.say))
        stack.callback(dispatcher.close)
        run.code.activate()
        dispatcher.restore_watchers()
        restore_policies(session, progress)
        if not session.has_work:
            progress.say(
                "Every trial has reached its limit. To train on, raise it, as in: raywm resume RUN stop.env_steps=2e6"
            )
            dispatcher.repeat_endings()
        elif session.plan.first.workers == 0:
            progress.started()
            run_locally(session, dispatcher)
        else:
            instances.close_all()
            on_ray.train(session, sizing, dispatcher)
        session.write_winner()
        _raise_unless_done(session, progress)
    return Run(run.path)


def _raise_unless_done(session: Session, progress: Progress) -> None:
    run = session.run
    statuses = [progress.latest.get(trial.id) or trial.status() for trial in run.trials]
    failures = [status for status in statuses if status.state == "failed"]
    if failures:
        others = f" ({len(failures) - 1} more failed: see raywm status)" if failures[1:] else ""
        kind = InputError if all(status.reason == "input" for status in failures) else RunError
        if kind is InputError and not session.has_trained:
            raise InputError(str(failures[0].error))
        raise kind(f"Trial {failures[0].id} of {run.path} failed{others}. {failures[0].error}")
    if run.stop_request.exists() and session.has_work:
        raise KeyboardInterrupt
