import pytest

import raywm
from tests.algorithms.test_world_models import CHASE, TINY
from tests.algorithms.tiny import SETTINGS, tiny
from tests.helpers import column, last

PAID = "toys_stages.py:Paid"


@pytest.mark.parametrize("algorithm", SETTINGS)
def test_validation_plays_its_own_environment_and_leaves_training_alone(launch, algorithm):
    experiment = tiny(algorithm, PAID, iterations=3)
    held_out = launch(experiment, {"eval.env.kwargs.pay": 10, "eval.env.max_steps": 3, "test.env.kwargs.pay": 20})
    assert column(held_out, "eval_return") == pytest.approx(30, abs=0.1)
    assert set(column(held_out, "train_info_pay")) == {0}
    assert last(held_out) == last(launch(experiment))


@pytest.mark.parametrize("key", ["eval.env", "test.env"])
@pytest.mark.parametrize(("keyword", "cause"), [("inputs", "shape of the observation space"), ("wage", "wage")])
def test_an_environment_that_the_policy_cannot_play_is_refused(launch, key, keyword, cause):
    with pytest.raises(raywm.InputError, match=cause):
        launch(tiny("es", PAID), {f"{key}.kwargs.{keyword}": 2})


def test_world_models_validate_in_their_own_environment(launch):
    plain = launch(CHASE, TINY)
    short = launch(CHASE, TINY | {"eval.env.max_steps": 2})
    assert column(short, "eval_steps")[-1] < column(plain, "eval_steps")[-1]
    assert last(short) == last(plain)
