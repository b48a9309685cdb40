"""What is made from a run holds no credential, runs none of its code, and says what was used."""

import csv
import json
import shutil

import pytest

import raywm
from raywm import stored
from raywm.reports.exporting import export_policy
from raywm.reports.page import report
from raywm.reports.plot import plot
from raywm.runs.evaluation import evaluate
from tests.helpers import TESTS, cli, toy
from tests.reports.conftest import edit
from tests.reports.test_page import cells

POINTS = [(100, 1.0), (200, 5.0)]
POLE = {"id": "CartPole-v1", "max_steps": 10}
MINE = """
import os
import gymnasium as gym
import numpy as np

if "MARK" in os.environ:
    open(os.environ["MARK"], "w").close()

def make(render_mode=None, **kwargs):
    return gym.make("CartPole-v1", render_mode=render_mode)

class Pass(gym.Wrapper):
    def __init__(self, env, **kwargs):
        super().__init__(env)

class Linear:
    def __init__(self, observation_space, outputs, hub_token=None):
        self.shapes, self.memory = [(4, outputs)], []

    def initial(self, rng):
        return [np.zeros(self.shapes[0])]

    def forward(self, parameters, x, memory):
        return x @ parameters[0], []
"""


def test_no_shared_file_holds_a_credential(launch, write, tmp_path):
    write(MINE, "mine.py")
    wrapper = {"id": "mine.py:Pass", "kwargs": {"deep": [{"password": "FAKE-deep"}]}}
    kwargs = {"url": "https://me:FAKE-pass@sim.invalid", "token": {"grid": ["FAKE-one", "FAKE-two"]}}
    held_out = {"eval.env.kwargs.password": "FAKE-eval", "test.env.kwargs.url": "https://me:FAKE-test@sim.invalid"}
    env = {"id": "mine.py:make", "kwargs": kwargs, "wrappers": [wrapper]}
    run = launch(toy(env=env, stop={"iterations": 1}), held_out)
    run.trials[0].update_status(state="failed", error="Traceback\nKeyError: 'FAKE-deep' is wrong")
    out = tmp_path / "shared"
    report([run], out / "a.html", csv=out / "a.csv")
    plot([run], out / "a.svg", csv=out / "b.csv")
    run.export(out / "a.onnx")
    run.export(out / "a.safetensors")
    assert [path for path in [*out.iterdir(), *run.path.rglob("*.safetensors")] if b"FAKE" in path.read_bytes()] == []
    assert "is wrong" in (out / "a.html").read_text()
    labels = {row["configuration"] for row in csv.DictReader((out / "b.csv").read_text().splitlines())}
    assert labels == {"run0 env.kwargs.token=*** #1", "run0 env.kwargs.token=*** #2"}


@pytest.mark.parametrize("name", ["a.safetensors", "a.onnx"])
def test_an_old_file_loses_its_credentials_when_exported(tmp_path, name):
    tree = stored.unpack("policy", (TESTS / "samples/412c2d0/es-auto/unbroken.safetensors").read_bytes(), "")
    tree["trained_on"]["env"]["kwargs"] = {"token": "FAKE-old", "g": 9.0}
    (tmp_path / "old.safetensors").write_bytes(stored.pack("policy", tree))
    export_policy(tmp_path / "old.safetensors", tmp_path / name)
    assert b"FAKE" not in (tmp_path / name).read_bytes()


def test_a_lone_file_is_scored_in_its_own_environment_or_not_at_all(launch, tmp_path):
    run = launch(toy(env={"id": "Pendulum-v1", "kwargs": {"g": 3.0}, "max_steps": 10}, stop={"iterations": 1}))
    assert evaluate(run.export(tmp_path / "a.safetensors"), 2) == run.evaluate(2)
    policy = run.policy()
    policy.trained_on["env"]["kwargs"]["token"] = "FAKE"
    policy.save(tmp_path / "a.safetensors")
    with pytest.raises(raywm.InputError, match="leaves out an argument"):
        evaluate(tmp_path / "a.safetensors")


