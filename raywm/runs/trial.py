"""The trial loop: iterate, validate, log and save. Tune and `workers: 0` both drive this."""

import contextlib
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from raywm import stored, upgrade
from raywm.algorithms.base import Algorithm, Iteration
from raywm.algorithms.experiment import Experiment
from raywm.algorithms.registry import parse_experiment
from raywm.algorithms.returns import return_metrics
from raywm.data.store import Store
from raywm.errors import InputError, RunError
from raywm.rollouts.pool import one_thread
from raywm.runs import locks
from raywm.runs.checkpoints import Checkpoints
from raywm.runs.metrics import MetricsLog
from raywm.runs.pace import Pace
from raywm.runs.records import State, TrialStatus
from raywm.runs.run import TrialFolder
from raywm.runs.validation import missing_info, record_validation
from raywm.schedules import Clock
from raywm.stored import Tree

Build = Callable[[Experiment, Store], Algorithm]

_COUNTERS = ("iteration", "env_steps", "imagined_steps", "eval_steps", "seconds")
_SAVED = (*_COUNTERS, "train_return", "eval_return", "eval_info", "best_return", "best_metric", "stage", "chosen")


def _explain(error: BaseException) -> str:
    if isinstance(error, OSError):
        return f"{error}. The last whole checkpoint is kept: mend the cause, then resume."
    if isinstance(error, InputError | RunError):
        return str(error)
    return "".join(traceback.format_exception(error))


def record_failure(folder: TrialFolder, error: BaseException) -> TrialStatus:
    reason = "input" if isinstance(error, InputError) else "error"
    status = replace(folder.status(), state="failed", error=_explain(error), reason=reason)
    # The failure must still be reported if its cause is a full disk.
    with contextlib.suppress(OSError):
        folder.write_status(status)
    return status


