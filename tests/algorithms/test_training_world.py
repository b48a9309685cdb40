"""The shortcuts that ES may take in training, and never in validation."""

import numpy as np
import pytest

import raywm
from raywm.algorithms.registry import parse_experiment
from raywm.errors import InputError
from raywm.models.inference import LocalModels
from raywm.schedules import Clock
from tests.helpers import column, last, toy

HOPPER = {"id": "Hopper-v5", "max_steps": 30}


def after_ten_steps(spec):
    world = spec.open(LocalModels())
    world.reset(np.array([3]), np.array([3]))
    return [world.step(np.full((1, 3), 0.1))[0].copy() for _ in range(10)][-1]


@pytest.mark.parametrize("integrator", ["euler", "implicitfast"])
def test_another_integrator_stays_close_and_leaves_the_real_world_alone(integrator):
    settings = parse_experiment(toy(env=HOPPER, train_integrator=integrator))
    described = settings.describe()
    real = after_ten_steps(described.world)
    cheap = after_ten_steps(settings.training_world(described, Clock()))
    assert 0 < np.abs(cheap - real).max() < 0.2
    assert np.array_equal(after_ten_steps(described.world), real)


def test_training_takes_the_shortcuts_and_validation_does_not(launch):
    still = {"search": {"method": "ars", "population": 4, "learning_rate": 1e-30}, "stop": {"iterations": 1}}
    plain = launch(toy(env=HOPPER, train_steps=5, **still))
    cheap = launch(toy(env=HOPPER, train_steps=5, train_integrator="euler", **still))
    assert column(cheap, "env_steps") == [4 * 5]
    assert column(cheap, "train_return_mean") != column(plain, "train_return_mean")
    assert column(cheap, "eval_return") == column(plain, "eval_return")
    assert column(cheap, "eval_return")[0] > 20


def test_an_integrator_is_refused_where_no_mujoco_batch_runs(launch):
    with pytest.raises(InputError, match=r"train_integrator.*tuned path for MuJoCo"):
        launch(toy(train_integrator="euler"))


def test_the_cut_grows_at_each_generation_up_to_the_whole_episode(launch):
    env = {"id": "Pendulum-v1", "max_steps": 12}
    search = {"method": "ars", "population": 4}
    run = launch(toy(env=env, search=search, train_steps={"iterations": [[0, 5], [5, 20]]}, stop={"iterations": 4}))
    assert column(run, "episode_length").tolist() == [5, 8, 11, 12]


def test_a_resumed_run_goes_on_from_the_cut_that_it_had_reached(launch):
    env = {"id": "Pendulum-v1", "max_steps": 20}
    experiment = toy(env=env, train_steps={"iterations": [[0, 5], [5, 20]]}, stop={"iterations": 4})
    resumed = raywm.resume(launch(experiment, {"stop.iterations": 2}).path, {"stop.iterations": 4})
    assert column(resumed, "episode_length").tolist() == [5, 8, 11, 14]
    assert last(resumed) == last(launch(experiment))


def test_rewards_are_clipped_in_training_only(launch):
    env = {"id": "MountainCar-v0", "max_steps": 10}
    run = launch(toy(env=env, reward_clip=[-0.25, None], stop={"iterations": 1}))
    assert (column(run, "train_return_mean"), column(run, "eval_return")) == ([-2.5], [-10])
    with pytest.raises(InputError, match="reward_clip: needs a low below a high"):
        parse_experiment(toy(reward_clip=[1, -1]))


def test_the_step_size_follows_a_schedule(launch):
    def parameters(rate, iterations):
        search = {"method": "ars", "population": 4, "learning_rate": rate}
        return launch(toy(search=search, stop={"iterations": iterations})).policy("last").parameters

    falling = {"iterations": [[0, 0.1], [1, 1e-12]]}
    assert parameters(falling, 3) == pytest.approx(parameters(0.1, 1))
    assert parameters(falling, 3) != pytest.approx(parameters(0.1, 3))
