import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import raywm
from raywm.runs.metrics import MetricsLog
from tests.helpers import toy


def read(folder):
    events = EventAccumulator(str(folder), {"scalars": 0}).Reload()
    return {tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_every_metric_is_there_against_real_steps_after_a_resume(launch):
    run = raywm.resume(launch(toy(eval={"every": 3, "episodes": 2})).path, {"stop.iterations": 7})
    table, scalars = run.trials[0].metrics, read(run.trials[0].path)
    assert set(scalars) == set(table.column_names) > {"sigma", "eval_return"}
    assert len(scalars["sigma"]) == 7
    for name, points in scalars.items():
        rows = [(row["env_steps"], row[name]) for row in table.to_pylist() if row[name] is not None]
        np.testing.assert_allclose(points, rows, rtol=1e-6)


def test_rows_that_are_computed_again_replace_the_lost_ones(tmp_path):
    for start, values in ((0, [1.0, 2.0, 3.0]), (1, [20.0, 30.0])):
        log = MetricsLog(tmp_path, start, start * 2**33)
        for iteration, value in enumerate(values, start + 1):
            log.add({"iteration": iteration, "env_steps": iteration * 2**33, "loss": value, "stage": "fit"})
        log.close()
    assert read(tmp_path)["loss"] == [(2**33, 1.0), (2**34, 20.0), (3 * 2**33, 30.0)]
