from types import SimpleNamespace

import numpy as np
import pytest
import torch

from benchmarks.mppve_speed import Plain, flatten
from raywm import seeds, stored
from raywm.algorithms.mppve.algorithm import held_out as holdout
from raywm.algorithms.mppve.bias import plan_returns, saturation, value_bias
from raywm.algorithms.mppve.settings import RolloutSettings
from raywm.errors import InputError, RunError
from raywm.models.dynamics import Dynamics
from raywm.models.inference import LocalModels
from raywm.runs.loading import load_plan
from raywm.schedules import Clock
from tests.control import build, single_threaded, step, tiny  # noqa: F401
from tests.helpers import column, held_out

RULED = {"id": "tests.toys_control:Ledge", "terminated": "tests.toys_control:fell"}


@pytest.mark.parametrize(
    ("env", "changes", "length"),
    [
        ("Hopper-v5", {}, 2),
        (RULED, {"plan_length": 4, "actor_grad_clip": 0.01}, 1),
        ("Ledge", {"plan_length": 1, "tune_alpha": False, "alpha": 0.2}, 1),
    ],
)
def test_the_tuned_update_equals_the_plain_one(env, changes, length):
    source, algorithm = (build("mppve", env, precision="fp32", tau=0.1, steps=n, **changes) for n in (3, 0))
    learner, rng = algorithm.learner, np.random.default_rng(0)
    learner.model = source.learner.model
    plain, before = Plain(learner), learner.actor.numpy()
    for _ in range(5):
        batches, states = source.sample(rng)
        draws = learner.draw(batches[..., 0].numel(), rng), learner.draw(len(states), rng)
        for each in (learner, plain):
            each.evaluate_plans(batches, draws[0])
            each.improve_plans(states, draws[1], length)
    assert np.abs(learner.actor.numpy() - before).max() > 1e-3
    pairs = (
        (learner.actor, plain.actor),
        (learner.critic.online, plain.critics),
        (learner.critic.target, plain.targets),
    )
    for mine, theirs in pairs:
        np.testing.assert_allclose(np.atleast_2d(mine.numpy()), flatten(theirs), atol=1e-5)
    torch.testing.assert_close(learner.log_alpha, plain.log_alpha)


@pytest.mark.parametrize(("env", "changes"), [(RULED, {}), ("Ledge", {"plan_length": 2})])
@pytest.mark.slow
def test_it_learns(env, changes, launch):
    rates = {"actor_lr": 5e-3, "critic_lr": 5e-3, "alpha": 0.1, "gamma": 0.8, "tau": 0.05}
    sizes = {"random_steps": 200, "refit_every": 60, "dynamics": {"first_batches": 200, "lr": 1e-2, "batch_size": 32}}
    run = launch(tiny("mppve", env, stop={"iterations": 8}, **rates, **sizes, **changes))
    assert held_out(run, which="last")["mean"] > 16
    assert np.isfinite(column(run, "value_bias_mean")).tolist() == [True]
    assert run.metrics["env_steps"][-1].as_py() == 440
    assert run.metrics["imagined_steps"][-1].as_py() > 0


@pytest.mark.slow
def test_it_learns_from_the_model_alone_and_not_from_a_model_that_lies(launch, monkeypatch):
    rates = {"actor_lr": 5e-3, "critic_lr": 5e-3, "alpha": 0.1, "gamma": 0.8, "tau": 0.05, "real_share": 0.04}
    sizes = {"random_steps": 200, "refit_every": 60, "dynamics": {"first_batches": 200, "lr": 1e-2, "batch_size": 32}}
    experiment = tiny("mppve", RULED, stop={"iterations": 8}, **rates, **sizes)
    assert held_out(launch(experiment), which="last")["mean"] > 16
    predict = Dynamics._predict

    def lying(*arguments):
        prediction = predict(*arguments)
        return prediction._replace(rewards=-prediction.rewards)

    monkeypatch.setattr(Dynamics, "_predict", lying)
    assert held_out(launch(experiment), which="last")["mean"] < 10


@pytest.mark.parametrize("fall", [None, 5, 2])
def test_real_windows_are_those_of_whole_episodes(fall):
    algorithm = build("mppve", "Counter", {"fall": fall}, random_steps=20, steps=1)
    wanted = np.concatenate([algorithm.layout.cut(episode, traced=True) for episode in algorithm.finished])
    assert np.array_equal(algorithm.real.windows.filled, wanted)
    assert len(wanted) == (20 if fall else 12)
    _, actions, _, _, next_observations = algorithm.real.single.split(algorithm.real.transitions.filled)
    np.testing.assert_allclose(next_observations[:, 1:], [0, 0.2, 3.5] + actions * [1, 0.2, 1.5], atol=1e-6)
    assert (step(algorithm)["imagined_steps"] == 0) == (fall == 2)  # no episode has k steps to start from


