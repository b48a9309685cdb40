"""Trackers that talk to a service, which may be slow or down. Training never waits for one."""

import queue
import threading
import time
from importlib.util import find_spec
from itertools import groupby

from raywm.errors import missing_extra
from raywm.runs.watchers.base import Row, WatchedTrial
from raywm.runs.watchers.tracker import Tracker
from raywm.secrets import Secrets, masked
from raywm.stored import dotted
from raywm.user_code import variables

RETRY_SECONDS = 30
CLOSING_SECONDS = 45
BATCH_SECONDS = 1.0


class RemoteTracker(Tracker):
    """Feeds the service from a thread of its own. Rows that an outage drops are read back from the run afterwards."""

    def __init__(self) -> None:
        if find_spec(self.name) is None:
            raise missing_extra(f"the {self.name} watcher", self.name, "watchers")
        super().__init__()
        # A row of None stands for the end of its trial.
        self._waiting: queue.SimpleQueue[tuple[WatchedTrial, Row | None]] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, name=self.name, daemon=True)
        self._latest: WatchedTrial | None = None
        self._retry_at = 0.0
        self._has_warned = False

    def on_row(self, trial: WatchedTrial, row: Row) -> None:
        self._put(trial, row)

    def on_end(self, trial: WatchedTrial) -> None:
        self._put(trial, None)

    def close(self) -> None:
        if self._latest is None:
            return
        self._closing.set()
        self._thread.join(CLOSING_SECONDS)
        if self._thread.is_alive():
            self._warn(self._latest, f"no answer in {CLOSING_SECONDS} s")

    def _put(self, trial: WatchedTrial, row: Row | None) -> None:
        self._waiting.put((trial, row))
        if self._latest is None:
            self._thread.start()
        self._latest = trial

    def _serve(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(BATCH_SECONDS)
            batch = [self._waiting.get() for _ in range(self._waiting.qsize())]
            batch.sort(key=lambda item: item[0].folder)
            for _, group in groupby(batch, key=lambda item: item[0].folder):
                trials, rows = zip(*group, strict=True)
                self._send(trials[0], [row for row in rows if row], ended=rows[-1] is None)

    def _send(self, trial: WatchedTrial, rows: list[Row], ended: bool) -> None:
        try:
            if ended:
                super().on_end(trial)
            elif time.monotonic() >= self._retry_at:
                self.feed(trial).send(rows)
        except Exception as error:
            self._retry_at = time.monotonic() + RETRY_SECONDS
            cause = variables.hide(f"{type(error).__name__}: {error}")
            self._warn(trial, Secrets(trial.settings).scrub(cause))

    def _warn(self, trial: WatchedTrial, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            trial.warn(
                f"{self.name} did not take the metrics ({cause}). Training is not affected. What is missing is sent "
                "when it answers again, or by `raywm resume RUN`, also after the run has ended."
            )


def flat_settings(trial: WatchedTrial) -> dict[str, object]:
    """The settings by dotted key. Credentials are masked, and the watchers' own settings are left out."""
    return {key: value for key, value in dotted(masked(trial.settings)) if key != "watchers"}
