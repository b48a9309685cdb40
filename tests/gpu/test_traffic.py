"""What a step sends to the stand-in GPU and back, and how often it waits or launches. None of these may grow."""

from collections import Counter

import numpy as np
import pytest
import torch

from raywm import devices
from raywm.algorithms.base import Iteration
from raywm.models.graphs import Graphs
from raywm.rollouts.pool import LocalPool
from tests.gpu.test_learners import build, trained
from tests.gpu.test_world_models import dream_arena, dreamt, episodes, fitter_on

NAMES = ("uploads", "downloads", "waits", "bytes", "launches")


def real_step(name):
    """Acting once, and the updates that follow."""
    algorithm = build(name, "cuda")
    trained(algorithm, range(3))
    return lambda: algorithm._act_then_learn(Iteration())


def generation(name):
    """The training of two members, with 16 updates each."""
    algorithm = build(name, "cuda")
    trained(algorithm, range(2))
    algorithm.latest_steps = 16 * algorithm.settings.update_every
    return lambda: algorithm.train(algorithm.search.ask().members(0, 2))


def ppo_iteration(name):
    algorithm = build(name, "cuda")
    return lambda: trained(algorithm, [0])


def batch(name):
    fitter = fitter_on("cuda")
    fit, data = (fitter.fit_v, episodes()[0]) if name == "V" else (fitter.fit_m, episodes()[1])
    fit(data, range(2), 9, np.random.default_rng(0))
    return lambda: fit(data, range(2, 3), 9, np.random.default_rng(0))


def dreams(name):
    """A block of 12 episodes of 64 steps."""
    arena, pool = dream_arena(max_steps=64, done_shift=30.0), LocalPool(device="cuda")
    return lambda: dreamt(arena, pool)


# In the order of `NAMES`. Launches are with graphs, and have room for another version of torch.
MOST = {
    "sac": (real_step, (3, 1, 1, 96, 40)),
    "categorical sac": (real_step, (3, 1, 1, 96, 41)),
    "td3": (real_step, (3, 1, 1, 92, 34)),
    "mppve": (real_step, (7, 1, 1, 304, 110)),
    "mppve with Hopper's rule": (real_step, (7, 1, 1, 496, 140)),
    "cem-rl": (generation, (8, 3, 8, 4209, 330)),
    "ppo": (ppo_iteration, (11, 7, 18, 1008, 275)),
    "V": (batch, (2, 0, 0, 3084, 18)),
    "M": (batch, (6, 0, 0, 603, 21)),
    "dream": (dreams, (13, 5, 5, 12964, 515)),
}


@pytest.mark.parametrize("name", MOST)
def test_traffic_does_not_grow(stand_in, name, monkeypatch):
    monkeypatch.setattr(Graphs, "enabled", True)
    monkeypatch.setattr(devices, "MOST_DRAWN_HERE", 0)  # As at a real size.
    prepare, most = MOST[name]
    work = prepare(name)
    work()
    stand_in.counts = Counter()
    work()
    limits = dict(zip(NAMES, most, strict=True))
    assert {each: count for each, count in stand_in.counts.items() if count > limits[each]} == {}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["sac", "categorical sac", "td3", "mppve", "mppve with Hopper's rule"])
def test_a_real_gpu_is_never_waited_for_in_an_update(name):
    algorithm = build(name, "cuda")
    trained(algorithm, range(3))
    torch.cuda.set_sync_debug_mode("error")
    try:
        measures = algorithm.update(1, np.random.default_rng(0))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert measures["critic_loss"].is_cuda
