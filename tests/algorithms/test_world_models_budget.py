"""How World Models cuts its stages down to `stop`."""

import numpy as np

import raywm
from raywm.algorithms.registry import parse_experiment
from raywm.algorithms.world_models import budget
from raywm.data.episode import Episode
from raywm.runs.loading import load_plan
from tests.algorithms.test_world_models import CHASE, TINY, last, notes
from tests.helpers import column, held_out


def test_a_budget_that_ends_before_evolution_is_pointed_out_and_leaves_a_policy(launch, write):
    settings = TINY | {"stop.iterations": 2}
    _, sizing = load_plan(write(CHASE), settings).check()
    assert "stop.iterations is 2, and the stages before evolution take 4" in sizing.notes[-1]
    assert held_out(launch(CHASE, settings), 1)["lengths"] == [6]


def test_auto_collection_takes_half_of_a_short_budget_and_its_choice_repeats_the_run(launch):
    settings = TINY | {"world": "real", "collect": {"episodes": "auto"}, "stop": {"iterations": 99, "env_steps": 240}}
    run = launch(CHASE, settings)
    assert (column(run, "episodes")[-1], column(run, "stage")[-1]) == (120 / 6, "evolve")
    assert any("collect.episodes=20 " in note for note in notes(run))
    assert run.trial().status().chosen["collect.episodes"] == 20
    assert last(launch(CHASE, settings | {"collect": {"episodes": 20}})) == last(run)


def test_a_budget_that_cuts_nothing_changes_nothing(launch):
    settings = TINY | {"collect": {"episodes": "auto"}, "env.max_steps": 2, "stop": {"iterations": 2}}
    plain = launch(CHASE, settings)
    budgeted = launch(CHASE, settings | {"stop.env_steps": 10**9})
    assert column(budgeted, "episodes").tolist() == column(plain, "episodes").tolist() == [32, 64]


def test_the_budget_counts_the_workers_that_the_pool_has(monkeypatch):
    monkeypatch.setattr(budget, "_seconds_a_batch", lambda *_: (1e-9, 1e-9))
    given = CHASE | {"collect": {}, "stop": {"minutes": 1}, "workers": "auto", "resources": {"threads": 4}}
    first = [Episode(np.zeros((2, 16, 16, 3)), np.zeros((1, 2)), np.zeros(1), False)] * 8
    cost = budget.EpisodeCost(steps=1, seconds=0.999)
    fitted = [budget.fit_to_budget(parse_experiment(given), None, first, cost, workers) for workers in (1, 10)]
    assert [lengths.episodes for lengths in fitted] == [12, 120]


def test_auto_batches_fit_the_minutes_once_and_a_given_number_wins(launch, monkeypatch):
    monkeypatch.setattr("raywm.algorithms.world_models.budget._seconds_a_batch", lambda *_: (30.0, 60.0))
    settings = TINY | {"world_model.vae.batches": "auto", "stop": {"minutes": 10, "iterations": 1}}
    run = launch(CHASE, settings)
    assert any("episodes=3 world_model.vae.batches=6 world_model.memory.batches=3." in note for note in notes(run))
    raywm.resume(run.path, {"stop.minutes": 100, "stop.iterations": 6})
    assert last(run) == last(launch(CHASE, TINY | {"world_model.vae.batches": 6}))


def test_timing_the_batches_leaves_the_trial_as_it_would_be(launch):
    settings = TINY | {"world_model.vae.batches": 3, "collect.episodes": "auto", "stop.minutes": 1e-9}
    run = launch(CHASE, settings)
    raywm.resume(run.path, {"stop.minutes": 10})
    assert last(run) == last(launch(CHASE, TINY | {"collect.episodes": 8})) != last(launch(CHASE, TINY))
