"""What TensorBoard, Weights & Biases and MLflow have in common: each keeps a lasting copy of a trial's rows."""

import contextlib
import math
import tempfile
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from raywm import stored
from raywm.errors import InputError
from raywm.runs.metrics import read_rows
from raywm.runs.records import Record
from raywm.runs.watchers.base import Row, WatchedTrial

BOOKMARK_SECONDS = 10


@dataclass
class Bookmark(Record):
    """`trackers/NAME/bookmark.json`: which tracked run a trial feeds, and how far that has got."""

    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    location: str | None = None
    iteration: int = 0


class Sink(ABC):
    """One trial's open run in a tracker. Making it opens the run that the bookmark names, or a new one."""

    @abstractmethod
    def log(self, rows: list[Row]) -> None: ...

    @abstractmethod
    def close(self, trial: WatchedTrial) -> None: ...


class Feed:
    """Sends one trial's rows to a sink. Rows that it missed, as in an outage or a kill, are sent first."""

    def __init__(self, tracker: "Tracker", trial: WatchedTrial) -> None:
        self._tracker = tracker
        self._trial = trial
        self._path = trial.folder / "trackers" / tracker.name / "bookmark.json"
        self._bookmark = _read_bookmark(self._path)
        self._sink: Sink | None = None
        self._saved_at = -math.inf

    def send(self, rows: list[Row]) -> None:
        sink = self._opened()
        if rows[0]["iteration"] > self._bookmark.iteration + 1:
            rows = read_rows(self._trial.folder, self._bookmark.iteration, rows[-1]["iteration"])
        self._log(sink, rows)

    def finish(self) -> None:
        sink = self._opened()
        if self._bookmark.iteration < self._trial.status.iteration:
            self._log(sink, read_rows(self._trial.folder, self._bookmark.iteration, self._trial.status.iteration))
        sink.close(self._trial)
        self._save_bookmark()

    def _opened(self) -> Sink:
        if self._sink is None:
            self._sink = self._tracker.open(self._trial, self._bookmark)
            self._save_bookmark()
        return self._sink

    def _log(self, sink: Sink, rows: list[Row]) -> None:
        unsent = [row for row in rows if row["iteration"] > self._bookmark.iteration]
        if not unsent:
            return
        sink.log(unsent)
        self._bookmark.iteration = unsent[-1]["iteration"]
        if time.monotonic() - self._saved_at > BOOKMARK_SECONDS:
            self._save_bookmark()

    def _save_bookmark(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        stored.write_json(self._path, self._bookmark.to_json(), durable=False)
        self._saved_at = time.monotonic()


def _read_bookmark(path: Path) -> Bookmark:
    with contextlib.suppress(InputError):
        return Bookmark.from_json(stored.read_json(path))
    return Bookmark()


class Tracker(ABC):
    """A watcher with one feed for each trial."""

    name: ClassVar[str]
    may_stop = False

    def __init__(self) -> None:
        self._feeds: dict[Path, Feed] = {}

    def __repr__(self) -> str:
        return self.name

    @abstractmethod
    def open(self, trial: WatchedTrial, bookmark: Bookmark) -> Sink:
        """It may fill in the bookmark's `run_id` and `location`, which it is given again after a resume."""

    def on_row(self, trial: WatchedTrial, row: Row) -> None:
        self.feed(trial).send([row])

    def on_end(self, trial: WatchedTrial) -> None:
        self.feed(trial).finish()
        del self._feeds[trial.folder]

    def feed(self, trial: WatchedTrial) -> Feed:
        if trial.folder not in self._feeds:
            self._feeds[trial.folder] = Feed(self, trial)
        return self._feeds[trial.folder]


@contextlib.contextmanager
def policy_files(trial: WatchedTrial) -> Iterator[list[Path]]:
    """The trial's policies, exported as for `raywm export`, so that they hold no credential."""
    from raywm.policies.policy import read_policy

    with tempfile.TemporaryDirectory() as folder:
        names = [name for name in ("best.safetensors", "last.safetensors") if (trial.folder / name).exists()]
        for name in names:
            read_policy(trial.folder / name).save(Path(folder, name))
        yield [Path(folder, name) for name in names]


def step_metric(trial: WatchedTrial) -> str:
    """The x of a trial's charts. Real steps stand still while World Models fits or dreams, as they may in a user's."""
    algorithm = trial.settings["algorithm"]
    return "iteration" if algorithm == "world-models" or ":" in algorithm or trial.status.imagined else "env_steps"


def numbers_of(row: Row) -> dict[str, float]:
    """The metrics of a row, without its labels."""
    return {name: value for name, value in row.items() if isinstance(value, int | float) and name != "seed"}
