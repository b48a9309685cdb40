import csv
import html
import shutil
import warnings

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium.utils.env_checker import check_env
from typer.testing import CliRunner

import raywm
from raywm.cli import app
from raywm.data.episode import Episode
from raywm.errors import InputError
from raywm.reports.open_loop import open_loop_errors
from raywm.reports.page import report
from raywm.runs.learned.vectors import VectorModel
from tests.helpers import TESTS
from tests.logged import from_frames, from_vectors, record_chase, record_ledge
from tests.toys_pixels import Chase


@pytest.fixture(scope="module")
def ledge(train, tmp_path_factory):
    return train("ledge", from_vectors(record_ledge(tmp_path_factory.mktemp("logs") / "steps.parquet"), batches=300))


@pytest.fixture(scope="module")
def frames(train, tmp_path_factory):
    return train("frames", from_frames(record_chase(tmp_path_factory.mktemp("logs") / "chase")))


@pytest.fixture
def stored(tmp_path):
    """MPPVE as the first release left it."""
    return raywm.open_run(shutil.copytree(TESTS / "samples" / "5f82aa2" / "mppve", tmp_path / "stored"))


def run_graph(path, **inputs):
    session = onnxruntime.InferenceSession(path)
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))


def test_predictions_are_in_the_environments_units(ledge):
    observations, actions = np.array([[0.5], [-0.2], [30]]), np.array([[0.0], [3], [2]])
    prediction = ledge.model().predict(observations, actions)
    assert prediction.observations[:2, 0] == pytest.approx([0.2, -0.04], abs=0.03)
    assert prediction.rewards[:2] == pytest.approx([0.8, 0.96], abs=0.12)
    assert prediction.spread[2, 0] > 10 * prediction.spread[:2].max()


def test_bad_batches_and_runs_with_no_model_are_refused(ledge, frames, chase, tmp_path):
    calls = {
        r"shape \[batch, 1\]": lambda: ledge.model().predict([0.5], [[1]]),
        "2 observations and 1 actions": lambda: ledge.model().predict([[0], [1]], [[1]]),
        "row 1 of actions is not finite": lambda: ledge.model().predict([[0], [1]], [[1], [np.nan]]),
        r"shape \[batch, 16, 16, 3\]": lambda: frames.model().encode(np.zeros((16, 16, 3))),
        r"shape \[batch, 4\]": lambda: frames.model().decode(np.zeros(4)),
        "es learns no model": chase.model,
        "has no pictures": lambda: raywm.make_env(ledge, dream=True, render_mode="rgb_array"),
        "has no environment to play in": ledge.evaluate,
        "must be policy or model": lambda: ledge.export(tmp_path / "a.onnx", what="critic"),
        "is not a raywm learned model": lambda: raywm.load_model(ledge.export(tmp_path / "a.safetensors")),
    }
    for message, call in calls.items():
        with pytest.raises(InputError, match=message):
            call()


def test_an_exported_ensemble_predicts_the_same(ledge, tmp_path):
    observations, actions = np.float32([[0.5], [-0.2], [3]]), np.float32([[0], [3], [2]])
    expected = ledge.model().predict(observations, actions)
    loaded = raywm.load_model(ledge.export(tmp_path / "a.safetensors", what="model"))
    assert all(map(np.array_equal, loaded.predict(observations, actions), expected))
    assert (
        CliRunner()
        .invoke(app, ["export", str(ledge.path), "--what", "model", "--out", str(tmp_path / "a.onnx")])
        .exit_code
        == 0
    )
    outputs = run_graph(tmp_path / "a.onnx", observation=observations, action=actions)
    for name, values in zip(("next_observation", "reward", "spread"), expected, strict=True):
        np.testing.assert_allclose(outputs[name], values, atol=1e-5)


