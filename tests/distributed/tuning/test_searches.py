"""Searches under Tune. They are few and each checks much, since a trial takes seconds to start."""

import contextlib

import numpy as np
import pytest

import raywm
from raywm.distributed.tuning.searchers import Optuna
from raywm.experiments.shipped import shipped
from raywm.runs.loading import load_plan
from raywm.runs.session import Session
from tests.distributed.tuning.watching import Listener
from tests.helpers import last, toy


def by_id(run):
    return {trial["id"]: trial for trial in run.status()["trials"]}


@pytest.mark.slow
def test_a_grid_averages_seeds_outlives_a_failure_and_names_a_winner(shared_ray, write, tmp_path):
    armed = tmp_path / "armed"
    experiment = toy(
        env={"id": "toys.py:Faulty", "max_steps": 20, "kwargs": {"fault": {"grid": ["none", "nan"]}}},
        policy={"kind": "mlp", "hidden": {"choice": [[4, 4]]}},
        seeds=[0, 1],
        workers=1,
    )
    experiment["env"]["kwargs"]["armed"] = str(armed)
    armed.touch()
    with pytest.raises(raywm.RunError, match="c0001-seed0"):
        raywm.launch(write(experiment), out=tmp_path / "search")
    run = raywm.open_run(tmp_path / "search")
    before = by_id(run)
    assert [trial["state"] for trial in before.values()] == ["done", "done", "failed", "failed"]
    best = run.ranking()[0]
    assert best["score"] == pytest.approx(np.mean([before[f"c0000-seed{seed}"]["eval_return"] for seed in (0, 1)]))

    again = raywm.launch(run.path / "code" / "winner.yaml", {"workers": 0}, tmp_path / "winner")
    for seed in (0, 1):
        assert again.policy("last", seed).to_bytes() == run.policy("last", f"c0000-seed{seed}").to_bytes()

    armed.unlink()
    finished = (run.path / "trials" / "c0000-seed0" / "status.json").stat().st_mtime_ns
    after = by_id(raywm.resume(run.path, {"workers": 0}))
    assert {trial["state"] for trial in after.values()} == {"done"}
    assert (run.path / "trials" / "c0000-seed0" / "status.json").stat().st_mtime_ns == finished


@pytest.mark.slow
def test_optuna_draws_valid_settings_under_asha_and_resumes(shared_ray, launch):
    search = {
        "method": "ars",
        "population": {"grid": [4, 8]},
        "top": {"randint": [1, 2]},
        "sigma": {"uniform": [0.05, 0.3]},
    }
    tune = {"searcher": "optuna", "samples": 3, "scheduler": "asha", "concurrent": 1}
    run = launch(toy(search=search, tune=tune, workers=1, stop={"env_steps": 900}, eval={"every": 1, "episodes": 2}))
    before = by_id(run)
    assert len(before) == 3
    after = by_id(raywm.resume(run.path, ["tune.samples=5"]))
    assert {name: after[name] for name in before} == before
    assert {trial["state"] for trial in after.values()} == {"done"}
    assert len({trial["values"]["search.sigma"] for trial in after.values()}) == 5
    for trial in run.trials:
        assert trial.metrics["sigma"][0].as_py() == trial.record().values["search.sigma"]


def test_asha_cuts_a_weak_configuration_for_good(shared_ray, write, tmp_path):
    search = {"population": 8, "learning_rate": {"grid": [0.1, 1e-9, 1e-10]}}
    tune = {"scheduler": "asha", "interval": 800, "concurrent": 1, "reduction": 2}
    experiment = toy(search=search, tune=tune, workers=1, stop={"env_steps": 4000}, eval={"every": 5, "episodes": 3})
    listener = Listener()
    run = raywm.launch(write(experiment), out=tmp_path / "run", progress=listener)
    strong, *weak = by_id(run).values()
    assert (strong["reason"], strong["env_steps"]) == ("env_steps", 4000)
    assert weak[0]["reason"] == "scheduler" and weak[0]["env_steps"] < 4000
    assert run.ranking()[0]["configuration"] == "c0000"
    # The cut shows at once, and not only when the search has ended.
    assert listener.shown.index(("c0001-seed0", "done")) < listener.shown.index(("c0002-seed0", "running"))
    with contextlib.closing(Session.reopen(run, ["stop.env_steps=4800"])) as session:
        session.record_changes()
        unfinished = [trial.id for trial in session.unfinished()]
    assert strong["id"] in unfinished
    assert weak[0]["id"] not in unfinished


def test_optuna_draws_again_when_settings_do_not_fit_together(write, tmp_path):
    search = {"method": "ars", "population": {"randint": [4, 40]}}
    plan = load_plan(write(toy(search=search, workers=1, tune={"searcher": "optuna", "samples": 30})))
    session = Session.create(plan, tmp_path / "run")
    searcher = Optuna(session)
    for index in range(30):
        population = searcher.suggest(str(index))["search.population"]
        assert population % 2 == 0
        searcher.on_trial_complete(str(index), {"score": -abs(population - 20)})
    assert searcher.suggest("more") == Optuna.FINISHED
    session.close()


def test_a_search_without_ray_gives_each_configuration_its_own_result(launch):
    run = launch(toy(search={"population": 8, "sigma": {"grid": [0.05, 0.2]}}))
    alone = launch(toy(search={"population": 8, "sigma": 0.2}))
    assert run.policy("last", "c0001-seed0").to_bytes() == alone.policy("last").to_bytes()
    assert last(alone) != last(launch(toy(search={"population": 8, "sigma": 0.05})))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": {"grid": [0, 1]}}, "Use seeds"),
        ({"search": {"sigma": {"loguniform": [0, 1]}}}, "0 < low < high"),
        ({"search": {"sigma": {"uniform": [0.1]}}}, "two numbers"),
        ({"search": {"population": {"uniform": [4, 8]}}}, "search.population"),
        ({"search": {"population": {"grid": [4, 7]}}}, "must be even"),
        ({"tune": {"samples": 3}}, "nothing to search"),
        (
            {"policy": {"kind": {"grid": ["linear", "mlp"]}}, "tune": {"scheduler": "pbt", "interval": 9}},
            "cannot mutate",
        ),
    ],
)
def test_a_bad_search_is_refused(write, changes, message):
    with pytest.raises(raywm.InputError, match=message):
        load_plan(write(toy(workers=1, **changes))).check()


@pytest.mark.parametrize("name", [name for name in shipped() if name.startswith("search-")])
def test_a_shipped_search_has_valid_configurations(name):
    plan = load_plan(name)
    assert plan.count > 1
    for values in plan.configurations():
        assert plan.settings(values).algorithm == name.removeprefix("search-")
