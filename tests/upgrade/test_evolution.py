import copy
import json

import pytest

from raywm import upgrade
from raywm.algorithms.registry import parse_experiment
from raywm.schedules import Clock, length_at
from raywm.upgrade import evolution
from tests.helpers import TESTS


def trial(release, case):
    return next((TESTS / "samples" / release / case / "trials").iterdir())


def recorded(release, case):
    return json.loads((trial(release, case) / "trial.json").read_text())["experiment"]


def upgraded(values):
    once = upgrade.experiment(values)
    assert upgrade.experiment(copy.deepcopy(once)) == once
    return parse_experiment(once)


def test_a_growing_cut_becomes_a_schedule():
    settings = upgraded(recorded("412c2d0", "es-growth") | {"train_steps": 250, "train_steps_growth": 3})
    assert [length_at(settings.train_steps, Clock(at)) for at in (0, 1, 54_321)] == [250, 253, 163_213]


def test_a_stored_auto_never_turns_costly():
    settings = upgraded(recorded("412c2d0", "es-auto")).fitted_to(1.0)
    assert (settings.search.costly, settings.lag) == (False, 0)


@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize(("world", "clip"), [("dream", (None, 0.7)), ("real", None)])
def test_a_dream_keeps_its_reward_limit_and_its_endings(world, clip, ends):
    values = recorded("412c2d0", "world-models") | {"world": world, "patience": 39}
    values["dream"]["max_reward"] = 0.7
    values["collect"]["patience_ends"] = ends
    settings = upgraded(values)
    assert (settings.reward_clip, settings.patience.steps, settings.patience.terminates) == (clip, 39, ends)


def test_frames_that_were_read_by_shape_and_type_say_so():
    values = recorded("5f82aa2", "world-models")
    evolution.settings(values, trial("5f82aa2", "world-models").parents[1] / "unbroken.safetensors")
    frames = upgraded(values).frames
    assert (frames.source, frames.range, frames.channels, frames.stack) == ("observation", "dtype", 3, 1)
    assert upgraded(recorded("412c2d0", "world-models")).frames.range == "auto"


def test_a_typed_experiment_gets_todays_keys_and_no_defaults():
    typed = {"algorithm": "world-models", "world": "dream", "dream": {"max_reward": 1}, "patience": 5}
    evolution.renamed_keys(typed)
    assert typed == {
        "algorithm": "world-models",
        "world": "dream",
        "dream": {},
        "patience": 5,
        "reward_clip": [None, 1],
    }
    uncut = {"algorithm": "es", "train_steps_growth": 3}
    evolution.renamed_keys(uncut)
    assert "train_steps_growth" in uncut