@pytest.mark.parametrize("name", ["frames", "dreamer"])
def test_exported_v_and_m_give_the_same(name, request, tmp_path):
    run = request.getfixturevalue(name)
    model = run.model()
    images = np.array([Chase().reset(seed=seed)[0] for seed in range(3)])
    z = model.encode(images)
    assert np.array_equal(z, model.encode([model.frames.prepare(each) for each in images]))
    assert np.array_equal(raywm.load_model(run.export(tmp_path / "a.safetensors", what="model")).encode(images), z)
    h, c = np.random.default_rng(0).uniform(-1, 1, (2, 3, 16)).astype(np.float32)
    actions = np.float32([[-1], [0.3], [1]])
    outputs = run_graph(
        run.export(tmp_path / "a.onnx", what="model"), observation=images, z=z, action=actions, h=h, c=c
    )
    np.testing.assert_allclose(outputs["latent"], z, atol=0.02)
    np.testing.assert_allclose(outputs["frame"], model.decode(z).astype(int), atol=1)
    *_, reward, ending = model.call("dream", z, actions, h, c, np.ones((3, 1), np.float32), z, z)
    expected = (*model.call("expect", z, actions, h, c), reward, ending)
    for key, values in zip(("next_z", "next_h", "next_c", "reward", "ending"), expected, strict=True):
        np.testing.assert_allclose(outputs[key], values, atol=1e-5)


@pytest.mark.parametrize("name", ["ledge", "stored", "frames", "dreamer"])
def test_a_dream_passes_gymnasiums_checker_and_trains_under_stable_baselines(name, request):
    run = request.getfixturevalue(name)
    env = raywm.make_env(run, dream=True, render_mode="rgb_array" if run.policy().vision else None)
    with warnings.catch_warnings(action="ignore"):
        check_env(env)
    ppo = (
        pytest.importorskip("stable_baselines3").PPO("MlpPolicy", env, n_steps=32, batch_size=32, n_epochs=1).learn(32)
    )
    if env.render_mode:
        assert env.render().shape == run.model().frames.shape
        real = run.model().wrap(Chase())
        observation, _ = real.reset(seed=0)
        assert real.step(ppo.predict(observation)[0])[0] in env.observation_space


def test_the_dream_follows_the_plant(ledge):
    env = raywm.make_env(ledge, dream=True)
    assert env.action_space == gym.spaces.Box(np.float32([0]), np.float32([4]))
    (x,), _ = env.reset(seed=1)
    assert abs(x) <= 0.5
    for _ in range(8):
        expected = 1.2 * x + 0.4
        (x,), _, terminated, _, _ = env.step(np.float32([4]))
        assert x == pytest.approx(expected, abs=0.15)
        if terminated:
            break
    assert terminated
    assert x > 0.8


def test_open_loop_errors_against_worked_values():
    class Drifting(VectorModel):
        def expect(self, flat, inside):
            return (flat + inside + 0.5,)

    space = gym.spaces.Box(-9, 9, (1,))
    episode = Episode(np.arange(7.0)[:, None], np.ones((6, 1)), np.zeros(6), False)  # Its variance is 4.
    errors = open_loop_errors(Drifting(space, space, {}), [episode])
    assert errors.model.tolist() == pytest.approx([0.25 / 4, 1 / 4, 2.25 / 4])
    assert errors.unchanged.tolist() == pytest.approx([1 / 4, 4 / 4, 9 / 4])


def test_the_report_shows_each_model_and_calls_imagined_scores_so(ledge, frames, tmp_path):
    said = []
    report([ledge, frames], tmp_path / "a.html", csv=tmp_path / "a.csv", say=said.append)
    text = html.unescape((tmp_path / "a.html").read_text())
    assert [line for line in said if line.startswith("No ")] == []
    for words in (
        "<figcaption>Open-loop error",
        "<figcaption>A real episode",
        "Best imagined validation",
        "Best, imagined",
    ):
        assert text.count(words) == 2
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert [row["environment"] for row in rows] == ["imagined, from steps.parquet", "imagined, from chase"]


def test_no_imagined_score_goes_under_a_real_name(ledge, frames):
    for run in (ledge, frames):
        returns = [name for name in run.metrics.column_names if "return" in name]
        assert "imagined_eval_return" in returns
        assert all(name.startswith("imagined_") for name in returns)
        assert run.status()["trials"][0]["imagined"]
        assert run.ranking()[0]["imagined"]
    assert ledge.plot().axes[0].get_ylabel() == "imagined validation return"
    assert "imagined best" in CliRunner().invoke(app, ["status", str(ledge.path)]).output
