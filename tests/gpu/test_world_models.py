"""V, M and dreams on a GPU, or on the stand-in."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces

from raywm.algorithms.world_models.fitting import Fitter
from raywm.algorithms.world_models.groups import ModelSettings
from raywm.data.episode import Episode
from raywm.models.graphs import Graphs
from raywm.models.inference import Held, LocalModels, ModelRef
from raywm.models.world_model import Sizes, WorldModel
from raywm.policies.network import Network, NetworkSettings
from raywm.policies.normaliser import Normaliser
from raywm.rollouts.pool import LocalPool
from raywm.rollouts.scoring import Arena, score
from raywm.search.population import Dense
from raywm.spaces import Actions
from raywm.worlds.learned.latent import Dream, PerceptionSpec

SMALL = Sizes(frame=16, channels=3, width=4, latent=3, actions=2, hidden=8, mixtures=2)
BOX = spaces.Box(np.float32([-1, 0]), np.float32([3, np.inf]))
MIXED = spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2), spaces.Box(0, 3, (1,), np.int64)])
SEEDS = 4 * np.array([[0, 1, 2]] * 2 + [[3, 4, 5]] * 2)


def dream_arena(space=BOX, policy=None, done_shift=2.0, **changes):
    rng, actions = np.random.default_rng(0), Actions(space)
    model = WorldModel(replace(SMALL, actions=actions.size))
    model.m.done_shift.fill_(done_shift)
    perception = PerceptionSpec(ModelRef("v", Held(model.tree())), 3, 8, ("z", "c", "h"), True, actions)
    dream = Dream(perception, Held(rng.standard_normal((5, 2, 3), np.float32)), 1.2, 12, None)
    network = Network(NetworkSettings(**policy or {"kind": "linear"}), 19, actions.squashed)
    normaliser = Normaliser.of(rng.standard_normal((9, 19)))
    return Arena(replace(dream, **changes), network, normaliser, gather_statistics=True)


def dreamt(arena, pool, block=12):
    members = Dense(0.3 * np.random.default_rng(1).standard_normal((len(SEEDS), arena.network.size)))
    return score(pool, arena, members, SEEDS, block)


DREAMS = {
    "linear": {},
    "mlp on mixed actions": {"space": MIXED, "policy": {"hidden": [4], "activation": "elu", "squash": "clip"}},
    "rnn with dropout": {"policy": {"kind": "rnn", "hidden": [3], "bias": False}, "dropout": 0.2, "reward": 2.0},
    "lstm from anywhere": {
        "policy": {"kind": "lstm", "hidden": [3, 2]},
        "memories": Held(np.random.default_rng(2).random((5, 2, 8), np.float32)),
    },
    "expected endings": {"expected_endings": True, "done_shift": 0.0, "reward_bounds": (-0.05, 0.05)},
    "long": {"max_steps": 40, "done_shift": 4.0},
    "broken down": {"temperature": 1e12},
}


@pytest.mark.parametrize("name", DREAMS)
def test_a_dream_on_a_gpu_is_the_one_on_a_cpu(gpu, name, monkeypatch):
    arena = dream_arena(**DREAMS[name])
    wanted = dreamt(arena, LocalPool())
    monkeypatch.setattr(Graphs, "enabled", name != "linear")
    found = dreamt(arena, LocalPool(device="cuda"), block=9 if name == "linear" else 12)
    assert np.isnan(wanted.returns).any() == (name == "broken down")
    assert np.array_equal(found.lengths, wanted.lengths) and found.steps == wanted.steps
    np.testing.assert_allclose(found.returns, wanted.returns, atol=1e-3)
    for part, values in wanted.statistics.arrays().items():
        np.testing.assert_allclose(found.statistics.arrays()[part], values, rtol=1e-2, atol=1e-3)


def fitter_on(device, **memory):
    settings = ModelSettings(vae={"batch": 4}, memory={"batch": 3, "sequence": 4, **memory})
    return Fitter(WorldModel(SMALL, device), settings)


def episodes():
    """One of frames with a sprite on a plain ground, and one of latents."""
    rng = np.random.default_rng(0)
    frames = np.zeros((9, 16, 16, 3), np.uint8)
    frames[range(9), range(9), 5] = 255
    seen = Episode(frames, rng.random((8, 2), np.float32), rng.random(8, np.float32), True)
    return [seen], [seen._replace(observations=rng.random((9, 2, 3), np.float32))]


@pytest.mark.parametrize(("graphs", "dropout"), [(False, 0.0), (True, 0.0), (True, 0.2)])
def test_v_and_m_learn_on_a_gpu_as_on_a_cpu_while_the_rate_falls(gpu, graphs, dropout, monkeypatch):
    def weights(device, batches):
        fitter = fitter_on(device, dropout=dropout)
        for fit, data in zip((fitter.fit_v, fitter.fit_m), episodes(), strict=True):
            fit(data, range(batches), 6, np.random.default_rng(0))
        return np.concatenate([each.reshape(-1) for each in fitter.model.tree()["weights"].values()])

    monkeypatch.setattr(Graphs, "enabled", graphs)
    early, on_cpu, on_gpu = weights("cpu", 4), weights("cpu", 6), weights("cuda", 6)
    assert np.linalg.norm(on_gpu - on_cpu) < 0.1 * np.linalg.norm(on_cpu - early)


def test_fp32_is_not_tf32(gpu, monkeypatch):
    kernels = (torch.backends.cudnn.conv, torch.backends.cudnn.rnn, torch.backends.cuda.matmul)
    before = [each.fp32_precision for each in kernels]
    during = []
    encode = WorldModel.encode

    def noting(model, frames):
        during.append([each.fp32_precision for each in kernels])
        return encode(model, frames)

    monkeypatch.setattr(WorldModel, "encode", noting)
    model = ModelRef("v", Held(WorldModel(replace(SMALL, frame=64, width=16)).tree()))
    frames = np.random.default_rng(0).integers(256, size=(4, 64, 64, 3), dtype=np.uint8)
    on_gpu, on_cpu = (LocalModels(device).call(model, "encode", frames) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=2e-6)
    assert during[0] == ["ieee"] * 3
    assert [each.fp32_precision for each in kernels] == before