def test_a_folders_code_runs_only_when_asked_for(launch, write, tmp_path, monkeypatch):
    write(MINE, "mine.py")
    policy = {"kind": "mine.py:Linear", "kwargs": {"hub_token": "FAKE"}}
    trained = launch(toy(env=POLE | {"id": "mine.py:make"}, policy=policy, stop={"iterations": 1}))
    run = raywm.open_run(shutil.copytree(trained.path, tmp_path / "theirs"))
    with (run.path / "code/mine.py").open("a") as file:
        file.write("# Nothing has imported this version yet.\n")
    mark = tmp_path / "mark"
    monkeypatch.setenv("MARK", str(mark))
    said = []
    report([run], tmp_path / "a.html", say=said.append)
    run.plot()
    assert b"FAKE" not in run.export(tmp_path / "a.safetensors").read_bytes()
    export_policy(run.trial().policy_path("best"), tmp_path / "b.safetensors")
    assert not mark.exists()
    assert "add --clips" in said[0]
    report([run], tmp_path / "a.html", clips=True)
    assert mark.exists()
    assert "<video" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize(
    "change",
    [
        {"id": "tests.toys:Reach"},
        {"wrappers": [{"id": "tests.toys:Reach"}]},
        {"wrappers": [{"id": "RecordVideo", "kwargs": {"video_folder": "here"}}]},
        {"kwargs": {"deep": [{"object": "objects.pkl:reward"}]}},
        {"kwargs": {"name": "${env:HOME}"}},
    ],
)
@pytest.mark.parametrize("for_tests", [False, True])
def test_a_record_that_names_more_than_gymnasium_is_not_filmed(tmp_path, change, for_tests):
    folder = shutil.copytree(TESTS / "samples/412c2d0/es-auto", tmp_path / "theirs")
    path = folder / "trials/seed0/trial.json"
    if for_tests:
        edit(path, lambda record: record["experiment"].update(test={"env": change}))
    else:
        edit(path, lambda record: record["experiment"]["env"].update(change))
    said = []
    report([folder], tmp_path / "a.html", say=said.append)
    assert "add --clips" in said[0]


def test_gymnasiums_own_is_filmed_without_the_folders_modules(tmp_path):
    folder = shutil.copytree(TESTS / "samples/412c2d0/es-auto", tmp_path / "theirs")
    (folder / "code").mkdir()
    (folder / "code/pygame.py").write_text("raise SystemExit(9)")
    edit(folder / "run.json", lambda record: record["files"].append("pygame.py"))
    assert cli("report", folder, "--out", tmp_path / "a.html").returncode == 0
    assert "<video" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize("name", ["code/robot.xml", "trials/seed0/data/init.safetensors"])
def test_an_edited_file_makes_another_configuration(written, tmp_path, name):
    runs = [written(each, {0: POINTS}) for each in ("weak", "strong")]
    for run in runs:
        (run / name).parent.mkdir()
        (run / name).write_text(run.name)
        edit(run / "run.json", lambda record: record["files"].append("robot.xml"))
    plot(runs, tmp_path / "a.csv")
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert {(row["configuration"], row["seeds"]) for row in rows} == {("weak", "1"), ("strong", "1")}


def test_the_page_shows_the_settings_that_were_used(written, tmp_path):
    policy = {"kind": "mlp", "hidden": [32]}
    auto = {"method": "auto", "sigma": 0.1, "chooses": ["policy", "sigma"]}
    falling = {"env_steps": [[0, 0.5], [20000, 0.01]], "iterations": None}
    runs = [
        written("chose", {0: POINTS}, policy=policy, search=auto),
        written("silent", {1: POINTS}, policy=policy, search=auto, block=2),
        written("fixed", {0: POINTS}, policy=policy | {"hidden": [8]}, search={"method": "ars", "sigma": falling}),
    ]
    chosen = {"policy.kind": "linear", "policy.hidden": [], "search.sigma": 0.089}
    edit(runs[0] / "trials/seed0/status.json", lambda status: status.update(chosen=chosen))
    report(runs, tmp_path / "a.html")
    rows = {row[0]: row[1:] for row in cells((tmp_path / "a.html").read_text())}
    assert rows["Setting"] == ["chose", "silent", "fixed"]
    assert rows["policy.kind"] == ["linear", "auto", "mlp"]
    assert rows["policy.hidden"] == ["–", "auto", json.dumps([8])]
    assert rows["search.sigma"] == ["0.089", "auto", "0.5 at 0, 0.01 at 20,000 steps"]
