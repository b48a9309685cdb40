"""Generations that overlap, and what `auto` does on a costly simulator."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import raywm
from raywm import InputError
from raywm.algorithms.base import Host
from raywm.algorithms.es import attempts
from raywm.algorithms.registry import parse_experiment
from raywm.rollouts.pool import LocalPool
from raywm.schedules import Clock
from tests.helpers import column, last, toy

PENDULUM = {"algorithm": "es", "env": {"id": "Pendulum-v1", "max_steps": 3}, "stop": {"iterations": 99}}


def built(workers=1, **more):
    """The pool runs a job as it is submitted, and claims to have this many workers."""
    pool = LocalPool()
    pool.workers = workers
    return parse_experiment(PENDULUM | more, read_inputs=True).build(Host(pool, None))


def trained(algorithm, iterations):
    steps = [algorithm.iterate(Clock(iteration)).env_steps for iteration in iterations]
    return steps, algorithm.policy().parameters.tobytes()


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr("raywm.algorithms.es.auto.COSTLY_REVIEW_EVERY", 4)
    monkeypatch.setattr(attempts, "PATIENCE", 1)
    monkeypatch.setattr(attempts, "LEAST_GAIN", 10)


@pytest.mark.parametrize(
    ("seconds", "more", "expected"),
    [
        (0.01, {}, (True, 3)),
        (1e-4, {}, (False, 0)),
        (None, {}, (False, 0)),
        (0.01, {"search": {"costly": False}}, (False, 0)),
        (1e-4, {"search": {"costly": True}}, (True, 3)),
        (0.01, {"lag": 1}, (True, 1)),
    ],
)
def test_the_cost_of_a_step_is_judged_once_and_recorded(seconds, more, expected):
    recorded = parse_experiment(PENDULUM | more, read_inputs=True).fitted_to(seconds).dump()
    assert (recorded["search"]["costly"], recorded["lag"]) == expected
    for elsewhere in (1e-6, 1.0):
        assert parse_experiment(recorded).fitted_to(elsewhere).dump() == recorded


def test_a_named_search_overlaps_only_on_request():
    assert parse_experiment(PENDULUM).fitted_to(1.0).lag == 0
    with pytest.raises(InputError, match="lag: cma needs each generation's scores"):
        parse_experiment(PENDULUM | {"search": {"method": "cma"}, "lag": 1})


def test_costly_generations_and_reviews_stay_small():
    steps, _ = trained(built(search={"costly": True}), range(6))
    assert steps == [96, 96, 96, 96 + 48, 96, 96]
    assert trained(built(), range(2))[0] == [96 + 96, 16 * 96]


def test_overlapping_generations_have_work_for_more_workers():
    def jobs(lag):
        experiment = parse_experiment(PENDULUM | {"lag": lag})
        return experiment.size(experiment.described).jobs

    assert jobs(3) == 4 * jobs(0)


def test_a_generation_is_drawn_around_the_mean_of_lag_generations_ago():
    algorithm = built(workers=2, search={"method": "ars", "population": 4}, lag=2)
    means = []
    centres = []
    for _ in range(5):
        means.append(algorithm.evolution.search.mean)
        algorithm.play_ahead()
        centres.append(algorithm.state()["ahead"][0]["evolution"]["search"]["mean"])
        algorithm.step()
    assert np.array_equal(centres, [means[index] for index in (0, 1, 1, 1, 2)])
    assert not np.array_equal(means[0], means[1])


def test_steps_played_ahead_are_counted_at_the_end():
    for workers, unused in ((1, 0), (4, 3 * 96 + 48)):
        algorithm = built(workers, search={"costly": True})
        trained(algorithm, range(2))
        assert (algorithm.finish(), algorithm.finish()) == (unused, 0)


def test_no_generation_is_played_beyond_the_last_iteration():
    algorithm = built(4, search={"method": "ars"}, lag=3, stop={"iterations": 3})
    trained(algorithm, range(3))
    assert algorithm.finish() == 0


@settings(max_examples=8, deadline=None)
@given(lag=st.integers(1, 3), pause=st.integers(1, 5), method=st.sampled_from(["openes", "ars", "pgpe"]))
def test_a_resume_and_the_workers_change_no_bit(lag, pause, method):
    more = {"search": {"method": method, "population": 4}, "lag": lag, "train_steps": {"iterations": [[0, 1], [4, 3]]}}
    first = built(4, **more)
    before, _ = trained(first, range(pause))
    second = built(4, **more)
    second.load(first.state())
    after, parameters = trained(second, range(pause, 6))
    assert (before + after, parameters) == trained(built(**more), range(6))


def test_auto_resumes_in_the_middle_of_a_review_and_across_attempts(launch, hasty):
    env = {"id": "toys.py:Reach", "max_steps": 3}
    experiment = toy(env=env, policy=None, search={"method": "auto", "population": 4, "costly": True})
    whole = launch(experiment, {"stop.iterations": 24})
    run = launch(experiment, {"stop.iterations": 2})
    for iterations in (7, 11, 12, 24):
        run = raywm.resume(run.path, {"stop.iterations": iterations})
    assert column(whole, "attempt")[-1] > 1
    assert last(run) == last(whole)
    assert column(run, "env_steps").tolist() == column(whole, "env_steps").tolist()


def test_auto_gives_the_same_steps_and_bits_when_it_plays_ahead(hasty):
    search = {"population": 4, "costly": True}
    assert trained(built(4, search=search), range(24)) == trained(built(1, search=search), range(24))


def test_it_gives_the_same_bits_on_workers(launch, shared_ray):
    experiment = toy(policy=None, search={"method": "auto", "population": 8, "costly": True}, stop={"iterations": 6})
    assert last(launch(experiment, {"workers": 2})) == last(launch(experiment))
