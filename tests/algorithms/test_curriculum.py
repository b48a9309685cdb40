import pytest
from hypothesis import given
from hypothesis import strategies as st

import raywm
from raywm.schedules import STAIRS, Clock, KeywordSchedule
from raywm.worlds.settings import EnvSettings
from tests.algorithms.tiny import SETTINGS, tiny
from tests.helpers import column, held_out, last

RISING = {"iterations": [[0, -4], [8, 4]]}
STAGED = {"id": "toys_stages.py:Paid", "kwargs": {"pay": RISING}}
LAGGED = [("es", {"lag": 1}), ("ppo", {"lag": 1})]


@pytest.mark.parametrize(("algorithm", "changes"), [*((name, {}) for name in SETTINGS), *LAGGED])
def test_training_follows_the_schedule_and_resumes_exactly(launch, algorithm, changes):
    whole = launch(tiny(algorithm, STAGED, **changes))
    stages = column(whole, "curriculum_pay").tolist()
    assert changes or stages == [-4, -3, -2, -1]
    assert stages == sorted(stages) and stages[0] < stages[-1]
    assert column(whole, "train_info_pay").tolist() == stages
    assert set(column(whole, "eval_info_pay")) == {4}
    broken = launch(tiny(algorithm, STAGED, iterations=2, **changes))
    assert last(raywm.resume(broken.path, {"stop.iterations": 4})) == last(whole)


def test_test_episodes_play_the_last_stage(launch):
    assert held_out(launch(tiny("es", STAGED, iterations=1)))["mean"] == pytest.approx(20, abs=0.1)


def test_a_stage_lasts_until_live_episodes_have_ended(launch):
    run = launch(tiny("ppo", STAGED, iterations=5), {"env.kwargs.length": 10})
    assert column(run, "curriculum_pay").tolist() == [-4, -4, -2, -2, 0]
    assert set(column(run, "episode_length")) == {10}


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["es", "ppo"])
def test_workers_change_nothing(launch, shared_ray, algorithm):
    experiment = tiny(algorithm, STAGED, lag=1)
    assert last(launch(experiment, {"workers": 2})) == last(launch(experiment))


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"pay": {"iterations": [[5, 0], [1, 1]]}}, r"env\.kwargs\.pay: its points must come in order"),
        ({"pay": {"iterations": [[0, "low"]]}}, r"env\.kwargs\.pay: .*low"),
        ({"inputs": {"iterations": [[0, 1], [1, 2]]}}, r"env\.kwargs\.inputs: changes the shape"),
        ({"length": {"iterations": [[0, 5], [100, 10]]}}, r"(?s)env\.kwargs\.length: .*float"),
    ],
)
def test_a_schedule_that_cannot_be_followed_is_refused(launch, kwargs, message):
    with pytest.raises(raywm.InputError, match=message):
        launch(tiny("es", STAGED | {"kwargs": kwargs}))


def test_schedules_are_found_in_groups_and_wrappers():
    kwargs = {"solver": {"iterations": 5}, "wind": {"speed": RISING}}
    env = EnvSettings.parse({"id": "A", "kwargs": kwargs, "wrappers": [{"id": "B", "kwargs": {"noise": RISING}}]})
    halfway = env.at(Clock(iterations=4))
    assert halfway.kwargs == {"solver": {"iterations": 5}, "wind": {"speed": 0}}
    assert halfway.wrappers[0].kwargs == {"noise": 0}


@given(st.integers(1, 3000), st.integers(-9, 9), st.integers(-9, 9))
def test_a_keyword_takes_few_values_and_stays_near_the_line(end, first, final):
    schedule = KeywordSchedule(env_steps=((0, first), (end, final)))
    values = [schedule.at(Clock(env_steps=now)) for now in range(end + 1)]
    line = [first + (final - first) * now / end for now in range(end + 1)]
    assert len(set(values)) <= 2 * STAIRS
    assert values == pytest.approx(line, abs=abs(final - first) / STAIRS + 1e-9)
    assert type(values[0]) is type(values[-1]) is int
