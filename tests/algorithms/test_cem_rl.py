from functools import partial

import numpy as np
import pytest

from benchmarks.cem_rl_speed import Plain
from benchmarks.mppve_speed import flatten
from raywm.algorithms.base import TimeUp
from raywm.algorithms.cem_rl.actor_phase import ActorPhase
from raywm.algorithms.off_policy.settings import ActorSettings
from raywm.errors import InputError, RunError
from raywm.models.layout import initial
from tests.control import build, single_threaded, step, tiny  # noqa: F401
from tests.helpers import held_out


@pytest.mark.parametrize("style", ["original", "td3_like", "scaled"])
def test_the_tuned_updates_equal_the_one_by_one_form(style):
    algorithm = build("cem-rl", steps=1, update_style=style, precision="fp32", n_grad=3, tau=0.1)
    plain, start = Plain(algorithm), algorithm.search.ask().members(0, 4)
    mine, theirs = start.copy(), start.copy()
    algorithm.train(mine)
    plain.train(theirs)
    assert (np.abs(mine - start).max(1) > 0.005).tolist() == [True, True, True, False]
    np.testing.assert_allclose(mine, theirs, atol=1e-4)
    np.testing.assert_allclose(algorithm.td3.critic.online.numpy(), flatten(plain.critics), atol=1e-4)
    np.testing.assert_allclose(algorithm.td3.critic.target.numpy(), flatten(plain.targets), atol=1e-4)


@pytest.mark.parametrize("kind", ["mlp", "categorical"])
def test_stacked_actors_equal_separate_ones(kind):
    rng, actor = np.random.default_rng(0), (1, 16, 16, 1)
    algorithms = [build("cem-rl", seed=seed, precision="fp32", critic={"kind": kind}) for seed in range(3)]
    critics = [algorithm.td3.critic for algorithm in algorithms]
    factory = algorithms[0].td3.critic_factory
    observations = rng.random((99, 1), np.float32)
    phase = ActorPhase(actor, ActorSettings(activation="tanh"), factory, observations, 70, 32, 1e-3, 0.1)
    members = initial(actor, 3, rng)
    members[:2, -1] = 3, -4  # These two start out saturated.
    alone = [phase.train(members[i], partial(critics[i].value, first_only=True), [i]).numpy() for i in range(3)]
    np.testing.assert_allclose(phase.train(members, phase.value_of_stack(critics), range(3)), alone, atol=1e-4)


LEARNERS = {
    "original": ({}, 14),
    "plain CEM": (
        {"n_grad": 0, "same_episodes": True, "search": {"population": 20, "sigma": 0.3, "damping": 0.05}},
        20,
    ),
}


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.slow
def test_it_learns(name, launch):
    changes, iterations = LEARNERS[name]
    rates = {"actor_lr": 3e-3, "critic_lr": 1e-2, "gamma": 0.8, "tau": 0.05, "random_steps": 200}
    run = launch(tiny("cem-rl", stop={"iterations": iterations}, eval={"episodes": 8, "every": 2}, **rates, **changes))
    assert held_out(run)["mean"] > 16
    assert ("critic_loss" in run.metrics.column_names) == (name != "plain CEM")


def test_random_warm_up_is_scaled_once_and_ranks_no_member():
    algorithm = build("cem-rl", "Counter", random_steps=200)
    start = algorithm.search.mean.copy()
    assert all("sigma" not in step(algorithm) for _ in range(10))
    assert algorithm.search.generation == 0 and (algorithm.search.mean == start).all()
    _, actions, _, _, next_observations = algorithm.layout.split(algorithm.replay.filled)
    np.testing.assert_allclose(next_observations[:, 1:], [0, 0.2, 3.5] + actions * [1, 0.2, 1.5], atol=1e-6)
    assert (actions.min(0) < -0.9).all() and (actions.max(0) > 0.9).all()
    assert "critic_loss" in step(algorithm)


@pytest.mark.parametrize(("fall", "flags"), [(None, [0, 0, 0, 0, 0]), (5, [0, 0, 0, 0, 1])])
def test_only_a_true_terminal_is_stored_as_one(fall, flags):
    algorithm = build("cem-rl", "Counter", {"fall": fall}, steps=1, action_noise=3.0)
    rows = algorithm.layout.split(algorithm.replay.filled[:5])
    assert rows.terminated.tolist() == flags
    assert rows.next_observations[:, 0].tolist() == [1, 2, 3, 4, 5]
    assert np.abs(rows.actions).max() == 1


def test_the_policy_is_the_mean_of_the_members_as_trained():
    algorithm = build("cem-rl", steps=1, n_grad=4, lag=0, search={"elites": 1})
    asked = algorithm.search.ask().members(0, 4)
    twin = build("cem-rl", steps=1, n_grad=4, lag=0, search={"elites": 1})
    twin.train(asked)
    step(algorithm)
    best = np.argmax([episode.rewards.sum() for episode in algorithm.finished])
    assert (algorithm.policy().parameters == asked[best]).all()


def test_nothing_is_trained_before_learning_starts():
    algorithm = build("cem-rl", "Counter", learning_starts=40)
    assert [step(algorithm).get("critic_updates") for _ in range(3)] == [None, None, 20]


@pytest.mark.parametrize(("style", "updates"), [("original", 10), ("td3_like", 20), ("scaled", 20)])
def test_update_every_thins_out_the_updates_of_each_style(style, updates):
    algorithm = build("cem-rl", "Counter", learning_starts=20, n_grad=2, update_style=style, update_every=2)
    assert step(algorithm)["env_steps"] == 20
    assert step(algorithm)["critic_updates"] == updates


def test_steps_that_are_not_finite_never_reach_the_replay():
    algorithm = build("cem-rl", "Ledge", {"poison": 2}, random_steps=100)
    assert step(algorithm)["dropped_steps"] == 4
    assert np.isfinite(algorithm.replay.filled).all()
    with pytest.raises(RunError, match="NaN"):
        build("cem-rl", "Ledge", {"poison": "always"}, steps=1)


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"n_grad": 5}, "n_grad"),
        ({"search": {"population": 1}, "n_grad": 0}, "search.population"),
        ({"update_style": "orignal"}, "update_style"),
        ({"batch_size": 65_536, "policy": {"hidden": [1, 65_536] * 16}}, "batch_size"),
        ({"replay_size": 10**12}, "replay_size"),
    ],
)
def test_bad_settings_are_refused_by_key(changes, key):
    with pytest.raises(InputError) as refusal:
        build("cem-rl", **changes)
    assert refusal.value.key == key


@pytest.mark.parametrize("style", ["original", "scaled"])
def test_with_a_lag_members_train_in_one_generation_and_play_in_the_next(style):
    lagging = build("cem-rl", steps=1, update_style=style, n_grad=4, search={"elites": 1})
    prompt = build("cem-rl", steps=1, update_style=style, n_grad=4, search={"elites": 1}, lag=0)
    trained = prompt.search.ask().members(0, 4)
    prompt.train(trained)
    row = step(lagging)
    assert "critic_loss" in row and "trained_return_mean" not in row
    best = step(lagging)["returns"].argmax()
    assert (lagging.policy().parameters == trained[best]).all()


def test_a_long_training_heeds_the_time_limit(monkeypatch):
    monkeypatch.setattr("raywm.algorithms.off_policy.algorithm.REPORT_SECONDS", 0)
    algorithm = build("cem-rl", steps=1, update_style="td3_like")
    algorithm.limit_waits(0)
    with pytest.raises(TimeUp):
        algorithm.train(algorithm.search.ask().members(0, 2))