def test_imagined_windows_slide_from_real_steps_and_stop_at_a_terminal():
    algorithm = build("mppve", "Counter", steps=3, rollouts={"length": 2, "starts": 50})
    rows = algorithm.layout.split(algorithm.imagined.sample((2000,), np.random.default_rng(0)).numpy())
    real = rows.rewards == rows.observations[:, :1] + [1, 2, 3]
    assert {tuple(each) for each in real.tolist()} == {(True, True, False), (True, False, False)}
    assert len(algorithm.imagined) == 100 and np.abs(rows.actions).max() <= 1

    ruled = build("mppve", RULED, steps=3, plan_length=1, rollouts={"length": 5})
    rows = ruled.layout.split(ruled.imagined.sample((5000,), np.random.default_rng(0)).numpy())
    assert rows.terminated.any() and (rows.terminated == (np.abs(rows.next_observations[:, 0]) > 1)).all()
    assert np.abs(rows.observations[:, 0]).max() <= 1


def test_a_plan_is_zero_after_a_predicted_terminal():
    learner = build("mppve", RULED, steps=3).learner
    plans = learner.plan(torch.tensor([[5.0], [0.0]]), learner.draw(2, np.random.default_rng(0)))
    assert (plans.joined()[0] != 0).tolist() == [[True, False, False], [True, True, True]]


@pytest.mark.parametrize("poison", [np.nan, 1e9])
def test_bad_predictions_reach_neither_the_buffer_nor_the_critics(poison):
    algorithm = build("mppve", steps=3, precision="fp32")
    fit = algorithm.imagined.fits[0]
    fit.model["parameters"][0, -5] = poison  # one elite's bias for the change in the observation
    kept, dropped = algorithm.imagined.imagine(algorithm.pool, algorithm.real.windows, fit)
    assert kept > 30 and dropped > 30
    assert algorithm.imagined.sample((5000,), np.random.default_rng(0)).abs().max() < 100
    algorithm.learner.model = Dynamics(fit.model, "cpu", "fp32")
    assert all(abs(value) < 100 for value in algorithm.update(1, np.random.default_rng(0)).values())


def test_real_steps_that_are_not_finite_are_dropped_or_stop_the_run():
    algorithm = build("mppve", "Ledge", {"poison": 5}, steps=2)
    assert step(algorithm)["dropped_steps"] > 0
    assert np.isfinite(algorithm.real.windows.filled).all()
    with pytest.raises(RunError, match="no 3 finite steps"):
        build("mppve", "Ledge", {"poison": "always"}, steps=3)
    with pytest.raises(RunError, match=r"is not finite\. Lower the learning rates"):
        build("mppve", critic_lr=1e30, steps=3)


def test_the_actor_trains_on_real_states_at_any_number_of_critic_updates():
    algorithm = build("mppve", critic_updates=1, real_share=0, steps=2)
    before = algorithm.actor_parameters()
    step(algorithm)
    states = algorithm.sample(np.random.default_rng(0))[1]
    assert len(states) == 32 and np.isin(states, algorithm.real.windows.filled[:, 0]).all()
    assert (algorithm.actor_parameters() != before).any()


def test_the_holdout_never_takes_a_transition_that_was_trained_on():
    trained = set()
    for added in range(10, 3000, 37):
        positions = np.arange(max(0, added - 1500), added)
        mask = holdout(positions, 100)
        assert 0 < mask.sum() <= min(100, len(positions) / 5 + 1)
        assert trained.isdisjoint(positions[mask])
        trained.update(positions[~mask])


def test_the_schedule_rounds_down_and_old_fits_expire():
    schedule = RolloutSettings(length={"env_steps": [[20_000, 1], [50_000, 4]]})
    assert [schedule.length_at(Clock(env_steps=n)) for n in (0, 29_999, 30_000, 50_000, 10**6)] == [1, 1, 2, 4, 4]
    algorithm = build("mppve", "tests.toys:Reach", steps=2)
    sizes = [(step(algorithm)["rollout_length"], len(algorithm.imagined)) for _ in range(4)]
    assert sizes == [(1, 200), (2, 600), (3, 1200), (3, 1600)]


