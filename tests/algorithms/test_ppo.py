import math

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces as gym
from hypothesis import given
from hypothesis import strategies as st

import raywm
from raywm.algorithms.ppo import losses
from raywm.algorithms.ppo.distribution import Distribution
from raywm.algorithms.ppo.networks import Trainable
from raywm.policies.network import Network, NetworkSettings
from raywm.runs.loading import load_plan
from raywm.spaces import Actions
from tests.helpers import column, last
from tests.toys import Spaces


def ppo(env="toys.py:Reach", iterations=3, **changes):
    env = {"id": env, "lockstep": True} if isinstance(env, str) else env
    sizes = {"envs": 8, "segment_steps": 32, "block": 4, "batch_size": 64, "resources": {"threads": 1}}
    return {"algorithm": "ppo", "env": env, "workers": 0, "stop": {"iterations": iterations}} | sizes | changes


def test_the_objective_is_clipped_only_where_that_lowers_it():
    ratios = torch.tensor([1.5, 1.5, 0.5, 0.5, 1.1])
    advantages = torch.tensor([2.0, -2.0, 2.0, -2.0, 1.0])
    assert losses.clipped_objective(ratios, advantages, 0.2).tolist() == pytest.approx([2.4, -3, 1, -1.6, 1.1])


def test_advantages_stop_at_an_episodes_end_and_bootstrap_at_a_time_limit():
    # Three rows end their episode on the second step: by a fall, by a time limit, and not at all.
    rewards = np.ones((3, 3))
    values = np.full((3, 3), 2.0)
    next_values = np.full((3, 3), 4.0)
    terminated = np.array([[0, 0, 0], [1, 0, 0], [0, 0, 0]], bool)
    carried = np.array([[1, 1, 1], [0, 0, 1]], bool)
    found = losses.advantages(rewards, values, next_values, terminated, carried, gamma=0.5, gae_lambda=0.5)
    assert found.T.tolist() == [[0.75, -1, 1], [1.25, 1, 1], [1.3125, 1.25, 1]]


def test_the_probability_of_a_mixed_action_with_a_mask():
    space = gym.Tuple([gym.Box(-1, 1, (1,)), gym.MultiDiscrete([3, 2]), gym.MultiBinary(1)])
    distribution = Distribution(Actions(space))
    outputs = torch.tensor([[0.5, 0, 9, math.log(3), 0, 0, math.log(4)]])
    allowed = torch.tensor([[1, 1, 0, 1, 1, 1, 1]], dtype=torch.bool)
    taken = distribution.taken(np.float32([[2.5, 0, -1, 3, 1, 0, -2]]))
    assert taken.tolist() == [[2.5, 0, 0, 1, 1, 0, 0]]
    log_probability, entropy = distribution.measure(outputs, torch.full((7,), 2.0).log(), torch.tensor(taken), allowed)
    density = math.exp(-0.5) / (2 * math.sqrt(2 * math.pi))
    assert log_probability.exp().item() == pytest.approx(density * 0.75 * 0.5 * 0.2)
    surprises = -sum(p * math.log(p) for p in (0.25, 0.75, 0.5, 0.5, 0.8, 0.2))
    assert entropy.item() == pytest.approx(math.log(2 * math.sqrt(2 * math.pi * math.e)) + surprises)


@given(st.sampled_from(["linear", "mlp", "cnn"]), st.sampled_from(["tanh", "relu", "elu"]), st.booleans())
def test_the_learner_computes_what_the_workers_do(kind, activation, bias):
    space = gym.Dict(camera=gym.Box(0, 1, (13, 12, 2)), speed=gym.Box(-1, 1, (3,)))
    settings = NetworkSettings(kind=kind, activation=activation, bias=bias)
    network = Network(settings, gym.flatdim(space), np.zeros(3, bool), space)
    rng = np.random.default_rng(0)
    parameters = 0.2 * rng.standard_normal(network.size, np.float32)
    x = rng.standard_normal((5, network.inputs), np.float32)
    (played,), _ = network.forward(network.unpack(parameters[None]), x[None], [])
    assert np.allclose(Trainable(network, parameters, "cpu")(torch.tensor(x)).detach(), played, atol=1e-4)


