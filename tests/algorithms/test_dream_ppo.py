import numpy as np
import pytest

import raywm
from raywm.algorithms.ppo.losses import advantages
from raywm.algorithms.registry import parse_experiment
from raywm.worlds.learned.latent import DreamWorld
from tests.algorithms.test_world_models import CHASE as SEARCHED
from tests.algorithms.test_world_models import TINY as SEARCHED_TINY
from tests.algorithms.test_world_models import last
from tests.helpers import column, held_out

THREE_KEYS = {key: SEARCHED[key] for key in ("algorithm", "env", "stop")}
CHASE = {key: value for key, value in SEARCHED.items() if key not in ("search", "episodes")}
CHASE |= {"learner": "ppo", "rounds": {"count": 1}, "dream": {"max_steps": 8}}
TINY = {key: value for key, value in SEARCHED_TINY.items() if key not in ("search.population", "episodes")}
TINY |= {"ppo.dreams": 300, "dream.max_steps": 3}


def test_an_ending_counts_by_its_chance():
    rewards, values, next_values = np.array([[[1.0], [2.0]], [[3.0], [4.0]], [[4.0], [10.0]]])
    endings = np.array([[0.25], [0.5]])
    # The last error is 2 + 0.9 * 0.5 * 10 - 4 = 2.5, and the first is 1 + 0.9 * 0.75 * 4 - 3 = 0.7.
    expected = [0.7 + 0.9 * 0.8 * 0.75 * 2.5, 2.5]
    assert advantages(rewards, values, next_values, endings, 1 - endings, 0.9, 0.8)[:, 0] == pytest.approx(expected)


def test_ppo_brings_its_own_network_and_no_search():
    settings = parse_experiment(THREE_KEYS | {"learner": "ppo"}, read_inputs=True)
    assert (settings.policy.kind, settings.policy.hidden, settings.ppo.epochs) == ("mlp", (64, 64), 2)
    assert not any(settings.idle().values())
    assert settings.model_copy(update={"episodes": 4}).idle()["episodes"] == "learner: search"


@pytest.mark.slow
def test_ppo_learns_in_the_dream_only_if_m_is_trained(launch):
    trained = launch(CHASE, {"stop.iterations": 60})
    untrained = launch(CHASE, {"data": str(trained.path), "world_model.memory.batches": 0, "stop.iterations": 50})
    assert held_out(trained)["mean"] > max(17, held_out(untrained, which="last")["mean"] + 3)


def test_rounds_resume_bit_for_bit(launch):
    settings = TINY | {"rounds": {"count": 2, "generations": 2, "share": 1}}
    whole, pieces = (launch(CHASE, settings | {"stop.iterations": iterations}) for iterations in (12, 5))
    for iterations in (7, 11, 12):
        raywm.resume(pieces.path, {"stop.iterations": iterations})
    assert last(pieces) == last(whole)
    assert column(whole, "imagined_steps")[-1] == 4 * 300 * 3


@pytest.mark.slow
def test_workers_give_the_same_bits(launch, shared_ray):
    assert last(launch(CHASE, TINY | {"workers": 2})) == last(launch(CHASE, TINY))


def test_a_saved_controller_is_kept_while_the_critic_catches_up(launch):
    first = launch(CHASE, TINY)
    unsaid = {key: value for key, value in CHASE.items() if key not in ("frames", "world_model")}
    given = {"world_model": {"from": str(first.path)}, "policy": {"init": str(first.path)}}
    second = launch(unsaid | given, {"stop.iterations": 2, "eval.episodes": 2})
    assert first.policy().parameters[-1] != 0
    assert second.policy("last").parameters == pytest.approx(first.policy().parameters)


def test_dreams_that_break_down_are_left_out_and_all_of_them_stop_the_run(launch, monkeypatch):
    imagine = DreamWorld.imagine
    broken = slice(1, None)

    def breaking(world, actions):
        rewards, *endings = imagine(world, actions)
        rewards[broken] = np.nan
        return rewards, *endings

    monkeypatch.setattr(DreamWorld, "imagine", breaking)
    assert column(launch(CHASE, TINY), "imagined_steps")[-1] == 2 * 2 * 3  # Generations, blocks and steps.
    broken = slice(None)
    with pytest.raises(raywm.RunError, match="Every dream gave NaN"):
        launch(CHASE, TINY)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"world": "real"}, "only in the dream"),
        ({"policy.kind": "lstm"}, "no recurrent network"),
        ({"ppo.dreams": 10**6, "dream.max_steps": 10**5}, "dreamt steps"),
    ],
)
def test_what_ppo_cannot_do_is_refused(launch, changes, message):
    with pytest.raises(raywm.InputError, match=message):
        launch(CHASE, TINY | changes)
