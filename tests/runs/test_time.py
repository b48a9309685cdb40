"""What happens while a trial waits: validations beside training, the progress bar, and the time limit."""

import math
from types import SimpleNamespace

import pytest

import raywm
from raywm.algorithms import base
from raywm.rollouts import pool
from raywm.runs import time_limit, trial
from raywm.runs.progress import Progress
from raywm.runs.watchers.status_table import cells
from raywm.worlds.real.gymnasium import GymWorld
from tests.control import tiny
from tests.helpers import column, last, toy


class Statuses(Progress):
    def __init__(self):
        super().__init__()
        self.seen = []

    def update(self, status):
        super().update(status)
        self.seen.append(self.latest[status.id])


@pytest.fixture
def slow_steps(monkeypatch):
    """The trial's clock moves only when the environment steps, by 2 s in an episode."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    step = GymWorld.step

    def slow_step(self, actions):
        clock.now += 0.1 * len(actions)
        return step(self, actions)

    monkeypatch.setattr(GymWorld, "step", slow_step)
    for module in (base, trial, pool):
        monkeypatch.setattr(module, "time", clock)


@pytest.mark.parametrize("algorithm", ["es", "cem-rl"])
def test_a_long_iteration_shows_its_progress_and_is_given_up_in_time(slow_steps, write, launch, tmp_path, algorithm):
    # A generation takes 48 s.
    shared = {"env": {"id": "toys.py:Reach"}, "search": {"population": 24}, "eval": {"episodes": 2}}
    experiment = toy(**shared) if algorithm == "es" else tiny(algorithm, **shared)
    progress = Statuses()
    run = raywm.launch(write(experiment), {"stop.minutes": 1}, tmp_path / "a", progress=progress)
    (status,) = run.statuses()
    assert (status.state, status.reason, status.iteration) == ("done", "minutes", 1)
    assert abs(status.seconds - 60) <= 10
    assert status.eval_return is not None
    assert any(cells(each)["state"].startswith("[###") for each in progress.seen)
    assert raywm.resume(run).statuses()[0].seconds == status.seconds
    raywm.resume(run, {"stop.minutes": None, "stop.iterations": 2})
    assert last(run) == last(launch(experiment, {"stop.iterations": 2}))


@pytest.mark.parametrize("validation", [0, 5, 25, 500])
@pytest.mark.parametrize("seconds", [30, 60, 3600])
def test_the_last_validation_is_planned_for(seconds, validation):
    limit = time_limit.TimeLimit(seconds, validation=validation)
    slack = max(10, seconds / 10)
    assert seconds - slack <= limit.training_ends + validation
    assert limit.training_ends < limit.iteration_given_up < limit.validation_given_up < seconds + slack
    assert time_limit.TimeLimit(validation=validation).iteration_given_up == math.inf


def test_a_validation_beside_training_changes_no_row_and_no_policy(launch, monkeypatch):
    experiment = toy(stop={"iterations": 9}, eval={"episodes": 3, "every": 3})
    waited = launch(experiment)
    asked = []
    monkeypatch.setattr(base.Algorithm, "validation_is_done", lambda self: asked.append(self.clock.iterations))
    beside = launch(experiment)
    assert set(asked) == {2, 3, 4, 5, 6, 7, 8}
    for name in ("iteration", "eval_return", "eval_steps", "train_return_mean"):
        assert beside.metrics[name] == waited.metrics[name]
    assert column(beside, "eval_steps").tolist() == [0, 0, 60, 60, 60, 120, 120, 120, 180]
    assert beside.policy().to_bytes() == waited.policy().to_bytes()
