import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from raywm.algorithms.world_models.fitting import Fitter, memory_loss
from raywm.algorithms.world_models.sequences import cut, lanes
from raywm.algorithms.world_models.settings import MemorySettings, ModelSettings
from raywm.data.episode import Episode
from raywm.errors import InputError
from raywm.models.inference import load_model, local_call
from raywm.models.mdn_rnn import MDNRNN, Prediction, mixture_nll, sample
from raywm.models.torch_state import threads
from raywm.models.vae import VAE, vae_loss
from raywm.models.world_model import Sizes, WorldModel
from raywm.policies.perception import Perception

SMALL = Sizes(frame=16, channels=3, width=4, latent=3, actions=2, hidden=8, mixtures=2)


def mixture(logits, means, stds, rows=1):
    columns = [
        torch.tensor(each, dtype=torch.float32)[None, :, None].expand(rows, -1, -1) for each in (logits, means, stds)
    ]
    return Prediction(columns[0], columns[1], columns[2].log(), torch.zeros(rows), torch.zeros(rows))


def test_the_papers_vae_has_the_papers_size():
    assert sum(p.numel() for p in VAE(64, 3, 32, 32).parameters()) == 4_348_547


@pytest.mark.parametrize("size", [8, 13, 16, 50, 64, 84, 96, 128])
@pytest.mark.parametrize("channels", [1, 3])
def test_any_frame_comes_back_in_its_shape(size, channels):
    vae, frames = VAE(size, channels, 4, 2), torch.zeros(2, size, size, channels, dtype=torch.uint8)
    assert vae.decode(vae.encode(frames)[0]).shape == frames.shape


def test_the_kl_floor_is_on_the_total():
    frames, decoded = torch.full((2, 2, 2, 1), 255, dtype=torch.uint8), torch.full((2, 2, 2, 1), 0.5)
    error, divergence = vae_loss(frames, decoded, torch.tensor([[1.0, 0], [2, 0]]), torch.zeros(2, 2), 0.5)
    assert (error.tolist(), divergence.tolist()) == ([1, 1], [1, 2])


def test_the_mixture_likelihood_is_the_worked_one():
    density = (0.25 * math.exp(-0.5) + 0.75 * math.exp(-0.125) / 2) / math.sqrt(2 * math.pi)
    assert mixture_nll(mixture([0, math.log(3)], [0, 2], [1, 2]), torch.ones(1, 1)).item() == pytest.approx(
        -math.log(density)
    )


@pytest.mark.parametrize(("temperature", "share"), [(1, 0.75), (0.5, 0.9), (1e-6, 1)])
def test_temperature_sharpens_the_weights_and_narrows_sigma(temperature, share):
    uniform = torch.linspace(0, 0.9999, 1000)[:, None]
    prediction = mixture([500, 500 + math.log(3)], [0, 10], [1, 1], 1000)
    drawn = sample(prediction, torch.full((1000, 1), float(temperature)), uniform, torch.ones(1000, 1))
    assert (drawn > 5).float().mean().item() == pytest.approx(share, abs=0.002)
    assert drawn.max().item() == pytest.approx(10 + math.sqrt(temperature))


def test_stepping_equals_the_sequence_that_trains():
    m, z, actions = MDNRNN(3, 2, 8, 2), torch.randn(4, 5, 3), torch.randn(4, 5, 2)
    with torch.no_grad():
        h = c = torch.zeros(4, 8)
        for t in range(5):
            h, c = m.advance(z[:, t], actions[:, t], h, c)
        assert torch.allclose(m.predict(z[:, -1], h).means, m(z, actions).means[:, -1], atol=1e-5)


def test_endings_weigh_more_and_their_next_frame_is_ignored():
    m = MDNRNN(3, 2, 8, 2).requires_grad_(False)
    m.outcome.weight.zero_(), m.outcome.bias.zero_()
    prediction = m(torch.randn(1, 1, 3), torch.zeros(1, 1, 2))
    loss = memory_loss(prediction, torch.randn(1, 1, 3), torch.full((1, 1), 2.0), torch.ones(1, 1), MemorySettings())
    assert loss.item() == pytest.approx(10 * math.log(2) + 4)


