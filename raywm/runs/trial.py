"""The trial loop: iterate, validate, log and save. Tune and `workers: 0` both drive this."""

import contextlib
import math
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from raywm import stored, upgrade
from raywm.algorithms.base import Algorithm, Iteration
from raywm.algorithms.experiment import Experiment
from raywm.data.store import Store
from raywm.errors import InputError, RunError, TimeUp
from raywm.rollouts.pool import one_thread
from raywm.runs import locks
from raywm.runs.checkpoints import Checkpoints
from raywm.runs.metrics import MetricsLog, read_rows
from raywm.runs.pace import Pace
from raywm.runs.records import State, TrialStatus
from raywm.runs.rows import record_iteration, record_validation
from raywm.runs.run import TrialFolder
from raywm.runs.time_limit import TimeLimit
from raywm.schedules import Clock
from raywm.stored import Tree
from raywm.user_code import variables

Build = Callable[[Experiment, Store], Algorithm]

LONG_SECONDS = 2  # An iteration that has waited this long for its jobs shows how far they are.
_SAVED = (
    *("iteration", "env_steps", "imagined_steps", "eval_steps", "unused_steps", "seconds", "stage", "chosen"),
    *("train_return", "eval_return", "eval_info", "best_return", "best_metric", "lineage"),
)


def _explain(error: BaseException) -> str:
    if isinstance(error, OSError):
        return f"{error}. The last whole checkpoint is kept: mend the cause, then resume."
    if isinstance(error, InputError | RunError):
        return str(error)
    return "".join(traceback.format_exception(error))


def record_failure(folder: TrialFolder, error: BaseException) -> TrialStatus:
    reason = "input" if isinstance(error, InputError) else "error"
    status = replace(folder.status(), state="failed", error=variables.hide(_explain(error)), reason=reason, rows_held=0)
    # The failure must still be reported if its cause is a full disk.
    with contextlib.suppress(OSError):
        folder.write_status(status)
    return status


