"""The gradient learners on a GPU, or on the stand-in."""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

from raywm import devices
from raywm.algorithms.base import Host
from raywm.algorithms.registry import parse_experiment
from raywm.data.replay import Replay
from raywm.models.graphs import Graphs
from raywm.rollouts.pool import LocalPool
from raywm.schedules import Clock
from tests.algorithms.tiny import tiny

LEDGE = {"id": "tests.toys_control:Ledge", "max_steps": 6}
RULED = LEDGE | {"terminated": "tests.toys_control:fell"}
FALLING = {"iterations": [[2, 1e-2], [3, 1e-4]]}
RATES = {"actor_lr": FALLING, "critic_lr": FALLING}
SHORT = {"random_steps": 8, "iteration_steps": 4, "envs": 1}
MODEL = {"random_steps": 10, "refit_every": 5, "rollouts": {"starts": 20, "keep": 10, "length": 2}}
MODEL["dynamics"] = {"hidden": [8], "networks": 3, "elites": 2, "first_batches": 4, "batches": 4, "lr": FALLING}
UNROLLED = {name: MODEL[name] for name in ("random_steps", "refit_every", "dynamics")}
UNROLLED |= {"gradient": "model", "unroll": {"steps": 2}}
GENERATIONS = {"n_grad": 2, "learning_starts": 0, "update_every": 3, "lag": 0}
LEARNERS = {
    "sac": tiny("sac", LEDGE, **SHORT, **RATES),
    "categorical sac": tiny("sac", LEDGE, **SHORT, **RATES, critic={"kind": "categorical", "hidden": [8]}),
    "td3": tiny("td3", LEDGE, **SHORT, **RATES, policy_delay=1),
    "mppve": tiny("mppve", LEDGE, **MODEL, **RATES),
    "mppve with a user's rule": tiny("mppve", RULED, **MODEL),
    "mppve with Hopper's rule": tiny("mppve", "Hopper-v5", **MODEL),
    "mppve through the model": tiny("mppve", LEDGE, **UNROLLED),
    "cem-rl": tiny("cem-rl", LEDGE, **GENERATIONS, **RATES),
    "interleaved cem-rl": tiny("cem-rl", LEDGE, **GENERATIONS, update_style="td3_like"),
    "ppo": tiny("ppo", LEDGE, epochs=2),
    "ppo with choices and a frozen layer": tiny(
        "ppo", "CartPole-v1", epochs=2, policy={"kind": "tests.toys_networks:Frozen"}
    ),
    "ppo on pixels": tiny(
        "ppo", {"id": "tests.toys_pixels:Chase", "max_steps": 6}, epochs=1, policy={"kind": "cnn", "filters": [2]}
    ),
}
WITH_GRAPHS = ["sac", "categorical sac", "td3", "mppve", "cem-rl"]


def build(name, device, **changes):
    if "Hopper" in name:
        pytest.importorskip("mujoco")
    exact = {} if "ppo" in name else {"precision": "fp32"}
    settings = parse_experiment(LEARNERS[name] | exact | changes)
    return settings.build(Host(LocalPool(device=device), None, device))


def trained(algorithm, iterations=range(4)):
    for iteration in iterations:
        algorithm.iterate(Clock(iterations=iteration))
    return algorithm.policy().parameters


@pytest.mark.parametrize("name", LEARNERS)
def test_a_gpu_learns_what_a_cpu_does(gpu, name):
    start = build(name, "cpu").policy().parameters
    on_cpu, on_gpu = (trained(build(name, device), range(3)) for device in ("cpu", "cuda"))
    assert np.linalg.norm(on_gpu - on_cpu) < 0.05 * np.linalg.norm(on_cpu - start)


@pytest.mark.parametrize("name", WITH_GRAPHS)
def test_graphs_follow_a_schedule_and_the_rates_of_a_trial_that_took_this_state(gpu, name, monkeypatch):
    def history():
        first = build(name, "cuda")
        trained(first)
        heir = build(name, "cuda", actor_lr=3e-3, critic_lr=3e-3)  # As under population-based training.
        heir.load(first.state())
        trained(heir, [4])
        arrays = [each for each in tree_leaves([first.state(), heir.state()]) if isinstance(each, np.ndarray)]
        return np.concatenate([each.reshape(-1) for each in arrays if each.dtype == np.float32])

    plain = history()
    monkeypatch.setattr(Graphs, "enabled", True)
    np.testing.assert_allclose(history(), plain, atol=1e-4, rtol=1e-4)


def test_a_replays_copy_follows_it_round_the_ring_and_through_a_load(gpu):
    replay, rng = Replay(5, 1, spare=2), np.random.default_rng(0)
    for count in (3, 1, 5, 0, 20, 6):
        replay.add(rng.random((count, 1), np.float32))
        assert np.array_equal(replay.filled_on("cuda").cpu(), replay.filled)
    replay.load({"rows": np.ones((7, 1), np.float32), "added": replay.added})
    assert replay.sample(9, rng, "cuda").sum() == 9


def test_large_draws_are_made_on_the_gpu_and_follow_the_seed(gpu):
    first, again, other = (devices.normal(np.random.default_rng(seed), (100, 100), "cuda") for seed in (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert first.is_cuda and abs(first.mean()) < 0.05 and abs(first.std() - 1) < 0.05