def test_the_h_beside_a_z_has_not_seen_it():
    call, rng = local_call(WorldModel(SMALL)), np.random.default_rng(0)
    first, second, other = rng.integers(256, size=(3, 1, 16, 16, 3), dtype=np.uint8)
    seen = []
    for frame in (second, other):
        perception = Perception(call, 3, 8, ("z", "h"), True, np.array([0]))
        assert not perception.see(first, None)[:, 3:].any()
        seen.append(perception.see(frame, np.ones((1, 2), np.float32))[0])
    assert np.array_equal(seen[0][3:], seen[1][3:])
    assert seen[0][3:].any()
    assert not np.array_equal(seen[0][:3], seen[1][:3])


def test_pieces_keep_actions_beside_their_frames():
    pieces = cut(Episode(np.arange(11), np.arange(10), np.arange(10), True), 4)
    assert np.concatenate([piece.actions for piece in pieces]).tolist() == list(range(10))
    assert all(np.array_equal(piece.observations[:-1], piece.actions) for piece in pieces)
    assert [piece.terminated for piece in pieces] == [False, False, True]


def test_a_lane_reads_whole_episodes_in_order():
    episodes = [Episode(np.arange(n + 1), np.arange(n), np.arange(n), True) for n in (3, 8, 11)]
    reading = lanes(episodes, 5, 4, np.random.default_rng(0))
    before, going_on = next(reading)
    assert not going_on.any()
    for _ in range(20):
        pieces, going_on = next(reading)
        for old, new, on in zip(before, pieces, going_on, strict=True):
            assert (on, new.actions[0]) == ((False, 0) if old.terminated else (True, old.actions[-1] + 1))
        before = pieces


def test_m_expects_as_many_endings_as_there_are_in_episodes_longer_than_a_sequence():
    rng, blank = np.random.default_rng(0), np.zeros((400, 2, SMALL.latent), np.float32)
    actions, rewards = np.zeros((400, SMALL.actions), np.float32), np.zeros(400, np.float32)
    episodes = [
        Episode(blank[: n + 1], actions[:n], rewards[:n], True) for n in rng.geometric(1 / 30, 400).clip(0, 399)
    ]
    memory = {"sequence": 8, "batch": 64, "learning_rate": 0.02, "done_weight": 1}
    fitter = Fitter(WorldModel(SMALL), ModelSettings(sample=False, memory=memory))
    fitter.fit_m(episodes, range(200), 200, rng)
    assert fitter.measure_m(episodes[:200])["m_endings"] == pytest.approx(1, abs=0.3)


def test_a_model_is_called_on_one_thread_whatever_its_caller_uses():
    probe = SimpleNamespace(device="cpu", count=lambda: (torch.tensor(torch.get_num_threads()),))
    with threads(3):
        assert (local_call(probe)("count")[0], torch.get_num_threads()) == (1, 3)


def test_missing_weights_are_never_left_random():
    tree = WorldModel(SMALL).tree()
    del tree["weights"]["m.outcome.bias"]
    with pytest.raises(InputError, match=r"m\.outcome\.bias"):
        load_model(tree)


def test_training_and_serving_stay_on_the_models_device():
    fitter, rng = Fitter(WorldModel(SMALL, "meta"), ModelSettings()), np.random.default_rng(0)
    steps = (np.zeros((4, 2), np.float32), np.ones(4, np.float32), True)
    assert fitter.fit_v([Episode(np.zeros((5, 16, 16, 3), np.uint8), *steps)], range(1), 1, rng).is_meta
    assert fitter.fit_m([Episode(np.zeros((5, 2, 3), np.float32), *steps)], range(1), 1, rng).is_meta
    with torch.no_grad():
        outputs = fitter.model.dream(*(torch.zeros(5, width, device="meta") for width in (3, 2, 8, 8, 1, 3, 3)))
    assert all(output.is_meta for output in outputs)
