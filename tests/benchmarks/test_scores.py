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
