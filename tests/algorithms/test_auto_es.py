import math
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import raywm
from raywm import InputError
from raywm.algorithms.es import attempts as rules
from raywm.algorithms.es.attempts import Attempt
from raywm.algorithms.registry import parse_experiment
from tests.helpers import column, held_out, last, toy

THREE_KEYS = {"algorithm": "es", "env": "CartPole-v1", "stop": {"iterations": 1}}


def parsed(**more):
    return parse_experiment(THREE_KEYS | more, read_inputs=True)


def reviewed(fitnesses, leads=True, linear=False, deviation=1):
    attempt = Attempt()
    for fitness in fitnesses:
        attempt = attempt.after_review(fitness, deviation, leads=leads, linear=linear)
    return attempt.number, attempt.stalls


def test_a_stall_first_refines_an_attempt_and_then_ends_it():
    assert reviewed([0, 100, 101, 101]) == (0, 0)
    assert reviewed([0, 100, 101, 101, 101]) == (0, 1)  # a gain of 1% is none
    assert reviewed([0, 100, 101, 101, 103]) == (0, 0)
    assert reviewed([0] + [100] * 7) == (0, 2)
    assert reviewed([0] + [100] * 7, linear=True) == (1, 0)


def test_a_linear_attempt_must_gain_more_than_luck_would():
    assert reviewed([0, 100, 110, 115, 119], deviation=100, linear=True) == (0, 1)
    assert reviewed([0, 100, 110, 115, 119], deviation=100) == (0, 0)


def test_an_attempt_that_found_nothing_or_is_behind_is_not_refined():
    assert reviewed([0, 0, 0, 0]) == (1, 0)
    assert reviewed([0, 100, 100, 100, 100], leads=False) == (1, 0)
    assert reviewed([math.nan] * 3) == (1, 0)


def test_only_short_noisy_episodes_are_multiplied():
    assert Attempt(noisy=True).after_generation(1250).multiplier == 4
    assert Attempt(noisy=False).after_generation(1250).multiplier == 1
    assert Attempt(noisy=True, stalls=1).after_generation(32_000).multiplier == 2


@given(st.integers(0, 20), st.integers(0, 3), st.floats(1, 1e7), st.integers(1, 5000))
def test_a_value_that_the_user_gives_never_changes(number, stalls, steps, inputs):
    settings = parsed(search={"method": "auto", "population": 6, "sigma": 0.7}, episodes=3, policy={"kind": "rnn"})
    attempt = Attempt(number, stalls, noisy=True).after_generation(steps)
    plain = settings.for_attempt(attempt, SimpleNamespace(inputs=inputs))
    assert (plain.search.population, plain.search.sigma, plain.episodes, plain.policy.kind) == (6, 0.7, 3, "rnn")


def test_only_the_mlp_that_it_chose_gets_half_the_members_and_longer_steps():
    def second_attempt(**more):
        search = parsed(**more).for_attempt(Attempt(number=1), SimpleNamespace(inputs=4)).search
        return search.population, search.learning_rate / search.sigma

    assert second_attempt() == (16, pytest.approx(0.5))
    assert second_attempt(search={"method": "auto", "population": 10}) == (10, pytest.approx(0.5))
    assert second_attempt(policy={"hidden": [8]}) == (32, pytest.approx(0.3))


def test_it_chooses_what_is_not_given():
    assert parsed().search.chooses == ("policy", "population", "sigma", "episodes")
    assert parsed(policy={"hidden": [8]}, episodes=2).search.chooses == ("population", "sigma")
    assert parsed(policy={"hidden": [8], "activation": "tanh"}).policy.activation == "tanh"


@pytest.mark.parametrize(("key", "value"), [("population", 64), ("sigma", 0.05), ("weight_decay", 0.01)])
def test_a_key_that_every_search_has_leaves_the_rest_to_it(key, value):
    search = parsed(search={key: value}).search
    assert (search.method, getattr(search, key)) == ("auto", value)
    assert set(search.chooses) == {"policy", "population", "sigma", "episodes"} - {key}


