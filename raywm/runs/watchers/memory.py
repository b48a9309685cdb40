"""Keeping a user's watcher's own counts through a resume."""

import contextlib
import pickle
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from raywm import stored
from raywm.runs.watchers.base import Row, WatchedTrial, Watcher
from raywm.user_code import variables

SAVING_SHARE = 0.05  # The most of the time that goes into saving a watcher.


class Remembered:
    """A watcher, with the attributes that its rows have changed saved beside the last row that it took of each trial.

    The two are one file, so after any kill the watcher goes on as if it had been given each row once.
    """

    def __init__(self, watcher: Watcher) -> None:
        self.watcher = watcher
        self.may_stop = getattr(watcher, "may_stop", True)
        self.seen: dict[str, int] = {}
        # What the constructor set is never stored: it is set again on a resume, and may be a secret.
        self._as_built = dict(self._pickled())
        self._save_at = 0.0

    def __repr__(self) -> str:
        return repr(self.watcher)

    def keep_in(self, path: Path) -> bool:
        """Save to this file from now on. True if an earlier session had, and its state is back."""
        self._path = path
        known = path.exists()
        if known:
            self.seen, attributes = pickle.loads(path.read_bytes())
            for name, data in attributes.items():
                self._put_back(name, pickle.loads(data))
        self._save()
        return known

    def on_row(self, trial: WatchedTrial, row: Row) -> bool | None:
        if row["iteration"] <= self.seen.get(trial.status.id, 0):
            return None
        if time.monotonic() >= self._save_at:
            self._save()  # Only now has the answer to the last row been acted on.
        self.seen[trial.status.id] = row["iteration"]
        return self.watcher.on_row(trial, row)

    def on_end(self, trial: WatchedTrial) -> None:
        self.watcher.on_end(trial)
        self._save()

    def close(self) -> None:
        if hasattr(self.watcher, "close"):
            self.watcher.close()

    def _save(self) -> None:
        began = time.monotonic()
        changed = {name: data for name, data in self._pickled() if data != self._as_built.get(name)}
        changed = {name: data for name, data in changed.items() if not _holds_secret(data)}
        self._path.parent.mkdir(exist_ok=True)
        stored.write_atomic(self._path, pickle.dumps((self.seen, changed)))
        self._save_at = began + (time.monotonic() - began) / SAVING_SHARE

    def _pickled(self) -> Iterator[tuple[str, bytes]]:
        attributes = {**vars(type(self.watcher)), **getattr(self.watcher, "__dict__", {})}
        for name, value in attributes.items():
            if not name.startswith("__") and not hasattr(value, "__get__"):
                # An open file or a connection cannot be kept, and is left as the constructor makes it.
                with contextlib.suppress(Exception):
                    yield name, cloudpickle.dumps(value)

    def _put_back(self, name: str, value: Any) -> None:
        self._as_built.pop(name, None)
        present = getattr(self.watcher, name, None)
        # A list or a dict is filled in place, as the caller may hold it too.
        if type(present) is type(value) is list:
            present[:] = value
        elif type(present) is type(value) is dict:
            present.update(value)
        else:
            setattr(self.watcher, name, value)


def _holds_secret(data: bytes) -> bool:
    text = data.decode(errors="replace")
    return variables.hide(text) != text