@pytest.mark.parametrize(
    ("env", "changes", "least"),
    [
        ("toys.py:Reach", {"iterations": 12}, -4),  # Random play scores about -15.
        ("toys.py:Reach", {"iterations": 12, "lag": 1, "policy": {"kind": "toys_networks.py:Small"}}, -8),
        ("toys_ppo.py:Doors", {}, 0.95),
        ("toys_ppo.py:Spot", {"iterations": 6, "policy": {"kind": "cnn"}}, 0.9),
        ("toys_ppo.py:Hinted", {"critic": {"privileged": []}}, 0.95),
    ],
)
def test_it_learns(launch, env, changes, least):
    assert launch(ppo(env, actor_lr=2e-3, **changes)).evaluate(50, which="last")["mean"] >= least


def test_only_the_critic_sees_what_is_privileged(launch, tmp_path):
    run = launch(ppo("toys_ppo.py:Hinted", 6, actor_lr=2e-3))
    assert run.evaluate(200)["mean"] < 0.65
    assert run.policy().act({"sensors": np.zeros(2)}) in (0, 1)
    graph = onnxruntime.InferenceSession(run.export(tmp_path / "policy.onnx"))
    assert [each.shape[1] for each in graph.get_inputs()] == [2]


@pytest.mark.parametrize("actions", Spaces.ACTIONS)
def test_every_action_is_legal(launch, actions):
    env = {"id": "toys.py:Spaces", "kwargs": {"actions": actions}, "lockstep": True}
    run = launch(ppo(env, 2, segment_steps=6, eval={"episodes": 1}))
    assert np.isfinite(column(run, "kl")).all()


def test_the_saved_policy_is_the_running_mean_of_an_actor_that_it_does_not_change(launch):
    first, second, third = (launch(ppo(iterations=count)).policy("last").parameters for count in (1, 2, 3))
    averaged = launch(ppo(average=0.1)).policy("last").parameters
    # The share that is kept rises as n / (n + 10), up to the setting.
    np.testing.assert_allclose(averaged, 0.1 * (first / 11 + 10 * second / 11) + 0.9 * third, atol=1e-6)


@pytest.mark.parametrize("lag", [0, 1])
def test_a_resumed_run_is_the_unbroken_one(launch, lag):
    experiment = ppo("Hopper-v5", 4, lag=lag, average=0.9 * lag, tasks={"mass": [0.8, 1.2]}, eval={"episodes": 1})
    whole = launch(experiment)
    broken = raywm.resume(launch(experiment, {"stop.iterations": 2}), {"stop.iterations": 4})
    assert last(broken) == last(whole)
    assert column(whole, "env_steps").tolist() == [256, 512, 768, 1024]
    assert not column(whole, "replayed_steps").any()


@pytest.mark.parametrize(
    ("step_seconds", "given", "expected"),
    [(1e-4, {}, (64, 64, 32, 0)), (0.01, {}, (16, 32, 1, 1)), (0.01, {"envs": 4, "lag": 0}, (4, 128, 1, 0))],
)
def test_the_sizes_follow_the_cost_of_a_step(step_seconds, given, expected):
    plan = load_plan({"algorithm": "ppo", "env": "CartPole-v1", "stop": {"iterations": 1}} | given)
    fitted = plan.first.fitted_to(step_seconds)
    assert (fitted.envs, fitted.segment_steps, fitted.block, fitted.lag) == expected


def test_a_slow_simulator_is_validated_seldom_and_its_learner_has_one_thread():
    settings = load_plan({"algorithm": "ppo", "env": "Pendulum-v1", "stop": {"iterations": 1}}).first
    slow, quick = (settings.fitted_to(seconds).completed(4) for seconds in (0.01, 1e-4))
    assert (slow.eval.every, slow.resources.threads) == (16 * 200 // 32, 1)
    assert (quick.eval.every, quick.resources.threads) == (None, 4)


@pytest.mark.parametrize(
    ("env", "changes", "message"),
    [
        ("toys.py:Reach", {"policy": {"kind": "lstm"}}, "no recurrent network"),
        ("toys_ppo.py:Hinted", {"critic": {"privileged": ["sensor"]}}, "Did you mean sensors"),
        ("toys_ppo.py:Hinted", {"critic": {"privileged": ["sensors", "privileged"]}}, "nothing to see"),
    ],
)
def test_what_cannot_train_is_refused(launch, env, changes, message):
    with pytest.raises(raywm.InputError, match=message):
        launch(ppo(env, **changes))
