import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from ray import tune
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.callbacks import RLlibCallback

import raywm
from raywm.errors import InputError
from raywm.rllib import CEMRL, MPPVE, CEMRLConfig, MPPVEConfig, options
from raywm.rllib.episodes import from_rllib, to_rllib
from raywm.schedules import Clock, rate_at
from tests import toys, toys_control
from tests.control import SETTINGS, build, tiny
from tests.helpers import column, last

pytestmark = pytest.mark.usefixtures("shared_ray")
BOTH = pytest.mark.parametrize("name", ["cem-rl", "mppve"])


def configure(name, env=toys_control.Ledge, **given):
    config = {"cem-rl": CEMRLConfig, "mppve": MPPVEConfig}[name]()
    return config.environment(env, **given).training(**SETTINGS[name]).evaluation(evaluation_duration=2)


@pytest.fixture
def start():
    started = []

    def keep(algorithm):
        started.append(algorithm if isinstance(algorithm, Algorithm) else algorithm.build_algo())
        return started[-1]

    yield keep
    for algorithm in started:
        algorithm.stop()


def parameters(algorithm):
    return algorithm.export_policy().parameters.tobytes()


@BOTH
def test_train_evaluate_and_restore(name, start, tmp_path):
    config = configure(name).debugging(seed=3).evaluation(evaluation_interval=3)
    algorithm = start(config.training(target_entropy=-1) if name == "mppve" else config)
    results = [algorithm.train() for _ in range(3)]
    assert ["evaluation" in result for result in results] == [False, False, True]
    sampled = [result["env_runners"]["num_env_steps_sampled"] for result in results]
    assert results[-1]["num_env_steps_sampled_lifetime"] == sum(sampled) > 0
    assert 0 < results[-1]["env_runners"]["episode_return_mean"] < results[-1]["env_runners"]["episode_len_mean"]
    assert results[-1]["learners"]["default_policy"]["critic_loss"] > 0
    assert results[-1]["evaluation"] == algorithm.evaluate()

    restored = start(Algorithm.from_checkpoint(algorithm.save_to_path(tmp_path / "saved")))
    assert type(restored) is {"cem-rl": CEMRL, "mppve": MPPVE}[name]
    seen = {"obs": torch.tensor([[0.3], [-0.7]])}
    wanted = [algorithm.export_policy().act(each) for each in seen["obs"].numpy()]
    np.testing.assert_allclose(restored.get_module().forward_inference(seen)["actions"], wanted, atol=1e-5)
    assert (restored.get_module().forward_exploration(seen)["actions"] - 2).abs().max() <= 2
    mine, theirs = algorithm.train(), restored.train()
    assert mine["env_runners"] == theirs["env_runners"] and theirs["training_iteration"] == 4
    twin = build(name, seed=3, steps=4, **({"target_entropy": -1} if name == "mppve" else {}))
    assert parameters(restored) == parameters(algorithm) == twin.policy().parameters.tobytes()


def test_nothing_is_left_in_the_home_folder(start, tmp_path, monkeypatch):
    monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(tmp_path / "ray_results"))
    start(configure("cem-rl")).train()
    assert list(tmp_path.iterdir()) == []


def test_every_way_to_name_an_environment(start):
    tune.register_env("ledge", lambda config: toys_control.Configured(config))
    gym.register("RaywmLedge-v0", toys_control.Ledge)
    for env in ("ledge", "RaywmLedge-v0", "tests.toys_control:Ledge", toys_control.Ledge, toys_control.Configured):
        result = start(configure("cem-rl", env, env_config={"length": 1})).train()
        assert result["env_runners"]["episode_len_mean"] == 1
    result = start(configure("mppve", toys.Untidy, max_steps=7).evaluation(evaluation_interval=1)).train()
    assert result["evaluation"]["env_runners"]["episode_len_mean"] == 7


def test_rollout_actors_get_a_registered_environment_and_change_no_number(start):
    tune.register_env("short ledge", lambda config: toys_control.Ledge(**config))
    config = configure("mppve", "short ledge", env_config={"length": 9})
    here, there = start(config), start(config.env_runners(num_env_runners=1))
    for _ in range(3):
        here.train(), there.train()
    assert there.core.pool.health().metrics["worker_use"] > 0
    assert parameters(here) == parameters(there) and here.evaluate() == there.evaluate()


