"""Bringing what earlier releases stored to today's form. No other module knows an older format.

Each function changes a stored tree in place, and leaves one that is already in today's form as it is.
"""

import copy
import json
from pathlib import Path

from raywm.stored import Tree
from raywm.upgrade import evolution, learners

_SEARCH_SPACES = {"grid", "choice"}  # Those that can stand for a whole group.


def experiment(values: Tree, policy: Path | None = None) -> Tree:
    """The settings that a trial recorded. One that is newer than the trial gets the value that the trial ran with.

    `policy` is the trial's last one, which alone records how an early World Models trial read its frames.
    """
    evolution.settings(values, policy)
    learners.settings(values)
    learners.old_values(values)
    learners.usable_gpus(values)
    return values


def renamed_keys(values: Tree) -> None:
    """Any experiment. A run's `experiment.yaml` and `winner.yaml` can be launched, and may hold keys that are gone."""
    evolution.renamed_keys(values)
    learners.settings(values)


def experiment_file(values: Tree, record: Path) -> None:
    """A run's `experiment.yaml`. A search's has no defaults, so it takes the changes that a trial's `record` needs."""
    written = json.loads(record.read_bytes())
    recorded = written["experiment"]
    renamed_keys(values)
    _change_alike(values, recorded, experiment(copy.deepcopy(recorded), record.with_name("last.safetensors")))
    # In format 1, a search with no method was the algorithm's usual one, whatever its other keys.
    if written["format"] == 1 and isinstance(values.get("search"), dict) and "method" in recorded.get("search", {}):
        values["search"].setdefault("method", recorded["search"]["method"])


def _change_alike(values: Tree, before: Tree, after: Tree) -> None:
    for key in before.keys() - after.keys():
        values.pop(key, None)
    for key, new in after.items():
        old = before.get(key)
        if key in before and old == new:
            continue
        if isinstance(old, dict) and isinstance(new, dict):
            if isinstance(values.setdefault(key, {}), dict) and not values[key].keys() & _SEARCH_SPACES:
                _change_alike(values[key], old, new)
        elif key not in values or values[key] == old:
            values[key] = new


def algorithm_state(state: Tree, settings: Tree) -> Tree:
    """What `Algorithm.state` gave, under these settings in today's form."""
    evolution.state(state, settings)
    learners.state(state, settings)
    return state
