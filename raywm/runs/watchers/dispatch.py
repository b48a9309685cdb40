"""Handing each trial's rows to the watchers, as the trial reports its progress."""

import contextlib
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from raywm.runs.metrics import MetricsTail
from raywm.runs.progress import Progress
from raywm.runs.records import TrialStatus
from raywm.runs.run import Run, TrialFolder
from raywm.runs.watchers.base import Row, WatchedTrial, Watcher
from raywm.runs.watchers.memory import Remembered
from raywm.runs.watchers.tensorboard import TensorBoard


@dataclass
class _Followed:
    folder: TrialFolder
    trial: WatchedTrial
    tail: MetricsTail
    ended: bool = False


class Dispatcher(Progress):
    """Stands between the trials and the caller's `Progress`.

    Rows are read from the trial's own files, so none is lost or repeated when its driver dies and starts again.
    """

    def __init__(self, run: Run, progress: Progress, watchers: list[Watcher]) -> None:
        super().__init__()
        self.run: Run = run
        self.latest = progress.latest
        self.watchers: list[Watcher] = [TensorBoard(), *watchers]
        self.every_iteration = any(getattr(watcher, "may_stop", True) for watcher in watchers)
        self._stdout = sys.stdout
        self._progress = progress
        self._followed: dict[str, _Followed] = {}
        self._reported: set[int] = set()  # The watchers whose failure the user has been told of.

    def restore_watchers(self) -> None:
        """Give the user's watchers their saved state, and then the rows that came between that and a kill."""
        namesakes: Counter[str] = Counter()
        for watcher in self.watchers:
            if isinstance(watcher, Remembered):
                name = type(watcher.watcher).__name__
                namesakes[name] += 1
                if self._call(watcher, watcher.keep_in, self.run.path / "watchers" / f"{name}-{namesakes[name]}.pkl"):
                    self._catch_up(watcher)

    def _catch_up(self, watcher: Remembered) -> None:
        for folder, status in zip(self.run.trials, self.run.statuses(), strict=True):
            trial = self._watched(folder, status)
            for row in MetricsTail(folder.path, after=watcher.seen.get(folder.id, 0)).read(folder.rows_written()):
                self._give(watcher, folder, trial, row)

    def started(self) -> None:
        self._progress.started()

    def say(self, message: str) -> None:
        self._progress.say(message)

    def warn(self, message: str) -> None:
        self._progress.warn(message)

    def update(self, status: TrialStatus) -> None:
        self._progress.update(status)
        if status.iteration_progress is not None:
            return  # This may come from the middle of an episode, where no watcher should run.
        followed = self._followed.get(status.id) or self._follow(status)
        followed.trial.status = self.latest.get(status.id, status)
        self._deliver(followed)

    def repeat_endings(self) -> None:
        """Tell of trials that ended in an earlier session, so that a tracker can fetch what it has missed."""
        for status in self.run.statuses():
            self.update(replace(status, resumed_at=status.iteration, notes=[], warnings=[]))

    def close(self) -> None:
        """Deliver what is left of the trials that never reported their end, and close the watchers."""
        for followed in self._followed.values():
            if not followed.ended:
                followed.trial.status = followed.folder.status()
                if followed.trial.status.state == "running":
                    followed.trial.status.state = "stopped"
                self._deliver(followed)
        for watcher in self.watchers:
            if hasattr(watcher, "close"):
                self._call(watcher, watcher.close)

    def _follow(self, status: TrialStatus) -> _Followed:
        folder = TrialFolder(self.run.path / "trials" / status.id)
        tail = MetricsTail(folder.path, after=status.resumed_at)
        self._followed[status.id] = _Followed(folder, self._watched(folder, status), tail)
        return self._followed[status.id]

    def _watched(self, folder: TrialFolder, status: TrialStatus) -> WatchedTrial:
        return WatchedTrial(self.run.info.name, folder.path, folder.record().experiment, status, self.warn)

    def _give(self, watcher: Watcher, folder: TrialFolder, trial: WatchedTrial, row: Row) -> None:
        answer = self._call(watcher, watcher.on_row, trial, {**row, "trial": folder.id, "seed": trial.status.seed})
        # Only a real True counts, since a callback such as `file.write` returns a number.
        if isinstance(answer, bool | np.bool_) and answer and trial.status.state != "done":
            folder.end_at(row["iteration"])

    def _deliver(self, followed: _Followed) -> None:
        trial = followed.trial
        running = trial.status.state == "running"
        for row in followed.tail.read(trial.status.iteration - trial.status.rows_held):
            for watcher in self.watchers:
                self._give(watcher, followed.folder, trial, row)
        if not running and not followed.ended:
            for watcher in self.watchers:
                self._call(watcher, watcher.on_end, trial)
        followed.ended = not running

    def _call(self, watcher: Watcher, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            # Under Tune, the standard output is sent to Ray's log.
            with contextlib.redirect_stdout(self._stdout):
                return method(*arguments)
        except KeyboardInterrupt:
            # One that the watcher raises itself is taken as a first Ctrl-C, which saves.
            if self.run.stop_request.exists():
                raise
            self.run.stop_request.touch()
            return None
        except (Exception, SystemExit) as error:
            if id(watcher) not in self._reported:
                self._reported.add(id(watcher))
                trace = "".join(traceback.format_exception(error, limit=-3)).rstrip()
                self.warn(f"{watcher!r} raised an error. Training goes on, and only this first one is shown.\n{trace}")
            return None