def test_callbacks(start, tmp_path):
    calls = []

    class Watch(RLlibCallback):
        def on_algorithm_init(self, *, algorithm, **kwargs):
            calls.append(("init", algorithm.config.seed))

        def on_episode_end(self, *, episode, metrics_logger, **kwargs):
            calls.append(("episode", episode.get_return()))
            metrics_logger.log_value("longest", len(episode), reduce="max")

        def on_train_result(self, *, result, **kwargs):
            evaluated = result["evaluation"]["env_runners"]
            calls.append(("result", result["env_runners"]["longest"], evaluated["longest"]))

    config = configure("cem-rl", toys_control.Counter).debugging(seed=5).evaluation(evaluation_interval=1)
    start(config.callbacks(Watch, on_evaluate_end=lambda **given: calls.append(("evaluated", 0)))).train()
    assert calls == [("init", 5), *[("episode", 15)] * (4 + 2), ("evaluated", 0), ("result", 5, 5)]


def test_a_termination_rule_that_nothing_reads_is_remarked_on(start):
    with pytest.warns(UserWarning, match="terminated has no effect"):
        start(configure("cem-rl", terminated="rules:fell"))


class Stepwise(RLlibCallback):
    def on_episode_step(self, **kwargs):
        raise AssertionError("never called")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config: config.training(plan_lenght=2), "Did you mean plan_length"),
        (lambda config: config.update_from_dict({"plan_lenght": 2}), "Did you mean plan_length"),
        (lambda config: config.training(dynamics={"elite": 1}), r"dynamics\.elite"),
        (lambda config: config.training(lr=0.1), "actor_lr and critic_lr"),
        (lambda config: config.learners(num_learners=2), "num_learners: is an RLlib option"),
        (lambda config: config.environment(clip_rewards=True), "clip_rewards"),
        (lambda config: config.rl_module(model_config={"fcnet_hiddens": [8]}), "policy and critic"),
        (lambda config: config.framework("tf2"), "framework"),
        (lambda config: config.callbacks(Stepwise), "on_episode_step"),
        (lambda config: config.callbacks(lambda: Stepwise()), "on_episode_step"),
        (lambda config: config.callbacks(on_episode_start=print), "on_episode_start: .* takes .*on_episode_end"),
        (lambda config: config.update_from_dict({"lr": 0.001}), "actor_lr and critic_lr"),
        (lambda config: config.update_from_dict({"num_env_runner": 2}), "Did you mean num_env_runners"),
        (lambda config: config.training(seed=1), r"Give it to debugging\(\)"),
        (lambda config: config.env_runners(num_envs_per_env_runner=4).training(envs=3), "makes 4 live episodes"),
        (lambda config: config.evaluation(evaluation_config={"explore": True}), "evaluation_config"),
        (lambda config: config.learners(num_gpus_per_learner=2), "num_gpus_per_learner"),
        (lambda config: config.evaluation(evaluation_duration="auto"), "evaluation_duration"),
        (lambda config: config.env_runners(num_env_runners=99), "num_env_runners: wants 99"),
        (lambda config: config.environment("CartPole-v1"), "bounded Box"),
        (lambda config: config.environment("Hoper-v5"), "Did you mean Hopper-v5"),
    ],
)
def test_what_is_not_honoured_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        change(configure("mppve")).build_algo()


def test_a_plain_tuner(tmp_path):
    config = configure("cem-rl", "Pendulum-v1", max_steps=10).training(n_grad=tune.grid_search([2]))
    run = tune.RunConfig(stop={"training_iteration": 2}, storage_path=str(tmp_path), verbose=0)
    (result,) = tune.Tuner(CEMRL, param_space=config.env_runners(num_env_runners=1), run_config=run).fit()
    assert result.error is None
    assert result.metrics["num_env_steps_sampled_lifetime"] == 80
    assert result.metrics["learners"]["default_policy"]["critic_updates"] == 40
    assert result.checkpoint is not None


@BOTH
@pytest.mark.slow
def test_launch_on_workers_ends_as_a_resumed_local_run(name, launch):
    experiment = tiny(name, "toys_control.py:Ledge")
    local = launch(experiment, {"stop.iterations": 4})
    assert last(raywm.resume(local.path, {"stop.iterations": 5})) == last(launch(experiment, {"workers": 2}))


@pytest.mark.slow
def test_mppve_imagines_on_a_model_server(launch):
    experiment = tiny("mppve", "toys_control.py:Ledge", workers=1, inference="server", stop={"iterations": 3})
    run = launch(experiment)
    assert column(run, "imagined_steps")[-1] > 100
    assert last(run) == last(launch(experiment, {"workers": 0, "inference": "local"}))


