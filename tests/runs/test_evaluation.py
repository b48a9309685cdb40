"""Which policy `eval`, `video` and `export` take, and in which environment they play it."""

import json
import shutil

import pytest

import raywm
from raywm.reports.exporting import export_policy
from raywm.runs.evaluation import evaluate
from raywm.user_code import Code
from tests.helpers import TESTS, toy
from tests.reports.test_commands import call
from tests.reports.test_sharing import MINE

WAGE = """
import os
import gymnasium as gym
import numpy as np

if "MARK" in os.environ:
    open(os.environ["MARK"], "w").close()

class Wage(gym.Env):
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, pay=1.0, bonus=0.0, table=None, token=None):
        self.pay = bonus + (float(open(table).read()) if table else pay)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), self.pay, False, False, {}

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)
"""
KEEP_ALL = {"checkpoint.every": 0, "checkpoint.keep": 100}
OLD_TRIALS = sorted(path.parent for path in TESTS.glob("samples/*/*/trials/*/last.safetensors"))


@pytest.fixture(scope="module")
def trained_wage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wage")
    (folder / "wage.py").write_text(WAGE)
    env = {"id": "wage.py:Wage", "max_steps": 2, "kwargs": {"bonus": 0.5}}
    experiment = toy(env=env, test={"env": {"kwargs": {"pay": 3, "token": "FAKE-test"}}})
    (folder / "experiment.yaml").write_text(json.dumps(experiment))
    return raywm.launch(folder / "experiment.yaml", KEEP_ALL, folder / "run")


@pytest.fixture
def wage(trained_wage, write, tmp_path):
    write(WAGE, "wage.py")
    return raywm.open_run(shutil.copytree(trained_wage.path, tmp_path / "wage"))


def test_test_episodes_are_played_in_the_test_environment(wage, tmp_path):
    result = wage.evaluate(1)
    assert (result["mean"], result["changes"]) == (7, {"env.kwargs.pay": 3, "env.kwargs.token": "***"})
    assert "Wage with env.kwargs.pay=3, env.kwargs.token=***: 7.0 ±" in call("eval", wage.path)
    assert "env.kwargs.token=***: a return of 7.0" in call("video", wage.path, "--out", tmp_path / "a.gif")
    with raywm.make_env(wage) as env:
        assert env.unwrapped.pay == 1.5


def test_overrides_come_after_the_test_environment(wage, tmp_path, monkeypatch):
    assert wage.evaluate(1, overrides={"env.kwargs.pay": 10, "env.max_steps": 4})["mean"] == 42
    assert json.loads(call("eval", wage.path, "env.kwargs.bonus=1", "--json"))["mean"] == 8
    monkeypatch.chdir(tmp_path)
    (tmp_path / "july.txt").write_text("20")
    assert wage.evaluate(1, overrides=["env.kwargs.table=july.txt"])["mean"] == 41


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("search.sigma=1", "search.sigma: only the environment"),
        ("env.kwarg.pay=1", "env.kwarg: unknown setting.*kwargs"),
        ("env.kwargs.pai=1", "pai"),
        ("env.max_steps=0", "env.max_steps"),
        ("env.files=[a.txt]", "files are fixed"),
        ("env=Pendulum-v1", "does not fit"),
        ("env=null", "env"),
        ("pay", "not an override"),
    ],
)
def test_other_overrides_are_refused(wage, override, message):
    with pytest.raises(raywm.InputError, match=message):
        wage.evaluate(1, overrides=[override])


def test_another_experiment_supplies_its_test_environment_and_the_run_its_network(launch, write):
    write(MINE, "mine.py")
    run = launch(toy(env={"id": "CartPole-v1", "max_steps": 5}, policy={"kind": "mine.py:Linear"}))
    other = write(toy(env="CartPole-v1", test={"env": {"max_steps": 3}}), "other.yaml")
    result = run.evaluate(1, env=str(other))
    assert (result["lengths"], result["changes"]) == ([3], {"env.max_steps": 3})


def test_a_checkpoint_gives_the_policy_of_its_iteration(launch, tmp_path):
    run = launch(toy(), KEEP_ALL)
    short = launch(toy(stop={"iterations": 2}))
    checkpoint = run.trial().path / "checkpoints/000000002.ckpt"
    expected = short.evaluate(2, which="last")
    assert run.evaluate(2, which=2) == evaluate(checkpoint, 2) == expected != run.evaluate(2, which="last")
    assert json.loads(call("eval", run.path, "--which", 2, "--episodes", 2, "--json")) == expected
    export_policy(checkpoint, tmp_path / "a.safetensors")
    assert (tmp_path / "a.safetensors").read_bytes() == short.trial().policy_path("last").read_bytes()
    with pytest.raises(raywm.InputError, match=r"no checkpoint of iteration 9\. It has 0, 1, 2, 3, 4"):
        run.evaluate(which=9)
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    with pytest.raises(raywm.InputError, match="damaged"):
        run.evaluate(which=2)


def test_a_large_policy_is_read_from_its_checkpoints_chunks(launch, tmp_path):
    run = launch(toy(policy={"kind": "mlp", "hidden": [400, 400]}, stop={"iterations": 1}))
    assert run.policy(1).to_bytes() == run.trial().policy_path("last").read_bytes()
    alone = shutil.copy(run.trial().find_policy(1), tmp_path)
    with pytest.raises(raywm.InputError, match=r"cannot read .*chunks"):
        evaluate(alone)


def test_exporting_a_checkpoint_runs_no_code(wage, tmp_path, monkeypatch):
    theirs = shutil.copytree(wage.path, tmp_path / "theirs")
    (theirs / "code/wage.py").write_text(WAGE + "# Nothing has imported this version yet.\n")
    monkeypatch.setenv("MARK", str(tmp_path / "mark"))
    for name in ("a.safetensors", "a.onnx"):
        export_policy(theirs, tmp_path / name, which="1")
    assert not (tmp_path / "mark").exists()


@pytest.mark.parametrize("trial", OLD_TRIALS, ids=lambda path: "-".join(path.parts[-4:-2]))
def test_a_checkpoint_of_an_earlier_release_gives_its_policy_without_the_folders_code(trial, tmp_path, monkeypatch):
    monkeypatch.setattr(Code, "activate", lambda _: pytest.fail("The folder's code was activated."))
    export_policy(max(trial.glob("checkpoints/*.ckpt")), tmp_path / "a.safetensors")
    rebuilt, saved = map(raywm.load_policy, (tmp_path / "a.safetensors", trial / "last.safetensors"))
    assert rebuilt.frames == saved.frames
    if saved.vision:
        saved.vision["frames"] = rebuilt.vision["frames"]  # The first format left out some defaults.
    assert rebuilt.to_bytes() == saved.to_bytes()


def test_an_earlier_checkpoint_that_needs_code_is_not_exported(tmp_path):
    run = shutil.copytree(TESTS / "samples/412c2d0/es-auto", tmp_path / "theirs")
    record = run / "trials/seed0/trial.json"
    record.write_text(record.read_text().replace('"algorithm": "es"', '"algorithm": "tests.toys:Reach"'))
    with pytest.raises(raywm.InputError, match="would run the code of its folder"):
        export_policy(run, tmp_path / "a.safetensors", which=12)
