"""Training V and M, a slice of batches at a time."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raywm.algorithms.world_models.sequences import lanes, pad
from raywm.algorithms.world_models.settings import MemorySettings, ModelSettings
from raywm.algorithms.world_models.sprites import SPRITE_WEIGHT, Ground
from raywm.data.episode import Episode
from raywm.errors import RunError
from raywm.models.mdn_rnn import Prediction, mixture_nll
from raywm.models.vae import sample_z, vae_loss
from raywm.models.world_model import WorldModel
from raywm.schedules import Clock, Rate, Schedule
from raywm.worlds.learned.latent import dropout_mask


def memory_loss(
    prediction: Prediction, next_z: Tensor, rewards: Tensor, ends: Tensor, settings: MemorySettings
) -> Tensor:
    """Against the z [B, T, Z], the scaled reward and the ending that followed each action. Gives [B, T]."""
    # What follows an ending is often a blank screen, so it is not predicted.
    z_loss = mixture_nll(prediction, next_z) * (1 - ends)
    end_weights = 1 + (settings.done_weight - 1) * ends
    end_loss = end_weights * functional.binary_cross_entropy_with_logits(prediction.done, ends, reduction="none")
    if not settings.reward_head:
        return z_loss + end_loss
    # A reward that is not finite teaches nothing, but the frames around it still do.
    reward_loss = (prediction.reward - rewards.nan_to_num(0, 0, 0)).square() * rewards.isfinite()
    return z_loss + end_loss + reward_loss


def learning_rate(rate: Rate, clock: Clock, batch: int, total: int) -> float:
    """A number holds for two thirds of the batches, and then falls in a line to a tenth."""
    if isinstance(rate, Schedule):
        return rate.at(clock)
    return rate * min(1.0, 0.1 + 2.7 * (1 - batch / total))


def draw_z(mean: Tensor, log_variance: Tensor, rng: np.random.Generator) -> Tensor:
    noise = torch.tensor(rng.standard_normal(mean.shape, np.float32), device=mean.device)
    return sample_z(mean, log_variance, noise)


def read_latents(latents: Tensor, sample: bool, rng: np.random.Generator) -> Tensor:  # [B, T, 2, Z] -> [B, T, Z]
    """What M is given of stored means and log-variances."""
    mean, log_variance = latents.unbind(2)
    return draw_z(mean, log_variance, rng) if sample else mean


class Fitter:
    """`batches` is a slice of `range(total)`. Each fit gives its mean loss."""

    def __init__(self, model: WorldModel, settings: ModelSettings) -> None:
        self.model = model
        self.clock = Clock()  # For the rates that follow a schedule.
        self._settings = settings
        fused = model.device != "meta"
        self.optimisers = {
            "v": torch.optim.Adam(model.v.parameters(), fused=fused),
            "m": torch.optim.Adam(model.m.parameters(), fused=fused),
        }

    def fit_v(self, episodes: list[Episode], batches: range, total: int, rng: np.random.Generator) -> Tensor:
        settings = self._settings.vae
        v = self.model.v
        frames = [frame for episode in episodes for frame in episode.observations]
        sample = np.stack(frames[:: math.ceil(len(frames) / 64)])
        ground = Ground.of(sample)
        sprite_weight = settings.sprite_weight
        if sprite_weight == "auto":
            sprite_weight = SPRITE_WEIGHT if ground.plain else 1.0
        if not self.optimisers["v"].state and not self._settings.source:
            self._start_v(sample, ground, sprite_weight)

        def loss() -> Tensor:
            picks = rng.integers(len(frames), size=settings.batch)
            batch = self._tensor(np.stack([frames[index] for index in picks]))
            weights = ground.weights(batch, sprite_weight) if sprite_weight > 1 else None
            mean, log_variance = v.encode(batch)
            decoded = v.decode(draw_z(mean, log_variance, rng))
            error, divergence = vae_loss(batch, decoded, mean, log_variance, settings.kl_floor, weights)
            return (error + divergence).mean()

        return self._optimise("v", settings.learning_rate, batches, total, loss)

    def _start_v(self, frames: np.ndarray, ground: Ground, sprite_weight: float) -> None:
        pixels = frames.reshape(-1, frames.shape[-1])
        wanted = self._settings.vae.start_from_mean
        if wanted == "auto":
            wanted = ground.plain
        if wanted:
            self.model.v.start_from_colour(self._tensor(pixels.mean(0) / 255))
        if sprite_weight > 1:
            self.model.v.standardise_input(self._tensor(pixels) / 255)

    def fit_m(self, episodes: list[Episode], batches: range, total: int, rng: np.random.Generator) -> Tensor:
        settings = self._settings.memory
        m = self.model.m
        sizes = self.model.sizes
        if batches.start == 0:
            m.done_shift.fill_(math.log(settings.done_weight))
        if not self.optimisers["m"].state:
            m.reward_scale.fill_(_reward_scale(episodes))
        # The state is carried from piece to piece, as it is in a rollout, or M would not know its own long-run states.
        reader = lanes(episodes, settings.batch, settings.sequence, rng)
        state = torch.zeros(2, 1, settings.batch, sizes.hidden, device=self.model.device)

        def loss() -> Tensor:
            nonlocal state
            pieces, going_on = next(reader)
            batch = pad(pieces, self.model.device)
            z = read_latents(batch.latents, self._settings.sample, rng)
            mask = None
            if settings.dropout:
                draws = rng.random((settings.batch, sizes.latent + sizes.hidden))
                mask = self._tensor(dropout_mask(draws, settings.dropout))
            prediction, state = m.unroll(z[:, :-1], batch.actions, state * self._tensor(going_on)[:, None], mask)
            losses = memory_loss(prediction, z[:, 1:], batch.rewards / m.reward_scale, batch.ends, settings)
            return (losses * batch.valid).sum() / batch.valid.sum()

        return self._optimise("m", settings.learning_rate, batches, total, loss)

    def _optimise(self, name: str, rate: Rate, batches: range, total: int, batch_loss: Callable[[], Tensor]) -> Tensor:
        optimiser = self.optimisers[name]
        losses = []
        for batch in batches:
            optimiser.param_groups[0]["lr"] = learning_rate(rate, self.clock, batch, total)
            optimiser.zero_grad()
            with self.model.mixed():
                loss = batch_loss()
            loss.backward()
            if name == "m":
                torch.nn.utils.clip_grad_norm_(self.model.m.parameters(), 1.0)
            optimiser.step()
            losses.append(loss.detach())
        return torch.stack(losses).mean()

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.model.device)


def _reward_scale(episodes: list[Episode]) -> float:
    """The root mean square of the finite rewards, or 1 if that is zero."""
    rewards = np.concatenate([episode.rewards for episode in episodes])
    rewards = rewards[np.isfinite(rewards)]
    return float(np.sqrt(np.square(rewards).mean())) if rewards.any() else 1.0


def finite(loss: Tensor, model: str, group: str) -> float:
    value = loss.item()
    if not math.isfinite(value):
        raise RunError(f"{model}'s loss is {value}. Lower world_model.{group}.learning_rate.")
    return value
