"""A trial's settings as a figure or a page shows them: those that it used, and no credential."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from raywm import secrets
from raywm.reports.differences import is_schedule
from raywm.runs.run import Run, TrialFolder
from raywm.stored import Tree, dotted

# What a name in `search.chooses` leaves to the search.
_CHOSEN_KEYS = {
    "policy": ("policy.kind", "policy.hidden", "policy.activation"),
    "population": ("search.population",),
    "sigma": ("search.sigma",),
    "episodes": ("episodes",),
}
# The kinds of network that read a key.
_READERS = {
    "policy.hidden": ("auto", "mlp", "rnn", "lstm", "cnn"),
    "policy.activation": ("auto", "mlp", "cnn"),
    "policy.filters": ("cnn",),
}
_INPUTS = ("init.*", "*given*")  # A trial's copies of the policy, the model and the episodes that it started from.


class Masker:
    """Numbers the values that it hides under one key, so that trials which differ only there can be told apart."""

    def __init__(self) -> None:
        self._numbers: dict[str, dict[str, int]] = {}

    def __call__(self, settings: Tree) -> Tree:
        """By dotted key."""
        pairs = zip(dotted(secrets.masked(settings), is_schedule), dotted(settings, is_schedule), strict=True)
        return {key: self._numbered(key, shown, value) for (key, shown), (_, value) in pairs}

    def _numbered(self, key: str, shown: Any, value: Any) -> Any:
        if not secrets.is_masked(shown):
            return shown
        numbers = self._numbers.setdefault(key, {})
        number = numbers.setdefault(json.dumps(value, sort_keys=True), len(numbers) + 1)
        return f"{shown if isinstance(shown, str) else json.dumps(shown)} #{number}"


def as_asked(settings: Tree) -> Tree:
    """A record holds a default for what the search chooses by itself. This has `auto` there."""
    left_open = [key for name in settings.get("search.chooses", ()) for key in _CHOSEN_KEYS[name]]
    return without_unread(settings | dict.fromkeys(left_open, "auto"))


def without_unread(settings: Tree) -> Tree:
    """Leaves out, for one, the hidden layers of a linear policy."""
    kind = settings.get("policy.kind")
    return {key: value for key, value in settings.items() if not kind or kind in _READERS.get(key, (kind,))}


def code_digest(run: Run) -> Tree:
    """Runs that name the same files are not the same experiment if any of them was edited in between."""
    return _digest("files", run.path / "code", run.info.files)


def inputs_digest(trial: TrialFolder) -> Tree:
    folder = trial.path / "data"
    return _digest("inputs", folder, {path.name for pattern in _INPUTS for path in folder.glob(pattern)})


def _digest(key: str, folder: Path, names: Iterable[str]) -> Tree:
    digests = {}
    for name in sorted(names):
        if (folder / name).is_file():
            with (folder / name).open("rb") as file:
                digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return {key: hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:10]} if digests else {}
