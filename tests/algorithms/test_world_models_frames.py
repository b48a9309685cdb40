"""What reaches V from environments of several kinds, and what the user is told of it."""

import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import raywm
from raywm import stored
from raywm.cli import app
from raywm.data.shards import Shard
from raywm.experiments.document import read_document
from raywm.experiments.yaml_text import write_yaml
from raywm.runs.loading import load_plan
from tests.algorithms.test_world_models import CHASE, TINY, last, notes
from tests.helpers import TESTS

FLOATS = {"low": 0, "high": 255, "shape": [3, 16, 16], "dtype": "float32"}
GRID = {"low": 0, "high": 1, "shape": [16, 16, 1], "dtype": "uint8"}
PRICES = {"low": 50, "high": 150, "shape": [30, 8], "dtype": "float32"}
GREY = {"low": 0, "high": 255, "shape": [16, 16], "dtype": "uint8"}


def noise(kwargs, **changes):
    return TINY | {"env.id": "toys_pixels.py:Noise", "env.kwargs": kwargs, "stop.iterations": 1} | changes


def pixels(run):
    shard = sorted(run.trial().path.glob("data/episodes-*"))[-1]
    return Shard(shard, shard).episode(0).observations


def said_before(write, settings):
    return " ".join(load_plan(write(CHASE), settings).check()[1].notes)


@pytest.mark.parametrize(("kwargs", "levels"), [(FLOATS, 256), (GRID, 2)])
def test_frames_are_scaled_by_the_bounds_of_the_space(launch, kwargs, levels):
    run = launch(CHASE, noise(kwargs))
    assert np.array_equal(np.unique(pixels(run)), np.linspace(0, 255, levels))
    assert not [note for note in notes(run) if "constant" in note]


def test_a_table_is_passed_over_for_what_is_rendered_unless_the_user_insists(launch, write):
    assert "Frames come from render(). To take the observation (30, 8)" in said_before(write, noise(PRICES))
    insisting = noise(PRICES, **{"frames.source": "observation"})
    assert "grey image of 30×8, with values from 50 to 150" in said_before(write, insisting)
    assert 110 < pixels(launch(CHASE, insisting)).mean() < 145


def test_check_and_launch_say_where_frames_come_from(write, tmp_path):
    experiment = str(write(CHASE | {"stop": {"iterations": 1}}))
    for arguments in (["check", experiment], ["launch", experiment, "--out", str(tmp_path / "run")]):
        printed = " ".join(CliRunner().invoke(app, arguments, catch_exceptions=False).output.split())
        assert "Frames come from the observation, read as a colour image of 16×16" in printed


@pytest.mark.parametrize(
    ("kwargs", "warning"),
    [(PRICES, "are constant"), (GREY | {"top": 9}, "only from 0 to 9 of 255. Set frames.range")],
)
def test_frames_that_show_nothing_draw_a_warning_before_and_in_training(launch, write, kwargs, warning):
    assert warning in said_before(write, noise(kwargs))
    assert any(warning in note for note in notes(launch(CHASE, noise(kwargs))))


def test_the_newest_frame_of_a_stack_changes_the_action(launch):
    stack = [{"id": "FrameStackObservation", "kwargs": {"stack_size": 4}}]
    policy = launch(CHASE, noise(GREY, **{"env.wrappers": stack, "stop.iterations": 6})).policy()
    actions = []
    for newest in (0, 255):
        observation = np.zeros((4, 16, 16), np.uint8)
        observation[-1] = newest
        policy.reset()
        actions.append(policy.act(observation))
    assert not np.array_equal(*actions)


def test_a_run_stored_before_frames_were_inspected_keeps_its_conversion(launch):
    old_way = noise(FLOATS, **{"frames.range": "dtype", "world_model.vae.start_from_mean": False})
    run = launch(CHASE, old_way)
    record = stored.read_json(run.trial().path / "trial.json")
    recorded = read_document(run.path / "experiment.yaml").values
    for values in (record["experiment"], recorded):
        for newer in ("layout", "range", "channels", "stack"):
            del values["frames"][newer]
    stored.write_json(run.trial().path / "trial.json", record)
    write_yaml(run.path / "experiment.yaml", recorded, "")
    raywm.resume(run.path, {"stop.iterations": 6})
    assert last(run) == last(launch(CHASE, old_way | {"stop.iterations": 6}))
    assert (run.policy().frames.prepare(np.ones((3, 16, 16), np.float32)) == 255).all()


@pytest.mark.parametrize("key", ["data", "world_model.from"])
def test_the_episodes_and_model_of_an_earlier_release_are_reused(launch, tmp_path, key):
    old = shutil.copytree(TESTS / "samples" / "format-1" / "world-models", tmp_path / "old")
    unsaid = {name: value for name, value in CHASE.items() if name not in ("frames", "world_model")}
    settings = TINY | {key: str(old)}
    if key == "data":
        settings |= {"world_model.hidden": 8, "world_model.latent": 4}
    frames = launch(unsaid, settings).policy().frames
    assert (frames.size, frames.range) == (raywm.open_run(old).policy().frames.size, (0, 255))