class Trial:
    def __init__(self, folder: TrialFolder, build: Build) -> None:
        self.folder = folder
        self.store = Store(folder.path / "data")
        self.adopted: str | None = None  # Names the state that PBT last gave this trial.
        self.latest: Tree = {}  # The latest row of metrics.
        self._best_policy: bytes | None = None
        self._pace = Pace()
        self._warned: set[str] = set()
        self._resources = contextlib.ExitStack()
        with self._resources:
            self._resources.enter_context(locks.acquire(folder.lock, patience=30))
            stored.remove_partial_files(folder.path, recursive=True)
            self.settings = parse_experiment(folder.record().experiment)
            self.status = replace(folder.fresh_status(), state="running")
            self._checkpoints = Checkpoints(folder.path / "checkpoints", self.settings.checkpoint.keep)
            with one_thread():
                self.algorithm = build(self.settings, self.store)
                if self._checkpoints.paths() or folder.status().iteration or len(folder.metrics):
                    self._restore()
                else:
                    self.algorithm.start()
            self._log = MetricsLog(folder.path, self.status.iteration)
            self._resources.callback(self._log.close)
            self.save()
            self._resources = self._resources.pop_all()

    def _restore(self) -> None:
        state, faults = self._checkpoints.read_newest()
        self.algorithm.load(upgrade.algorithm_state(state["algorithm"], self.settings.dump()))
        self.status = replace(self.status, **state["status"], resumed_at=state["status"]["iteration"])
        self.adopted = state["adopted"]
        if state["best"] is None:
            self.folder.policy_path("best").unlink(missing_ok=True)
        else:
            self._keep_as_best(state["best"].tobytes())
        self.status.warnings += faults
        self.status.notes += [*faults, f"Resumed from the checkpoint of iteration {self.status.iteration}."]

    @property
    def running(self) -> bool:
        return self.status.state == "running"

    def advance(self, seconds: float, stop_request: Path, until_validated: bool = False) -> bool:
        """Iterate for about this long, or less if the trial ends. True if the last iteration was validated."""
        deadline = time.monotonic() + seconds
        validated = False
        try:
            while not self._reason_to_end() and not stop_request.exists():
                validated = self._iterate()
                pause = time.monotonic() >= deadline or (validated and until_validated)
                if pause and not self._reason_to_end():
                    self._publish()
                    return validated
            reason = self._reason_to_end()
            if reason == "callback" and "eval_return" not in self.latest:
                self._validate_at_the_end()
            self.close("done" if reason else "stopped", reason)
        except Exception as error:
            with contextlib.suppress(OSError):
                self._resources.close()
            failure = record_failure(self.folder, error)
            self.status = replace(self.status, state="failed", error=failure.error, reason=failure.reason)
        except KeyboardInterrupt:
            # This came in mid-iteration, so there is nothing whole to save.
            self.release()
            raise
        return validated

    def _reason_to_end(self) -> str | None:
        reason = self.settings.stop.reached(self.status)
        if reason is None and self.folder.stop_request.exists():
            return "callback"
        return reason

    def _iterate(self) -> bool:
        """One iteration, with its row and any validation and checkpoint that are due. True if it was validated."""
        status = self.status
        began = time.monotonic()
        with one_thread():
            done = self._step()
            metrics = self._count(done, time.monotonic() - began)
            every = self.settings.eval.every or self.settings.eval_every
            if status.iteration % every == 0 or self.settings.stop.reached(status):
                metrics |= self._validate()
        counters = {name: getattr(status, name) for name in _COUNTERS}
        row = {name: value.item() if isinstance(value, np.generic) else value for name, value in metrics.items()}
        self.latest = {**counters, **row, **self.algorithm.pool.metrics()}
        self._heed(self.latest)
        self._log.add(self.latest)
        self._pace.note(status.seconds, self.settings.stop.shares(status))
        if time.monotonic() - self._saved_at >= self.settings.checkpoint.every or status.stage_progress == 1:
            self.save()
        return "eval_return" in metrics

    def _step(self) -> Iteration:
        try:
            return self.algorithm.iterate(Clock(self.status.iteration, self.status.env_steps))
        except Exception:
            if self.algorithm.atomic_step:
                with contextlib.suppress(Exception):
                    self.save()
            raise

    def _count(self, done: Iteration, seconds: float) -> Tree:
        """Add an iteration to the status, and give its metrics."""
        status = self.status
        status.iteration += 1
        status.env_steps += int(done.env_steps)
        status.imagined_steps += int(done.imagined_steps)
        status.seconds += seconds
        status.stage = done.stage
        status.stage_progress = done.stage_progress
        status.steps_per_second = self._pace.steps_per_second(done.env_steps, seconds)
        status.chosen = done.chosen
        status.notes += done.notes
        for warning in done.warnings:
            self._note_once(warning, warning)
        metrics: Tree = {"steps_per_second": done.env_steps / seconds, **done.metrics}
        if done.stage:
            metrics |= {"stage": done.stage, "stage_progress": done.stage_progress}
        if done.returns is not None:
            metrics |= return_metrics(done.returns)
        status.train_return = metrics.get("train_return_mean", status.train_return)
        return metrics

    def _heed(self, metrics: Tree) -> None:
        """Turn what an iteration warns of into notes, each kind once."""
        warning = metrics.pop("warning", None)
        if warning:
            self._note_once(warning, warning)
        advice = "Check the environment's rewards and observations; the metric {} counts them from here on."
        if metrics.get("non_finite"):
            count = f"{metrics['non_finite']} of the training returns of iteration {self.status.iteration}"
            self._note_once("training", f"{count} were not finite. {advice.format('non_finite')}")
        if metrics.get("eval_non_finite"):
            count = f"{metrics['eval_non_finite']} of {self.settings.eval.episodes} validation episodes"
            outcome = "were not finite, so there is no return to choose `best` by."
            self._note_once("validation", f"{count} {outcome} {advice.format('eval_non_finite')}")

    def _note_once(self, kind: str, note: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            self.status.notes.append(note)
            self.status.warnings.append(note)

    def _validate(self) -> Tree:
        began = time.monotonic()
        evaluation = self.algorithm.evaluate()
        if evaluation is None:
            return {}
        best_before = self.status.best_rank
        metrics = record_validation(evaluation, self.status)
        if self.status.best_rank != best_before:
            policy = self.algorithm.policy()
            assert policy is not None
            self._keep_as_best(policy.to_bytes())
        warning = missing_info(self.settings, self.status)
        if warning:
            self._note_once("info", warning)
        seconds = time.monotonic() - began
        self.status.seconds += seconds
        return {**metrics, "seconds_eval": seconds}

    def _validate_at_the_end(self) -> None:
        """The last row is already out, so this validation reaches only the status and the choice of `best`."""
        with one_thread():
            self._heed(self._validate())

    def _keep_as_best(self, policy: bytes) -> None:
        self._best_policy = policy
        stored.write_atomic(self.folder.policy_path("best"), policy)

    def adopt(self, state: Tree, files: Store, origin: Tree) -> None:
        """Take over another trial's learned state, for PBT. The counters stay this trial's own."""
        for name in files.names():
            self.store.link(files.folder / name, name)
        self.algorithm.load(state)
        self.adopted = origin["token"]
        self.status.notes.append(f"Took the state of {origin['group']}, and goes on with {self.status.values}.")
        self.save()

    def save(self) -> None:
        self._log.sync()
        state = {
            "algorithm": self.algorithm.state(),
            "status": {name: getattr(self.status, name) for name in _SAVED},
            "best": self._best_policy and np.frombuffer(self._best_policy, np.uint8),
            "adopted": self.adopted,
        }
        self._checkpoints.write(self.status.iteration, state)
        policy = self.algorithm.policy()
        if policy:
            policy.save(self.folder.policy_path("last"))
        self._saved_at = time.monotonic()
        self._publish()

    def _publish(self) -> None:
        status = self.status
        status.progress = min(1.0, max(self.settings.stop.shares(status).values(), default=0.0))
        status.seconds_left = self._pace.seconds_left() if self.running else None
        self.folder.write_status(status)

    def close(self, state: State = "stopped", reason: str | None = None) -> None:
        if not self.running:
            return
        self.save()
        self.status.state = state
        self.status.reason = reason
        self._publish()
        self._resources.close()

    def release(self) -> None:
        """Let go of the trial's lock and files, without saving."""
        self._resources.close()
