from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import raywm
from raywm.policies.network import Network, NetworkSettings
from raywm.policies.normaliser import Normaliser
from raywm.policies.policy import Policy
from tests.algorithms.tiny import SETTINGS, tiny
from tests.helpers import column, last
from tests.toys import Reach

SCALE = 500.0
REACH = {"id": "toys.py:Reach", "kwargs": {"scale": SCALE, "length": 6}}


def steering(path, normalised=True, actions=Reach.action_space, **network):
    """Saves a policy that heads for the origin."""
    network = Network(NetworkSettings(**network), 2, np.full(2, actions is Reach.action_space))
    size = 1 if normalised else 1 / SCALE
    layers = [-4 * size * np.eye(2), np.zeros(2)]
    if network.hidden:
        both_signs = np.hstack([np.eye(2), -np.eye(2)])
        layers = [size * both_signs, np.zeros(4), -3 * both_signs.T, np.zeros(2)]
    parameters = np.concatenate([layer.ravel() for layer in layers], dtype=np.float32)
    normaliser = Normaliser(np.full(2, 1e6), np.zeros(2), np.full(2, 1e6 * SCALE**2)) if normalised else None
    policy = Policy(Reach.observation_space, actions, network, np.resize(parameters, network.size), normaliser)
    policy.save(path / "given.safetensors")
    return policy, {"init": str(path / "given.safetensors")}


LIKE_PPO = {"hidden": (4,), "activation": "elu", "squash": "clip"}
LIKE_SAC = {"hidden": (4,), "activation": "relu", "normalised": False}


@pytest.mark.parametrize("network", [LIKE_PPO, {"kind": "linear"}], ids=["mlp", "linear"])
@pytest.mark.parametrize("algorithm", SETTINGS)
def test_the_given_policy_is_validated_as_it_is_and_plays_from_the_start(launch, tmp_path, algorithm, network):
    given, policy = steering(tmp_path, **network)
    # The first validation reaches this return, so the trial ends before it has changed anything.
    untouched = launch(tiny(algorithm, REACH, policy=policy), {"stop.reward": -100})
    assert untouched.status()["trials"][0]["iteration"] == 0
    env = Reach(SCALE, 6)
    assert untouched.policy("best").play(env, 3) == given.play(env, 3)
    trained = launch(tiny(algorithm, REACH, iterations=6 if algorithm == "ppo" else 4, policy=policy))
    start = untouched.status()["trials"][0]["best_return"]
    assert column(trained, "eval_return") == pytest.approx(start, abs=0.1)
    assert column(trained, "train_return_mean").mean() > -2.5  # Random play scores about -5.
    assert (trained.policy("last").parameters != given.parameters).any()


@pytest.mark.parametrize(("algorithm", "waits"), [("ppo", 5), ("sac", 3), ("td3", 3), ("mppve", 3)])
def test_the_actor_waits_for_its_critic_and_resumes_without_the_file(launch, tmp_path, algorithm, waits):
    given, policy = steering(tmp_path, **LIKE_PPO)
    whole = launch(tiny(algorithm, REACH, iterations=waits + 1, policy=policy))
    waiting = launch(tiny(algorithm, REACH, iterations=waits, policy=policy))
    np.testing.assert_array_equal(waiting.policy("last").parameters, given.parameters)
    Path(policy["init"]).unlink()
    assert last(raywm.resume(waiting.path, {"stop.iterations": waits + 1})) == last(whole)


@pytest.mark.parametrize("algorithm", ["sac", "td3"])
def test_the_anchor_holds_the_actions_near_the_given_ones(launch, tmp_path, algorithm):
    given, policy = steering(tmp_path, kind="linear")
    observations = np.random.default_rng(0).uniform(-100, 100, (20, 2))

    def gap(anchor):
        run = launch(tiny(algorithm, REACH, iterations=10, policy=policy | {"anchor": anchor}, actor_lr=0.01))
        moved = run.policy("last")
        return np.mean([np.abs(moved.act(each) - given.act(each)) for each in observations])

    assert gap(100) < gap(0) / 3


def test_sacs_own_statistics_leave_the_policy_as_it_was(launch, tmp_path):
    given, policy = steering(tmp_path, **LIKE_SAC)
    run = launch(tiny("sac", REACH, policy=policy, normalise=True))
    env = Reach(SCALE, 6)
    assert run.policy("last").play(env, 3)[0] == pytest.approx(given.play(env, 3)[0], abs=0.02)


def test_the_noise_of_es_suits_the_weights(launch, tmp_path):
    _, policy = steering(tmp_path, **LIKE_SAC)
    run = launch(tiny("es", REACH, policy=policy))
    assert column(run, "sigma")[0] < 0.2 / SCALE
    assert column(run, "train_return_mean").mean() > -2.5


@pytest.mark.parametrize(
    ("algorithm", "network", "asked", "message"),
    [
        ("sac", {"kind": "lstm"}, {}, "holds a lstm network, and sac trains"),
        ("td3", LIKE_PPO, {"hidden": [9]}, "but this experiment needs"),
        ("ppo", LIKE_PPO, {"activation": "tanh"}, r"Remove policy\.activation"),
        ("es", LIKE_PPO, {"normalise": False}, r"Remove policy\.normalise"),
        ("es", LIKE_PPO | {"actions": Discrete(2)}, {}, "acts in Discrete"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused(launch, tmp_path, algorithm, network, asked, message):
    _, policy = steering(tmp_path, **network)
    with pytest.raises(raywm.InputError, match=rf"policy\.init: .*{message}"):
        launch(tiny(algorithm, REACH, policy=policy | asked))
