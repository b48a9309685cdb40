"""Running a session's trials under Ray Tune."""

import contextlib
import tempfile
import time
import warnings
from collections import Counter
from dataclasses import replace
from typing import Any

from ray import tune

from raywm.distributed.tuning.capacity import Share
from raywm.distributed.tuning.schedulers import make_scheduler
from raywm.distributed.tuning.searchers import make_search
from raywm.distributed.tuning.trainable import DEATHS, Context, TrialGroup, statuses_in
from raywm.errors import RunError
from raywm.runs import locks
from raywm.runs.progress import Progress
from raywm.runs.run import TrialFolder
from raywm.runs.session import Session
from raywm.runs.trial import record_failure
from raywm.stored import Tree

# Tune's own checkpoints only carry states between PBT's trials. With fewer, a donor's could go before it is read.
TUNE_CHECKPOINTS = 3
LOOK_SECONDS = 1


class _Supervisor(tune.Callback):
    """Passes results on, notes whom the scheduler cut, and bounds the wait for resources."""

    def __init__(self, session: Session, progress: Progress) -> None:
        self._session = session
        self._progress = progress
        self._active_at = time.monotonic()
        self._looked_at = time.monotonic()
        self._said_waiting = False
        self._furthest: Counter[str] = Counter()  # The highest iteration of each of our trials.
        self._deaths: Counter[str] = Counter()  # Of each Tune trial's driver, since it last made progress.
        self.starved = False
        self.cut: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its settings, for a restore that is never used."""
        return tune.Callback, ()

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: Tree, **info: Any) -> None:
        for status in statuses_in(result):
            self._progress.update(status)
            if status.iteration > self._furthest[status.id]:
                self._furthest[status.id] = status.iteration
                self._deaths[trial.trial_id] = 0
                trial.max_failures = -1

    def on_trial_recover(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._progress.say(f"The driver of {trial} died, and starts again from its last checkpoint.")
        self._deaths[trial.trial_id] += 1
        if self._deaths[trial.trial_id] >= DEATHS - 1:
            trial.max_failures = 0

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        run = self._session.run
        for status in statuses_in(trial.last_result):
            if status.state == "running" and not run.stop_request.exists():
                self.cut.add(status.id)
                TrialFolder(run.path / "trials" / status.id).cut_mark.touch()
                status = replace(status, state="done", reason="scheduler")
            self._progress.update(status)

    def _show_long_iterations(self, trials: list[Any]) -> None:
        """Tune hears nothing from a trial in the middle of an iteration, so its status is read from the run."""
        self._looked_at = time.monotonic()
        for trial in trials:
            for folder in self._session.run.group(trial.custom_trial_name) if trial.status == "RUNNING" else ():
                status = folder.status()
                if status.state == "running" and status.iteration_progress is not None:
                    self._progress.update(status)

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if time.monotonic() - self._looked_at > LOOK_SECONDS:
            self._show_long_iterations(trials)
        if any(trial.status == "RUNNING" for trial in trials):
            self._active_at = time.monotonic()
            self._said_waiting = False
        waited = time.monotonic() - self._active_at
        limit = self._session.plan.first.resources.wait
        if waited > min(20, limit / 2) and not self._said_waiting:
            self._progress.say(f"Waiting for the cluster to provide workers, for up to {limit:g} s (resources.wait).")
            self._said_waiting = True
        self.starved = waited > limit


class _Stopper(tune.Stopper):
    def __init__(self, session: Session, supervisor: _Supervisor) -> None:
        self._run = session.run
        self._supervisor = supervisor

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Stopper, ()

    def __call__(self, trial_id: str, result: Tree) -> bool:
        return False

    def stop_all(self) -> bool:
        """On a request to stop, running trials end themselves; this keeps the waiting ones from starting."""
        if self._supervisor.starved:
            return True
        return self._run.stop_request.exists() and not any(locks.is_held(trial.lock) for trial in self._run.trials)


def run_under_tune(session: Session, share: Share, progress: Progress) -> None:
    run = session.run
    supervisor = _Supervisor(session, progress)
    with (
        tempfile.TemporaryDirectory(prefix="raywm-tune-") as scratch,
        warnings.catch_warnings(action="ignore"),
        (run.path / "ray.log").open("a") as log,
        contextlib.redirect_stdout(log),  # Tune prints tables even when told to be silent.
    ):
        results = _make_tuner(session, share, supervisor, scratch, progress.every_iteration).fit()
    for folder in run.trials:
        locks.is_held(folder.lock, wait=True)
        if folder.id in supervisor.cut:
            progress.update(folder.status())
    if run.stop_request.exists():
        return
    if supervisor.starved:
        cause = (
            f"The cluster did not provide {share.layout.workers} workers within {session.plan.first.resources.wait:g} "
            "s. See `ray status`, then resume with fewer workers or a longer resources.wait."
        )
    else:
        cause = f"The trial's driver died: {next(iter(results.errors), 'see ray.log')}"
    for folder in session.unfinished():
        reported = progress.latest.get(folder.id) or folder.status()
        if "failed" not in (folder.status().state, reported.state):
            progress.update(record_failure(folder, RunError(cause)))


def _make_tuner(session: Session, share: Share, supervisor: _Supervisor, scratch: str, every_iteration: bool) -> Any:
    plan = session.plan
    scheduled = plan.tune.scheduler != "none"
    context = Context(str(session.run.path), share.layout, bool(plan.spaces), scheduled, every_iteration)
    search = make_search(session, share)
    return tune.Tuner(
        tune.with_resources(TrialGroup, tune.PlacementGroupFactory(share.layout.bundles())),
        param_space={**search.space, "raywm_context": context},
        tune_config=tune.TuneConfig(
            search_alg=search.algorithm,
            scheduler=make_scheduler(session),
            num_samples=search.samples,
            reuse_actors=scheduled,
            trial_name_creator=lambda trial: trial.config["raywm_group"],
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="raywm",
            storage_path=scratch,
            verbose=0,
            progress_reporter=tune.CLIReporter(),  # In a notebook, the default one clears the cell.
            callbacks=[supervisor],
            stop=_Stopper(session, supervisor),
            failure_config=tune.FailureConfig(max_failures=-1),  # The supervisor sets the limit.
            checkpoint_config=tune.CheckpointConfig(num_to_keep=TUNE_CHECKPOINTS, checkpoint_at_end=False),
        ),
    )
