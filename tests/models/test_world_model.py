import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from benchmarks.catch import Catch
from raywm.algorithms.world_models.fitting import Fitter, memory_loss
from raywm.algorithms.world_models.groups import MemorySettings, ModelSettings
from raywm.algorithms.world_models.measures import measure_m, measure_v, recall
from raywm.algorithms.world_models.sequences import cut, lanes
from raywm.algorithms.world_models.sprites import Ground
from raywm.data.episode import Episode
from raywm.errors import InputError
from raywm.models.inference import Held, LocalModels, ModelRef, load_model, local_call
from raywm.models.mdn_rnn import MDNRNN, Prediction, mixture_nll, sample
from raywm.models.torch_state import threads
from raywm.models.vae import VAE, vae_loss
from raywm.models.world_model import Sizes, WorldModel
from raywm.policies.frames import resize
from raywm.policies.perception import Perception
from raywm.spaces import Actions
from raywm.worlds.learned.latent import Dream, PerceptionSpec, dropout_mask
from raywm.worlds.real.finding_frames import SMALL_SIZES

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


@pytest.mark.parametrize("size", [8, 13, 50, 64, 84])
def test_the_weights_are_counted_without_building_them(size):
    model = WorldModel(replace(SMALL, frame=size), "meta")
    built = [sum(each.numel() for each in part.parameters()) for part in (model.v, model.m)]
    assert built == [model.sizes.v_parameters, model.sizes.m_parameters]


@pytest.mark.parametrize("size", [8, 16, 31])
def test_the_decoder_can_start_at_a_colour(size):
    vae = WorldModel(replace(SMALL, frame=size)).v
    vae.start_from_colour(torch.tensor([0.02, 0.5, 1]))
    assert vae.decode(torch.zeros(1, 3)).mean((0, 1, 2)).tolist() == pytest.approx([0.02, 0.5, 0.99], abs=0.03)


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


def test_dropout_hides_units_of_z_and_h_alike_in_training_and_in_a_dream():
    m, z, actions = MDNRNN(3, 2, 8, 2), torch.randn(4, 5, 3), torch.randn(4, 5, 2)
    mask = torch.tensor(dropout_mask(np.tile([0.1, 0.9], 22).reshape(4, 11), 0.5))
    assert mask[0, :2].tolist() == [0, 2]
    with torch.no_grad():
        assert torch.allclose(
            m.unroll(z, actions, None, torch.ones(4, 11))[1], m.unroll(z, actions, None)[1], atol=1e-6
        )
        h = c = torch.zeros(4, 8)
        for t in range(5):
            expected = m.advance(z[:, t] * mask[:, :3], actions[:, t], h * mask[:, 3:], c)
            h, c = m.advance(z[:, t], actions[:, t], h, c, mask)
            assert torch.equal(h, expected[0])
        assert torch.allclose(m.unroll(z, actions, None, mask)[1][:, 0], torch.stack([h, c]), atol=1e-5)


def dream_of(model, **changes):
    reference = ModelRef("v", Held(model.tree()))
    perception = PerceptionSpec(reference, 3, 8, ("z", "h"), False, Actions(Box(-1, 1, (2,))))
    return replace(Dream(perception, Held(np.zeros((1, 2, 3), np.float32)), 1.0, 9, None), **changes).open(
        LocalModels()
    )


def test_a_dreams_dropout_follows_its_seed_and_not_its_neighbours():
    def third_step(episode_seeds, dropout):
        world = dream_of(WorldModel(SMALL), dropout=dropout)
        world.reset(np.array(episode_seeds), None)
        return [world.step(np.ones((len(episode_seeds), 2), np.float32))[0] for _ in range(3)][-1][-1]

    assert np.allclose(third_step([8], 0.3), third_step([4, 8], 0.3), atol=1e-5)
    assert not np.allclose(third_step([8], 0.3), third_step([8], 0), atol=1e-3)


def test_expected_endings_weigh_each_reward_by_the_chance_of_lasting_until_it():
    model = WorldModel(SMALL).requires_grad_(False)
    model.m.outcome.weight.zero_()
    model.m.outcome.bias.zero_()  # Every step then ends the episode with a chance of a half.
    world = dream_of(model, reward=4.0, expected_endings=True)
    world.reset(np.array([4, 8]), None)
    steps = [world.step(np.ones((2, 2), np.float32)) for _ in range(7)]
    assert [rewards.tolist() for _, rewards, _, _ in steps] == [[4 / 2**step] * 2 for step in range(7)]
    assert [terminated.any() for _, _, terminated, _ in steps] == [False] * 6 + [True]  # 1/128 is below 1%.


@pytest.mark.parametrize(("predicted", "paid"), [(5, 2), (1, 1), (-7, -7)])
def test_a_dream_pays_no_more_than_its_limit(predicted, paid):
    model = WorldModel(SMALL).requires_grad_(False)
    model.m.outcome.weight.zero_()
    model.m.outcome.bias.fill_(predicted)
    world = dream_of(model, reward_bounds=(-np.inf, 2.0))
    world.reset(np.array([4]), None)
    assert world.step(np.ones((1, 2), np.float32))[1].tolist() == [paid]


