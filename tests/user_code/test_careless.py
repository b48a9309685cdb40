"""An environment is trained as it is written, or its author is told why not."""

import json

import pytest

import raywm
from raywm import InputError, user_code
from raywm.runs.loading import load_plan
from tests.helpers import cli, held_out, last, toy

CART = """<mujoco><worldbody><body><joint name="rail" type="slide" axis="1 0 0"/><geom size=".1"/>
<body><joint axis="0 1 0"/><geom type="capsule" fromto="0 0 0 0 0 .6" size=".04"/><site name="top" pos="0 0 .6"/></body>
</body></worldbody><actuator>{}</actuator></mujoco>"""


def careless(name, **env):
    return toy(env={"id": f"toys_careless.py:{name}", "max_steps": 20, **env}, stop={"iterations": 2})


def log(run):
    return (run.path / "log.txt").read_text()


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.mark.parametrize("source", ["numpy", "python", "torch", "attribute", "module", "space", "constructor"])
def test_the_seed_decides_the_episode_whichever_generator_is_used(launch, source):
    experiment = careless("draws_from_torch") if source == "torch" else careless("Draws", kwargs={"source": source})
    first, second = launch(experiment), launch(experiment)
    assert last(first) == last(second)
    assert held_out(first, 3)["mean"] == held_out(second, 3)["mean"]
    assert "does not decide" not in log(first)


def test_randomness_that_cannot_be_seeded_draws_a_warning(launch):
    assert "the seed does not decide an episode" in log(launch(careless("Draws", kwargs={"source": "entropy"})))


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward", "toys_careless.py:RunningMean"])
def test_a_wrapper_with_running_statistics_is_refused_with_the_setting_that_does_its_job(launch, wrapper, tmp_path):
    with pytest.raises(InputError, match=r"policy\.normalise"):
        launch(toy(env={"id": "toys.py:Reach", "wrappers": [wrapper]}))
    assert not (tmp_path / "run0").exists()


@pytest.mark.parametrize("kwargs", [{}, {"how": "joined"}, {"how": "computed"}, {"config": {"goal": "goal.csv"}}])
def test_data_is_read_from_the_runs_copy_however_the_code_finds_it(write, launch, kwargs, monkeypatch, tmp_path):
    goal = write("0.5,0.5", "goal.csv")
    (goal.parent / "tables").mkdir()
    far = write("0.5,0.5", "tables/far.csv")
    monkeypatch.chdir(goal.parent)
    run = launch(careless("ReadsGoal", kwargs=kwargs))
    before = held_out(run, 2)["mean"]
    goal.write_text("70,70")
    far.unlink()
    for folder in (goal.parent, tmp_path):
        monkeypatch.chdir(folder)
        user_code.release()
        assert held_out(run, 2)["mean"] == before > -100


def test_kwargs_keep_their_types_and_each_instance_has_its_own(launch):
    kwargs = {"config": {"queue": [1, 2, 3]}, "rate": 1.0, "size": 2, "name": "007"}
    run = launch(careless("Consumes", kwargs=kwargs, lockstep=True))
    assert run.metrics["env_steps"][-1].as_py() == 2 * 8 * 20


def test_a_list_serves_a_wrapper_that_wants_a_tuple(launch):
    run = launch(careless("NoConstructor", wrappers=[{"id": "ResizeObservation", "kwargs": {"shape": [4, 4]}}]))
    assert run.policy().observation_space.shape == (4, 4, 3)


def test_a_class_with_no_constructor_can_be_filmed(launch, tmp_path):
    from PIL import Image

    launch(careless("NoConstructor")).video(tmp_path / "film.gif", seconds=1)
    assert Image.open(tmp_path / "film.gif").convert("RGB").getpixel((0, 0)) == (90, 90, 90)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("NoSeed", "old Gym API"),
        ("NoOptions", "old Gym API"),
        ("FourValues", "old Gym API"),
        ("TwoRewards", "the reward must be one number, and this one has shape (2,)"),
        ("BrokenConstructor", "self.size = len(5)"),
    ],
)
def test_a_fault_is_named_before_training(launch, tmp_path, name, message):
    with pytest.raises(InputError) as refusal:
        launch(careless(name))
    assert message in str(refusal.value)
    assert not (tmp_path / "run0").exists()


def test_a_module_that_parses_the_command_line_gets_its_defaults(write, tmp_path):
    lines = ["import argparse, toys", "parser = argparse.ArgumentParser()", "parser.add_argument('--n', default=7)"]
    write("\n".join([*lines, "n = parser.parse_args().n", "def make(): return toys.Reach(length=n)"]), "script.py")
    done = cli("launch", write(toy(env={"id": "script.py:make"})), "--out", tmp_path / "run")
    assert done.returncode == 0, done.stderr
    assert raywm.open_run(tmp_path / "run").metrics["episode_length"][0].as_py() == 7


def test_json_is_all_that_reaches_standard_output(launch):
    scored = cli("eval", launch(careless("Noisy")).path, "--episodes", 2, "--json")
    assert strict_json(scored.stdout)["mean"] < 0


def test_episodes_that_are_not_finite_are_counted_and_the_json_is_valid(launch):
    run = launch(careless("SometimesNaN") | {"eval": {"episodes": 10}})
    assert "not finite" in log(run)
    scored = cli("eval", run.path, "--episodes", 20, "--json")
    assert 0 < strict_json(scored.stdout)["non_finite"] < 20
    assert strict_json(cli("status", run.path, "--json").stdout)["trials"][0]["iteration"] == 2


def test_an_environment_that_exits_fails_eval_with_its_line(launch, tmp_path):
    run = launch(careless("Quits", kwargs={"armed": str(tmp_path / "armed")}))
    (tmp_path / "armed").touch()
    scored = cli("eval", run.path, "--json")
    assert scored.returncode == 1
    assert "sys.exit()" in scored.stderr
    assert "toys_careless.py" in scored.stderr


def test_the_limit_that_really_applies_is_reported(write):
    plan = load_plan(write(toy(env={"id": "toys.py:Reach", "max_steps": 500})))
    plan.check()
    assert "own limit of 20 steps" in plan.remark


def test_an_included_model_file_is_copied(write, launch):
    parts = write(CART.format('<motor joint="rail" gear="40" ctrlrange="-1 1"/>'), "parts.xml")
    write('<mujoco><include file="parts.xml"/></mujoco>', "cart.xml")
    run = launch(toy(env={"id": "InvertedPendulum-v5", "kwargs": {"xml_file": "cart.xml"}}))
    parts.unlink()
    assert held_out(run, 2)["mean"] > 0
    assert "tuned path" in log(run)


def test_a_motor_with_no_range_is_named(write, launch):
    write(CART.format('<motor joint="rail" gear="40"/>'), "cart.xml")
    assert "ctrlrange" in log(launch(toy(env={"id": "InvertedPendulum-v5", "kwargs": {"xml_file": "cart.xml"}})))


def test_tasks_scale_an_actuator_that_drives_no_joint(write):
    write(CART.format('<motor site="top" gear="3 0 0 0 0 0" ctrlrange="-1 1"/>'), "cart.xml")
    settings = {"id": "InvertedPendulum-v5", "kwargs": {"xml_file": "cart.xml"}}
    env = raywm.make_env(write(toy(env=settings, tasks={"gear": [2, 3]})))
    env.reset(seed=0)
    assert 6 <= env.unwrapped.model.actuator_gear[0, 0] <= 9
