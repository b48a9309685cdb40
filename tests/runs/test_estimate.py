import pytest

from raywm.runs.estimate import estimate
from raywm.runs.loading import load_plan

PENDULUM = {"env": "Pendulum-v1", "workers": 0, "stop": {"iterations": 3}}
ES = {"algorithm": "es", "search": {"method": "openes", "population": 4}}
WORLD_MODELS = {"algorithm": "world-models", "env": {"id": "toys_pixels.py:Chase", "max_steps": 20}, "workers": 0}


@pytest.mark.parametrize(
    ("changes", "iteration_steps"),
    [
        (ES, 4 * 200),
        (ES | {"train_steps": 50}, 4 * 50),
        (ES | {"train_steps": 500}, 4 * 200),
        ({"algorithm": "sac", "iteration_steps": 30}, 30),
        ({"algorithm": "td3", "iteration_steps": 30}, 30),
        ({"algorithm": "mppve", "refit_every": 125}, 125),
    ],
)
def test_the_time_follows_an_iterations_real_steps(write, changes, iteration_steps):
    found = estimate(load_plan(write(PENDULUM | changes)), cpus=2)
    assert found.seconds * found.steps_per_second == pytest.approx(3 * iteration_steps)


@pytest.mark.parametrize(("stop", "seconds"), [({"iterations": 500}, None), ({"iterations": 500, "minutes": 90}, 5400)])
def test_world_models_iterations_are_not_timed_as_real_episodes(write, stop, seconds):
    assert estimate(load_plan(write(WORLD_MODELS | {"stop": stop})), cpus=2).seconds == seconds
