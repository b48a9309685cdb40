"""Keys and checkpoints of SAC, TD3, CEM-RL and MPPVE as earlier releases had them."""

import copy
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import raywm
from raywm import upgrade
from raywm.algorithms.mppve.settings import RolloutSettings
from raywm.algorithms.registry import parse_experiment
from raywm.errors import InputError
from raywm.runs.loading import load_plan
from raywm.schedules import Clock, rate_at
from raywm.upgrade import learners
from tests.helpers import TESTS, column


def upgraded(**written):
    values = {"env": "Pendulum-v1", "stop": {"iterations": 1}, **written}
    learners.settings(values)
    again = copy.deepcopy(values)
    learners.settings(again)
    assert again == values
    return values


def test_a_cool_down_becomes_a_fall_to_a_fiftieth():
    rate = parse_experiment(upgraded(algorithm="sac", actor_lr=1.0, cool_down=[100, 200])).actor_lr
    rates = [rate_at(rate, Clock(env_steps=steps)) for steps in (0, 100, 150, 200, 900)]
    assert rates == pytest.approx([1, 1, 0.51, 0.02, 0.02])


@given(st.integers(1, 30), st.integers(0, 30), st.integers(0, 10**5), st.integers(1, 10**5), st.integers(0, 40))
def test_rollouts_keep_their_lengths(shortest, growth, first, duration, fortieths):
    rollouts = {"length": [shortest, shortest + growth], "over": [first, first + duration]}
    values = upgraded(algorithm="mppve", random_steps=70, rollouts=rollouts)
    elapsed = duration * fortieths // 40
    length = RolloutSettings.parse(values["rollouts"]).length_at(Clock(env_steps=70 + first + elapsed))
    assert length == shortest + growth * elapsed // duration


def test_the_second_forms_keep_their_own_defaults():
    td3 = parse_experiment(upgraded(algorithm="cem-rl", plain_td3=True, action_noise=0.1, search={"population": 4}))
    assert (td3.algorithm, td3.policy.hidden, td3.batch_size, td3.random_steps) == ("td3", (400, 300), 100, 10_000)
    sac = parse_experiment(upgraded(algorithm="mppve", model_free=True, plan_length=1, rollouts={"length": [1, 4]}))
    assert (sac.algorithm, sac.critic_updates, sac.policy_delay, sac.iteration_steps) == ("sac", 20, 20, 250)


@pytest.mark.parametrize(
    ("name", "switch", "algorithm"),
    [("halfcheetah-cem-rl-paper", "plain_td3", "td3"), ("hopper-mppve-paper", "model_free", "sac")],
)
def test_a_shipped_experiment_still_turns_into_its_baseline(name, switch, algorithm):
    assert load_plan(name, {switch: True}).first.algorithm == algorithm


def test_an_override_in_the_old_form_moves_a_shipped_schedule():
    settings = load_plan("halfcheetah-mppve", {"cool_down": [10, 20]}).first
    assert settings.actor_lr.points == ((10, 1e-3), (20, 2e-5))
    settings = load_plan("hopper-mppve-paper", {"rollouts.over": [0, 100]}).first
    assert settings.rollouts.length.points == ((5000, 1), (5100, 4))


@pytest.mark.parametrize("written", [{"cool_down": [200, 100]}, {"cool_down": "soon"}, {"model_free": "maybe"}])
def test_an_old_key_that_makes_no_sense_is_refused_and_not_dropped(written):
    with pytest.raises(InputError):
        parse_experiment(upgraded(algorithm="mppve", **written))


def test_the_keys_of_a_users_own_algorithm_are_left_alone():
    assert upgraded(algorithm="climb.py:Climb", cool_down=[1, 2])["cool_down"] == [1, 2]


@pytest.mark.parametrize(("sample", "steps"), [("plain-td3", 20), ("model-free", 15)])
def test_a_run_of_a_second_form_goes_on_from_its_actor(sample, steps, tmp_path):
    run = raywm.open_run(shutil.copytree(TESTS / "samples" / "412c2d0" / sample, tmp_path / "run"))
    before = run.policy("last").parameters
    raywm.resume(run, {"stop.iterations": 4})
    assert column(run, "env_steps").tolist() == [steps, 2 * steps, 3 * steps, 4 * steps]
    assert 0 < np.abs(run.policy("last").parameters - before).max() < 0.02


@pytest.mark.parametrize(("algorithm", "gpus"), [("cem-rl", 1), ("mppve", 2)])
def test_a_trial_that_left_a_second_gpu_idle_still_opens(algorithm, gpus):
    recorded = {"algorithm": algorithm, "env": "Pendulum-v1", "stop": {"iterations": 1}, "resources": {"gpus": 2}}
    assert parse_experiment(upgrade.experiment(recorded)).resources.gpus == gpus