@pytest.mark.parametrize(
    ("more", "key"),
    [
        ({"search": {"learning_rate": 0.01}}, "search.learning_rate"),
        ({"search": {"rank": 1, "population": 8}}, "search.rank"),
        ({"policy": {"kind": "lstm"}}, "policy.kind"),
    ],
)
def test_a_key_that_makes_the_search_openes_is_named(more, key):
    settings = parsed(**more)
    assert settings.search.method == "openes"
    assert f"With {key} and no search.method, the search is openes" in settings.size(settings.described).notes[0]
    named = parsed(**more | {"search": {"method": "openes"}})
    assert not named.size(named.described).notes


def test_a_recorded_experiment_keeps_its_search():
    assert parse_experiment(THREE_KEYS).search.method == "openes"


def test_other_algorithms_refuse_it():
    assert parsed(algorithm="es-maml").search.method == "openes"
    with pytest.raises(InputError, match="auto is for algorithm: es"):
        parsed(algorithm="es-maml", search={"method": "auto"})


@pytest.fixture
def hasty(monkeypatch):
    """An experiment that passes through several attempts in a few seconds."""
    monkeypatch.setattr("raywm.algorithms.es.auto.REVIEW_EVERY", 2)
    monkeypatch.setattr(rules, "GENERATION_STEPS", 100)
    monkeypatch.setattr(rules, "LEAST_GAIN", 10)
    env = {"id": "toys.py:Reach", "max_steps": 4}
    return toy(env=env, policy=None, search={"method": "auto", "population": 8}, stop={"iterations": 30})


def test_it_says_and_records_its_choices_and_a_restart_loses_no_policy(launch, hasty):
    run = launch(hasty, {"eval.every": 1, "eval.episodes": 20})
    attempts = column(run, "attempt")
    assert column(run, "parameters")[attempts == 1][0] == 6
    assert column(run, "parameters")[attempts == 2][0] == 1218
    notes = run.status()["trials"][0]["notes"]
    assert any("Attempt 2 starts with policy.kind=mlp search.method=openes" in note for note in notes)
    returns = column(run, "eval_return")
    assert returns[attempts == 2][0] > returns[0]


def test_it_records_the_settings_of_the_policy_that_it_reports(launch, hasty):
    kinds = set()
    run = launch(hasty, {"stop.iterations": 1})
    for iterations in range(3, 30, 3):
        chosen = run.trial().status().chosen
        assert chosen["policy.kind"] == run.policy("last").network.settings.kind
        assert chosen["search.method"] == {"linear": "ars", "mlp": "openes"}[chosen["policy.kind"]]
        kinds.add(chosen["policy.kind"])
        run = raywm.resume(run.path, {"stop.iterations": iterations})
    assert "linear" in kinds
    first = launch(hasty, {"stop.iterations": 1})
    assert first.trial().status().chosen["search.sigma"] == column(first, "sigma")[0] != 0.1


def test_it_resumes_bit_for_bit_across_attempts(launch, hasty):
    whole = launch(hasty)
    run = launch(hasty, {"stop.iterations": 7})
    for iterations in (12, 21, 30):
        run = raywm.resume(run.path, {"stop.iterations": iterations})
    assert column(run, "attempt")[-1] > 1
    assert last(run) == last(whole)
    assert column(run, "train_return_mean").tolist() == column(whole, "train_return_mean").tolist()


def test_it_gives_the_same_bits_on_workers(launch, shared_ray):
    experiment = toy(policy=None, search={"method": "auto", "population": 8}, episodes=1, stop={"iterations": 11})
    assert last(launch(experiment, {"workers": 2})) == last(launch(experiment))


@pytest.mark.slow
def test_three_keys_learn_from_short_noisy_episodes(launch):
    run = launch({"algorithm": "es", "env": "FrozenLake-v1", "stop": {"env_steps": 3e5}, "workers": 0})
    assert held_out(run, 200)["mean"] > 0.4  # random play reaches the goal once in 70 episodes