@pytest.mark.parametrize(
    ("name", "changes", "inputs", "entropy"),
    [
        ("humanoid-mppve-paper", {}, 45, 2 * 7.577),
        ("inverted-pendulum-mppve", {}, 4, 3 * -1.149),
        ("ant-mppve-paper", {}, 27, -8),
        ("hopper-mppve-paper", {"target_entropy": "auto", "plan_length": 2}, 11, -6),
    ],
)
def test_entropy_targets_and_observations_of_shipped_tasks(name, changes, inputs, entropy):
    settings = load_plan(name, changes).first
    assert settings.describe().inputs == inputs
    assert settings.plan_entropy(settings.describe()) == pytest.approx(entropy, abs=0.01)


def test_a_tasks_rule_follows_its_kwargs():
    standing = np.array([[1.2, *[0.0] * 10]])
    assert not build("mppve", "Hopper-v5").learner.rule(standing)[0]
    strict = build("mppve", "Hopper-v5", {"healthy_z_range": [1.22, 9]}, random_steps=200, steps=9)
    assert (
        strict.learner.rule(standing)[0]
        and strict.real.single.split(strict.real.transitions.filled).terminated.sum() > 10
    )


def test_a_rule_that_misses_the_real_flags_is_refused_in_warm_up():
    for name, message in (("fell_early", "does not fit"), ("one_flag", "one flag for each"), ("fel", "Did you mean")):
        with pytest.raises(InputError, match=message) as refusal:
            build("mppve", RULED | {"terminated": f"tests.toys_control:{name}"}, steps=2)
        assert refusal.value.key == "env.terminated"


def test_plan_returns_leave_out_the_first_plans_entropy():
    returns = plan_returns(np.array([1.0, 2, 4]), np.array([10.0, 20, 40]), k=2, gamma=0.5, alpha=0.1)
    assert returns.tolist() == [1 + 0.5 * 2 + 0.25 * (4 - 4), 2 + 0.5 * 4, 4]


def test_saturation_counts_every_number_of_every_step():
    episodes = [SimpleNamespace(actions=np.array(each)) for each in ([[1, 0], [-0.995, 0.98]], [[0.5, -1]])]
    assert saturation(episodes) == 0.5


def test_value_bias_of_a_critic_that_says_zero():
    algorithm = build("mppve", "Counter", {"fall": 2}, gamma=1.0, steps=1)
    algorithm.learner.critic.online.assign(0 * algorithm.learner.critic.online.numpy())
    starts = seeds.episodes(0, seeds.Purpose.VALIDATION, 1)
    bias = value_bias(algorithm.learner, algorithm.finished[:1], starts)  # the returns are 3 and 2
    assert bias == pytest.approx({"value_bias_mean": -1, "value_bias_std": 0.2})


def test_the_policy_is_the_actors_mean():
    algorithm = build("mppve", "Counter", precision="fp32", steps=3)
    inside = algorithm.learner.actor.frozen()(torch.ones(1, 4))[0, :3].tanh().numpy()
    np.testing.assert_allclose(algorithm.policy().act(np.ones(4)), [0, 0.2, 3.5] + inside * [1, 0.2, 1.5], atol=1e-5)


def test_the_model_is_loaded_once_for_all_blocks_and_its_windows_are_not_in_a_checkpoint(monkeypatch):
    algorithm, models = build("mppve", steps=2, rollouts={"starts": 20_000}), LocalModels()
    monkeypatch.setattr(algorithm.pool, "_models", models)
    assert step(algorithm)["imagined_steps"] > 10_000
    assert models.loads == 1
    assert len(stored.pack("checkpoint", algorithm.state())) < 100_000


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"rollouts": {"length": {"env_steps": [[0, 1], [9, 1001]]}}}, "rollouts.length"),
        ({"rollouts": {"keep": 5}}, "rollouts.keep"),
        ({"rollouts": {"starts": 10**12}}, "rollouts.starts"),
        ({"dynamics": {"networks": 256, "batch_size": 65_536, "hidden": [1, 9999]}}, "dynamics.batch_size"),
        ({"dynamics": {"elites": 4}}, "dynamics.elites"),
        ({"env": {"id": "Pendulum-v1", "max_steps": 2}}, "plan_length"),
        ({"random_steps": 0}, "random_steps"),
        ({"alpha": 0}, "alpha"),
    ],
)
def test_bad_settings_are_refused_by_key(changes, key):
    with pytest.raises(InputError) as refusal:
        build("mppve", **changes)
    assert refusal.value.key == key