class Trial:
    """A validation plays beside the next iterations unless its result could end the trial, so it changes no result."""

    def __init__(
        self,
        folder: TrialFolder,
        settings: Experiment,
        build: Build,
        supervised: bool = False,
        report: Callable[[TrialStatus], None] = lambda status: None,
    ) -> None:
        """`supervised` if a watcher or a scheduler decides on each row. `report` hears from long iterations."""
        self.folder = folder
        self.settings = settings
        self.store = Store(folder.path / "data")
        self.adopted: str | None = None  # Names the state that PBT last gave this trial.
        self._report = report
        self._awaits_validations = supervised or settings.stop.reads_validations
        self._time = TimeLimit(60 * (settings.stop.minutes or math.inf))
        self._out_of_time = False
        self._pace = Pace()
        self._best_policy: bytes | None = None
        self._validating: bytes | None = None  # The policy whose validation is playing.
        self._validated_at: int | None = None  # The iteration of the latest validation that was begun.
        self._rows: list[Tree] = []  # The row of that iteration and those after it, until the validation is in.
        self._resources = contextlib.ExitStack()
        with self._resources:
            self._resources.enter_context(locks.acquire(folder.lock, patience=30))
            stored.remove_partial_files(folder.path, recursive=True)
            self.status = replace(folder.fresh_status(), state="running")
            self._checkpoints = Checkpoints(folder.path / "checkpoints", settings.checkpoint.keep)
            with one_thread():
                self.algorithm = build(settings, self.store)
                self.algorithm.limit_waits(math.inf)  # The pool may hold the limit of a trial before this one.
                if self._checkpoints.paths() or folder.status().iteration or len(folder.metrics):
                    self._restore()
                else:
                    self.algorithm.start()
                    self._note_values(donor=None)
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
        last_rows = read_rows(self.folder.path, self.status.iteration - 1, self.status.iteration)
        if any(row.get(self.status.column("eval_return")) is not None for row in last_rows):
            self._validated_at = self.status.iteration
        for fault in faults:
            self.status.warn(fault)
        self.status.notes.append(f"Resumed from the checkpoint of iteration {self.status.iteration}.")

    @property
    def running(self) -> bool:
        return self.status.state == "running"

    def advance(self, seconds: float, stop_request: Path, until_validated: bool = False) -> bool:
        """Iterate for about this long, or less if the trial ends. True if the last iteration was validated."""
        # The first iteration is shown at once.
        pause_at = time.monotonic() + (seconds if self.status.iteration > self.status.resumed_at else 0)
        try:
            with one_thread():
                if self.settings.starts_from_policy and not (self.status.iteration or self.status.eval_steps):
                    self._validate_start()
                while not self._reason_to_end() and not stop_request.exists():
                    self._iterate()
                    pause = time.monotonic() >= pause_at or (until_validated and self._is_validated)
                    if pause and not self._reason_to_end():
                        self._publish()
                        return self._is_validated
                self._end(self._reason_to_end())
        except Exception as error:
            self._fail(error)
        except KeyboardInterrupt:
            # This came in mid-iteration, so there is nothing whole to save.
            self.release()
            raise
        return self._is_validated

    @property
    def _clock(self) -> Clock:
        return Clock(self.status.iteration, self.status.env_steps)

    @property
    def _is_validated(self) -> bool:
        return self._validated_at == self.status.iteration

    def _limit_reached(self) -> str | None:
        # It stays so, even if the last validation then proves shorter than the time that was kept for it.
        self._out_of_time |= self.status.seconds >= self._time.training_ends
        return self.settings.stop.reached(self.status) or ("minutes" if self._out_of_time else None)

    def _reason_to_end(self) -> str | None:
        return self._limit_reached() or ("callback" if self.folder.ends_by(self.status.iteration) else None)

    def _validate_start(self) -> None:
        """A policy that the trial was given is a candidate for `best`."""
        self._start_validation()
        self._finish_validation()
        if self.status.eval_return is not None:
            kind = "imagined" if self.status.imagined else "validation"
            self.status.notes.append(f"The starting policy's {kind} return is {self.status.eval_return:.6g}.")
        self.save()

    def _iterate(self) -> None:
        """One iteration, with its row and any validation and checkpoint that are due."""
        status = self.status
        began = status.seconds
        before = self._clock
        done = self._step()
        if done is None:
            return
        seconds = status.seconds - began
        self._note_times(done, seconds)
        row = record_iteration(done, self.algorithm.pool.health(), seconds, status)
        is_last = self._limit_reached()
        if is_last:
            self._stop_playing_ahead()
        if is_last or self.settings.validation_is_due(before, self._clock):
            self._finish_validation()
            self._rows.append(row | {"eval_steps": status.eval_steps})
            self._start_validation()
        else:
            self._rows.append(row)
        if self._validating is None or self._awaits_validations or self.algorithm.validation_is_done():
            self._finish_validation()
        # A checkpoint would have to wait for a validation, so it is put off for a while.
        patience = self.settings.checkpoint.every * (1 if self._validating is None else 2)
        if time.monotonic() - self._saved_at >= patience or status.stage_progress == 1:
            self.save()

    def _note_times(self, done: Iteration, seconds: float) -> None:
        status = self.status
        status.steps_per_second = self._pace.steps_per_second(done.env_steps, seconds)
        self._time.slowest_iteration = max(self._time.slowest_iteration, seconds)
        if self._validated_at is None and done.returns is not None:
            self._time.validation = seconds * min(1, self.settings.eval.episodes / max(1, len(done.returns)))

    def _step(self) -> Iteration | None:
        """None if the time ran out in the middle of it. The algorithm is then as it was before."""
        algorithm = self.algorithm
        if self._time.may_cut_short(self.status.seconds) and not algorithm.atomic_step and not self._is_saved:
            self.save()
            if self._limit_reached():  # The save had to wait for a validation.
                return None
        can_go_back = algorithm.atomic_step or self._is_saved
        try:
            with self._timed(self._time.iteration_given_up if can_go_back else math.inf):
                return algorithm.iterate(self._clock)
        except TimeUp:
            if not algorithm.atomic_step:
                algorithm.load(self._checkpoints.read_newest()[0]["algorithm"])
            self.status.notes.append(f"The time ran out in iteration {self.status.iteration + 1}, which was given up.")
            return None
        except Exception:
            if algorithm.atomic_step:
                with contextlib.suppress(Exception):
                    self.save()
            raise

    @contextlib.contextmanager
    def _timed(self, give_up_at: float) -> Iterator[None]:
        """Add the block to the trial's time. A wait for jobs in it is shown, and raises TimeUp at `give_up_at`."""
        status = self.status
        began = time.monotonic()

        def show(share: float) -> None:
            waited = time.monotonic() - began
            if waited > LONG_SECONDS and share < 1:
                self._publish(seconds=status.seconds + waited, iteration_progress=share)
                self._report(replace(status, seconds=status.seconds + waited, iteration_progress=share))

        self.algorithm.limit_waits(give_up_at - status.seconds, show)
        try:
            yield
        finally:
            status.seconds += time.monotonic() - began

    def _start_validation(self) -> None:
        policy = self.algorithm.policy()
        if policy is None or self.status.seconds >= self._time.validation_given_up:
            return
        self._validated_at = self.status.iteration
        self._validation_began = self.status.seconds
        with self._validation_time():
            self.algorithm.start_validation()
            self._validating = policy.to_bytes()

    def _finish_validation(self) -> None:
        """Wait for the one that is playing, if any, and write the rows that were held for it."""
        policy, self._validating = self._validating, None
        if policy:
            self._take_validation(policy)
        while self._rows:
            self._log.add({self.status.column(name): value for name, value in self._rows.pop(0).items()})

    def _take_validation(self, policy: bytes) -> None:
        ended_unseen = not self._is_validated and self.algorithm.validation_is_done()
        evaluation = None
        with self._validation_time():
            evaluation = self.algorithm.finish_validation()
        if not evaluation:
            return
        seconds = self.status.seconds - self._validation_began
        self._time.validation = min(self._time.validation, seconds) if ended_unseen else seconds
        best_before = self.status.best_rank
        record_validation(evaluation, seconds, self._rows, self.status, self.settings)
        if self.status.best_rank != best_before:
            self._keep_as_best(policy)

    @contextlib.contextmanager
    def _validation_time(self) -> Iterator[None]:
        try:
            with self._timed(self._time.validation_given_up):
                yield
        except TimeUp:
            self.status.warn(f"The time ran out in the validation of iteration {self._validated_at}. Use raywm eval.")

    def _keep_as_best(self, policy: bytes) -> None:
        self._best_policy = policy
        stored.write_atomic(self.folder.policy_path("best"), policy)

    def _stop_playing_ahead(self) -> None:
        """This frees the workers for the last validation."""
        self.status.unused_steps += self.algorithm.finish()

    def _end(self, reason: str | None) -> None:
        self._stop_playing_ahead()
        self._finish_validation()
        if reason and not self._is_validated and self.status.iteration:
            # The last row is already out, so this validation reaches only the status and the choice of `best`.
            self._start_validation()
        self.close("done" if reason else "stopped", reason)

    def _fail(self, error: Exception) -> None:
        with contextlib.suppress(OSError):
            self._resources.close()
        failure = record_failure(self.folder, error)
        self.status = replace(self.status, state="failed", error=failure.error, reason=failure.reason)

    def adopt(self, state: Tree, files: Store, origin: Tree) -> None:
        """Take over another trial's learned state, for PBT. The counters stay this trial's own."""
        for name in files.names():
            self.store.link(files.folder / name, name)
        self.algorithm.load(state)
        self.adopted = origin["token"]
        self._note_values(donor=origin["group"])
        self.status.notes.append(f"Took the state of {origin['group']}, and goes on with {self.status.values}.")
        self.save()

    def _note_values(self, donor: str | None) -> None:
        status = self.status
        if status.values:
            status.lineage.append({"env_steps": status.env_steps, "donor": donor, "values": status.values})

    @property
    def _is_saved(self) -> bool:
        return self._saved_iteration == self.status.iteration

    def save(self) -> None:
        self._finish_validation()
        self._log.sync()
        policy = self.algorithm.policy()
        last = policy.to_bytes() if policy else None
        state = {
            "algorithm": self.algorithm.state(),
            "status": {name: getattr(self.status, name) for name in _SAVED},
            "last": last and np.frombuffer(last, np.uint8),
            "best": self._best_policy and np.frombuffer(self._best_policy, np.uint8),
            "adopted": self.adopted,
        }
        self._checkpoints.write(self.status.iteration, state)
        if last:
            stored.write_atomic(self.folder.policy_path("last"), last)
        self._saved_at = time.monotonic()
        self._saved_iteration = self.status.iteration
        self._publish()

    def _publish(self, **meanwhile: float) -> None:
        status = self.status
        shares = self.settings.stop.shares(status)
        self._pace.note(status.seconds, shares)
        status.progress = min(1.0, max(shares.values(), default=0.0))
        status.seconds_left = self._pace.seconds_left() if self.running else None
        status.rows_held = len(self._rows)
        self.folder.write_status(replace(status, **meanwhile))  # type: ignore[arg-type]

    def close(self, state: State = "stopped", reason: str | None = None) -> None:
        if not self.running:
            return
        self._stop_playing_ahead()
        self.save()
        self.status.state = state
        self.status.reason = reason
        self._publish()
        self._resources.close()

    def release(self) -> None:
        """Let go of the trial's lock and files, without saving."""
        self._resources.close()
