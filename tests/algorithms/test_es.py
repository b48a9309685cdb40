import numpy as np
import pytest

import raywm
from raywm.algorithms.es import evolution
from raywm.search.settings import METHODS
from raywm.seeds import Purpose, split_of
from tests.helpers import column, held_out, last, toy
from tests.toys import Spaces

LOCKSTEP = {"env.lockstep": True}  # The toys learn several times as fast.


def faulty(fault, **kwargs):
    return {"id": "toys.py:Faulty", "kwargs": {"fault": fault, **kwargs}, "max_steps": 20}


@pytest.mark.parametrize("method", METHODS)
def test_every_search_learns_with_its_defaults(launch, method):
    run = launch(toy(search={"method": method}, stop={"iterations": {"cem": 45, "auto": 10}.get(method, 25)}), LOCKSTEP)
    assert held_out(run)["mean"] > -5  # standing still scores about -15


def test_the_three_required_keys_are_enough_to_learn(launch):
    run = launch({"algorithm": "es", "env": {"id": "CartPole-v1"}, "stop": {"env_steps": 1e5}, "workers": 0})
    assert held_out(run, 10)["mean"] > 300  # random play lasts about 22 steps


@pytest.mark.parametrize(("kind", "remembers"), [("mlp", False), ("rnn", True), ("lstm", True)])
def test_only_recurrent_policies_remember(launch, kind, remembers):
    experiment = toy(env={"id": "toys.py:Recall", "max_steps": 3}, policy={"kind": kind, "hidden": [8]}, episodes=4)
    run = launch(experiment, {"search.population": 32, "stop.iterations": 20, "eval.episodes": 20} | LOCKSTEP)
    assert (held_out(run, 40)["mean"] == 1) == remembers


def test_badly_scaled_observations_are_learned_from(launch):
    run = launch(toy(search={}, stop={"iterations": 25}), {"env.kwargs.scale": [1e7, 1e-7]} | LOCKSTEP)
    assert held_out(run)["mean"] > -5


def test_an_untidy_environment_gives_the_tidy_ones_policy(launch):
    assert last(launch(toy(), {"env.id": "toys.py:Untidy", "eval.every": 1})) == last(launch(toy()))


@pytest.mark.parametrize("actions", Spaces.ACTIONS)
def test_every_kind_of_space_trains_with_legal_actions(launch, actions):
    run = launch(
        toy(env={"id": "toys.py:Spaces", "kwargs": {"actions": actions}, "max_steps": 3}), {"search.sigma": 0.5}
    )
    assert run.policy().parameters.any()
    assert held_out(run, 3)["lengths"] == [3, 3, 3]


def test_wrappers_and_kwargs_reach_the_environment(launch):
    wrappers = ["TimeAwareObservation", {"id": "ClipReward", "kwargs": {"min_reward": -1e-3}}]
    run = launch(toy(env={"id": "Pendulum-v1", "kwargs": {"g": 2}, "wrappers": wrappers, "max_steps": 10}))
    assert run.policy().network.inputs == 4
    assert held_out(run, 2)["mean"] >= -0.0101
    assert raywm.make_env(run).unwrapped.g == 2


def test_the_seed_alone_decides_the_policy(launch):
    first = last(launch(toy()))
    assert last(launch(toy(), {"eval.every": 1, "checkpoint.every": 0, "stop.minutes": 9})) == first
    assert last(launch(toy(), {"seed": 1})) != first


def test_pairs_share_training_seeds_and_validation_has_its_own(launch, monkeypatch):
    seen, score = [], evolution.start_scoring
    monkeypatch.setattr(evolution, "start_scoring", lambda *given: seen.append(given[3]) or score(*given))
    run = launch(toy(episodes=3))
    seeds = np.array(seen)  # [generation, member, episode]
    assert np.array_equal(seeds[:, 0::2], seeds[:, 1::2])
    assert len(set(seeds.flat)) == 4 * 4 * 3
    assert {split_of(seed) for seed in seeds.flat} == {Purpose.TRAIN}
    assert {split_of(seed) for seed in held_out(run)["seeds"]} == {Purpose.TEST}
    assert column(run, "env_steps").tolist() == [480, 960, 1440, 1920]
    assert column(run, "eval_steps").tolist() == [0, 0, 0, 60]


def test_the_reported_score_is_the_means_return_with_its_survival_bonus(launch):
    import gymnasium as gym

    run = launch(toy(env={"id": "Hopper-v5", "max_steps": 15}))
    starts = raywm.seeds.episodes(0, Purpose.VALIDATION, 3).tolist()
    returns = [run.policy("last").play(gym.make("Hopper-v5", 15), seed)[0] for seed in starts]
    assert column(run, "eval_return")[-1] == pytest.approx(np.mean(returns), abs=1e-3)
    long = toy(env={"id": "Hopper-v5"})
    assert last(launch(long)) == last(launch(long, {"survival_bonus": 1})) != last(launch(long, {"survival_bonus": 0}))


def test_a_constant_reward_runs_on_with_one_warning(launch):
    run = launch(toy(env=faulty("flat"), stop={"iterations": 5}))
    (trial,) = run.status()["trials"]
    assert (trial["iteration"], len(trial["notes"])) == (5, 1)
    assert not run.policy().parameters.any()


def test_nan_members_are_counted_and_never_saved(launch):
    run = launch(toy(env=faulty("some_nan")))
    assert column(run, "non_finite").sum() > 0
    assert np.isfinite(run.policy().parameters).all()


def test_a_wholly_nan_generation_stops_the_run_and_keeps_its_work(launch, tmp_path):
    armed = tmp_path / "armed"
    run = launch(toy(env=faulty("nan", armed=str(armed))))
    armed.touch()
    with pytest.raises(raywm.RunError, match="NaN"):
        raywm.resume(run.path, {"stop.iterations": 8})
    armed.unlink()
    assert last(raywm.resume(run.path)) == last(launch(toy(stop={"iterations": 8})))


def test_a_warm_start_takes_the_network_and_the_normaliser(launch):
    first = launch(toy(search={}, stop={"iterations": 20}, policy={"kind": "mlp", "hidden": [7]}))
    warm = launch(
        toy(policy={"init": str(first.path)}, search={"method": "cma", "sigma": 0.01}, stop={"iterations": 1})
    )
    assert warm.policy().network.hidden == (7,)
    assert held_out(warm)["mean"] > -5
    with pytest.raises(raywm.InputError, match=r"policy\.init: holds a mlp"):
        launch(toy(), {"policy.init": str(first.path)})
    first.path.rename(first.path.with_name("gone"))
    assert raywm.resume(warm.path, {"stop.iterations": 2}).status()["trials"][0]["iteration"] == 2


def test_a_warm_start_from_several_trials_takes_the_winner(launch):
    first = launch(toy(seeds=[0, 1]))
    loser, winner = first.trials
    loser.update_status(best_return=-1e9)
    for source, trial in ((first, winner), (loser, loser)):
        changes = {"policy": {"init": str(source.path)}, "search": {"learning_rate": 1e-9}, "stop": {"iterations": 1}}
        expected = first.policy(trial=trial.id).parameters
        np.testing.assert_allclose(launch(toy(**changes)).policy().parameters, expected, atol=1e-6)


@pytest.mark.parametrize(("fault", "message"), [("raise", r"(?s)toys\.py.*the gearbox fell off"), ("hang", "deadline")])
def test_a_broken_environment_fails_the_run_with_its_cause(launch, fault, message):
    with pytest.raises(raywm.RunError, match=message):
        launch(toy(env=faulty(fault), resources={"deadline": 0.3}))