def test_no_option_of_rllib_is_ignored():
    defaults = configure("cem-rl")
    honoured = {name for names in options.HONOURED.values() for name in names} | set(defaults.setting_names())
    honoured |= {"class", "env_options", "resource_options", "algo_class", "simple_optimizer"}
    for name in vars(defaults):
        if name.startswith("_") or name.removeprefix("callbacks_") in honoured:
            continue
        config = copy.copy(defaults)
        setattr(config, name, 12345)
        with pytest.raises(InputError, match=r"does not honour|unknown setting"):
            config.validate()


def test_rllibs_forms_of_a_schedule_a_batch_size_and_a_greedy_evaluation():
    points = [[0, 1e-3], [100, 1e-4]]
    config = configure("mppve").training(actor_lr=points, dynamics={"lr": points}, rollouts={"length": [1, 4]})
    config.update_from_dict({"train_batch_size_per_learner": 7}).evaluation(evaluation_config={"explore": False})
    config.validate()
    settings = config.experiment()
    assert settings.actor_lr == settings.dynamics.lr
    assert rate_at(settings.actor_lr, Clock(env_steps=50)) == pytest.approx(5.5e-4)
    assert (settings.batch_size, settings.rollouts.longest) == (7, 4)


def test_no_seed_is_a_fresh_one_that_a_checkpoint_keeps(start, tmp_path):
    config = configure("mppve").debugging(seed=None).training(actor_lr=[[0, 1e-2], [200, 1e-4]])
    one, other = start(config), start(config)
    assert parameters(one) != parameters(other)
    for _ in range(3):
        one.train()
    other.restore_from_path(one.save_to_path(tmp_path / "saved"))
    one.train(), other.train()
    assert (other.config.seed, parameters(other)) == (one.config.seed, parameters(one))


def test_a_gpu_that_torch_cannot_use_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(raywm.RunError, match="num_gpus_per_learner"):
        configure("cem-rl").learners(num_gpus_per_learner=1).build_algo()


def ledge_in_a_dict(config):
    env = toys_control.Ledge()
    return gym.wrappers.TransformObservation(env, lambda x: {"x": x}, gym.spaces.Dict(x=env.observation_space))


@BOTH
def test_the_env_runner_samples_and_the_learner_trains_the_policy(name, start):
    tune.register_env("ledge in a dict", ledge_in_a_dict)
    algorithm = start(configure(name, "ledge in a dict", max_steps=10))
    for _ in range(3):
        algorithm.train()
    episodes = algorithm.env_runner.sample(num_episodes=2, explore=False)
    assert len(episodes) == 2 and all(episode.is_done for episode in episodes)
    before = parameters(algorithm)
    (result,) = algorithm.learner_group.update(episodes=episodes)
    assert result["default_policy"]["critic_loss"] > 0 and parameters(algorithm) != before
    np.testing.assert_array_equal(algorithm.get_module().flat, algorithm.core.actor_parameters().astype(np.float32))
    with pytest.raises(InputError, match="num_epochs"):
        algorithm.learner_group.update(episodes=episodes, num_epochs=3)
    algorithm.train()


def test_episodes_keep_their_actions_on_the_way_to_rllib_and_back(start):
    algorithm = start(configure("cem-rl"))
    algorithm.train()
    episode, described = algorithm.core.finished[0], algorithm.core.described
    for mine, returned in zip(episode, from_rllib(to_rllib(episode, described), described), strict=True):
        np.testing.assert_allclose(returned, mine, atol=1e-6)


def test_weights_that_would_not_be_trained_are_refused(start):
    algorithm = start(configure("cem-rl"))
    algorithm.get_module().set_state({"flat": np.ones_like(algorithm.core.actor_parameters())})
    with pytest.raises(InputError, match="restore a whole checkpoint"):
        algorithm.train()


def test_the_config_of_an_earlier_checkpoint_is_upgraded():
    state = configure("mppve").get_state()
    for newer in ("_recorded", "gradient", "unroll", "penalty"):
        del state[newer]
    state |= {"seed": None, "lr": 0.001, "evaluation_config": None, "cool_down": (10, 20), "model_free": False}
    config = MPPVEConfig.from_state(state)
    config.validate()
    assert (config.seed, config.experiment().actor_lr.points[1][0]) == (0, 20)
    assert MPPVEConfig.from_state(state | {"model_free": True}).experiment().algorithm == "sac"


def test_live_episodes_are_counted_as_in_rllib():
    config = configure("mppve").training(envs="auto").env_runners(num_env_runners=2, num_envs_per_env_runner=3)
    config.validate()
    assert config.experiment().envs == 6