def test_a_dream_from_anywhere_starts_with_the_memory_of_the_steps_before():
    model, rng = WorldModel(SMALL).requires_grad_(False), np.random.default_rng(0)
    episode = Episode(rng.random((7, 2, 3), np.float32), rng.random((6, 2), np.float32), np.zeros(6), False)
    recalled = recall(model, [episode], False, 32, rng)
    world = dream_of(model, starts=Held(recalled["latents"]), memories=Held(recalled["memories"]))
    z = torch.tensor(episode.observations[:, 0])
    outputs, _ = model.m.lstm(torch.cat([z[:-1], torch.tensor(episode.actions)], 1))
    along_the_episode = torch.cat([z, torch.cat([torch.zeros(1, 8), outputs])], 1).numpy()
    gaps = np.abs(world.reset(4 * np.arange(32), None)[:, None] - along_the_episode).max(2)
    assert gaps.min(1).max() < 1e-5
    assert set(gaps.argmin(1)) == set(range(6))


@pytest.mark.parametrize(("hardware", "precision"), [(False, "fp32"), (True, "bf16")])
def test_auto_precision_is_settled_where_the_model_is_loaded(monkeypatch, hardware, precision):
    monkeypatch.setattr("raywm.models.precision.has_bf16", lambda device: hardware)
    assert load_model(WorldModel(SMALL).tree(), "cpu", "auto").precision == precision


def test_without_bf16_hardware_the_lstm_stays_in_fp32_under_mixed_precision(monkeypatch):
    monkeypatch.setattr("raywm.models.mdn_rnn.has_bf16", lambda device: False)
    model, z, actions = WorldModel(SMALL, precision="bf16"), torch.randn(4, 5, 3), torch.randn(4, 5, 2)
    with model.mixed():
        _, state = model.m.unroll(z, actions, None)
    assert torch.equal(state, model.m.unroll(z, actions, None)[1])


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
    with threads(1):
        fitter.fit_m(episodes, range(200), 200, rng)
        assert measure_m(fitter.model, episodes[:200], sample=False)["m_endings"] == pytest.approx(1, abs=0.3)


def test_a_model_is_called_on_one_thread_whatever_its_caller_uses():
    probe = SimpleNamespace(device="cpu", count=lambda: (torch.tensor(torch.get_num_threads()),))
    with threads(3):
        assert (local_call(probe)("count")[0], torch.get_num_threads()) == (1, 3)


def test_missing_weights_are_never_left_random():
    tree = WorldModel(SMALL).tree()
    del tree["weights"]["m.outcome.bias"]
    with pytest.raises(InputError, match=r"m\.outcome\.bias"):
        load_model(tree)


@pytest.mark.parametrize("side", SMALL_SIZES)
def test_v_reads_every_pixel_at_the_sizes_that_auto_chooses(side):
    encoder = WorldModel(replace(SMALL, frame=side, channels=1)).v.encoder
    for parameter in encoder.parameters():
        torch.nn.init.constant_(parameter, 0.1)
    image = torch.ones(1, 1, side, side, requires_grad=True)
    encoder(image).sum().backward()
    assert (image.grad > 0).all()


def test_only_pixels_that_stand_out_from_the_ground_weigh_more():
    frames = np.full((1, 10, 10, 3), 30, np.uint8)
    frames[0, 0, :3] = [(30, 30, 200), (0, 30, 30), (255, 255, 255)]
    ground = Ground.of(frames)
    weights = ground.weights(torch.tensor(frames), 10.0)
    assert ground.plain and not Ground.of(frames[:, :1]).plain
    assert (weights[0, 0, :3, 0].tolist(), weights.sum()) == ([10, 1, 10], 118)


@pytest.mark.slow
def test_v_draws_a_small_ball_only_if_sprites_weigh_more():
    game = Catch()
    frames = []
    for seed in range(40):
        game.reset(seed=seed)
        frames += [resize(game.step(game.np_random.integers(-1, 2))[0], 30) for _ in range(54)]
    episodes = [Episode(np.array(frames), None, None, False)]

    def share_of_the_mean_frames_error(sprite_weight):
        model = WorldModel(Sizes(30, 3, 16, 32, 3, 8, 1), seed=1)
        fitter = Fitter(model, ModelSettings(vae={"sprite_weight": sprite_weight}))
        with threads(1):
            fitter.fit_v(episodes, range(1800), 1800, np.random.default_rng(0))
        errors = measure_v(model, episodes)
        return errors["vae_error"] / errors["vae_error_baseline"]

    # A V that draws the paddle and leaves out the ball has a third of that error.
    assert share_of_the_mean_frames_error("auto") < 0.25 < share_of_the_mean_frames_error(1)
