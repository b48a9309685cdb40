import argparse

import raywm
from benchmarks import scores
from tests.helpers import column, toy


def test_a_run_that_was_cut_short_goes_on_and_keeps_its_time(write, tmp_path):
    experiment = write(toy(stop={"iterations": 2}))
    folder = raywm.launch(experiment, {"seed": 3}, tmp_path / "seed3").path
    given = argparse.Namespace(experiment=str(experiment), overrides=["stop.iterations=4"], episodes=2, which="last")

    measured = scores.measure(given, 3, folder)

    run = raywm.open_run(folder)
    assert column(run, "iteration").tolist() == [1, 2, 3, 4]
    assert measured["env_steps"] == column(run, "env_steps")[-1]
    assert measured["command_seconds"] > measured["seconds"] > column(run, "seconds")[1]


def test_a_search_is_scored_by_its_winner_and_pays_for_every_trial(write, tmp_path):
    experiment = write(toy(seeds=[0, 1], search={"sigma": {"grid": [1e-6, 0.3]}}))
    given = argparse.Namespace(experiment=str(experiment), overrides=[], episodes=2, which="best")
    measured = scores.measure(given, 1, tmp_path / "search")

    run = raywm.open_run(tmp_path / "search")
    assert [trial.id for trial in run.trials] == ["c0000-seed2", "c0000-seed3", "c0001-seed2", "c0001-seed3"]
    assert measured["env_steps"] == 4 * run.trial().status().env_steps
    assert measured["mean"] == run.evaluate(2)["mean"]
