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

Place = tuple[Any, ...]  # An attribute's name, then the keys that lead into its dicts.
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
            self.seen, changed = pickle.loads(path.read_bytes())
            for place, data in changed.items():
                self._put_back(place, data)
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
        now = dict(self._pickled())
        changed = {place: data for place, data in now.items() if data != self._as_built.get(place)}
        kept = {place: data for place, data in changed.items() if not _holds_secret(data)}
        removed = dict.fromkeys(place for place in self._as_built.keys() - now.keys() if len(place) > 1)
        self._path.parent.mkdir(exist_ok=True)
        stored.write_atomic(self._path, pickle.dumps((self.seen, kept | removed)))
        self._save_at = began + (time.monotonic() - began) / SAVING_SHARE

    def _pickled(self) -> Iterator[tuple[Place, bytes]]:
        attributes = {**vars(type(self.watcher)), **getattr(self.watcher, "__dict__", {})}
        for name, value in attributes.items():
            if not name.startswith("__") and not hasattr(value, "__get__"):
                yield from _entries((name,), value)

    def _put_back(self, place: Place, data: bytes | None) -> None:
        """A list or a dict is filled in place, as the caller may hold it too. None is a key that was removed."""
        holder = vars(self.watcher)
        if hasattr(self.watcher, place[0]):
            holder[place[0]] = getattr(self.watcher, place[0])  # It may be the class's.
        for key in place[:-1]:
            holder = holder.get(key, {})
        if data is None:
            holder.pop(place[-1], None)
            return
        value, present = pickle.loads(data), holder.get(place[-1])
        if type(present) is type(value) is list:
            present[:] = value
        elif not (type(present) is type(value) is dict):
            holder[place[-1]] = value


def _entries(place: Place, value: Any) -> Iterator[tuple[Place, bytes]]:
    """A dict counts key by key, so that one changed key does not store the others."""
    # An open file or a connection cannot be kept, and is left as the constructor makes it.
    with contextlib.suppress(Exception):
        yield place, cloudpickle.dumps({} if type(value) is dict else value)
        if type(value) is dict:
            for key, inner in value.items():
                yield from _entries((*place, key), inner)


def _holds_secret(data: bytes) -> bool:
    text = data.decode(errors="replace")
    return variables.hide(text) != text
