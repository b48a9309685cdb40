"""Training V and M, a slice of batches at a time."""

import contextlib
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raywm.algorithms.world_models.groups import MemorySettings, ModelSettings
from raywm.algorithms.world_models.sequences import lanes, pad
from raywm.algorithms.world_models.sprites import SPRITE_WEIGHT, Ground
from raywm.data.episode import Episode
from raywm.devices import normal, upload
from raywm.errors import RunError
from raywm.models.graphs import Graphs
from raywm.models.mdn_rnn import Prediction, mixture_nll
from raywm.models.optimiser import adam, set_lr
from raywm.models.precision import without_tf32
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


def read_latents(latents: Tensor, sample: bool, rng: np.random.Generator) -> Tensor:  # [B, T, 2, Z] -> [B, T, Z]
    """What M is given of stored means and log-variances."""
    mean, log_variance = latents.unbind(2)
    return sample_z(mean, log_variance, normal(rng, mean.shape, mean.device)) if sample else mean


class Fitter:
    """`batches` is a slice of `range(total)`. Each fit gives its mean loss."""

    def __init__(self, model: WorldModel, settings: ModelSettings) -> None:
        self.model = model
        self.clock = Clock()  # For the rates that follow a schedule.
        self._settings = settings
        self.optimisers = {"v": adam(*model.v.parameters(), lr=0.0), "m": adam(*model.m.parameters(), lr=0.0)}
        self._graphs = Graphs()

    def fit_v(self, episodes: list[Episode], batches: range, total: int, rng: np.random.Generator) -> Tensor:
        settings = self._settings.vae
        frames = [frame for episode in episodes for frame in episode.observations]
        sample = np.stack(frames[:: math.ceil(len(frames) / 64)])
        ground = Ground.of(sample)
        sprite_weight = settings.sprite_weight
        if sprite_weight == "auto":
            sprite_weight = SPRITE_WEIGHT if ground.plain else 1.0
        if not self.optimisers["v"].state and not self._settings.source:
            self._start_v(sample, ground, sprite_weight)

        def update() -> Tensor:
            picks = rng.integers(len(frames), size=settings.batch)
            batch = self._tensor(np.stack([frames[index] for index in picks]))
            noise = normal(rng, (settings.batch, self.model.sizes.latent), self.model.device)
            weights = [ground.weights(batch, sprite_weight)] if sprite_weight > 1 else []
            return self._graphs.run(self._update_v, batch, noise, *weights)

        return self._optimise("v", settings.learning_rate, batches, total, update)

    def _update_v(self, frames: Tensor, noise: Tensor, weights: Tensor | None = None) -> Tensor:
        with self.model.mixed():
            mean, log_variance = self.model.v.encode(frames)
            decoded = self.model.v.decode(sample_z(mean, log_variance, noise))
            error, divergence = vae_loss(frames, decoded, mean, log_variance, self._settings.vae.kl_floor, weights)
        return self._descend("v", (error + divergence).mean())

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

        def update() -> Tensor:
            nonlocal state
            pieces, going_on = next(reader)
            batch = pad(pieces, self.model.device)
            z = read_latents(batch.latents, self._settings.sample, rng)
            inputs = [z, batch.actions, batch.rewards, batch.ends, batch.valid, state * self._tensor(going_on)[:, None]]
            if settings.dropout:
                draws = rng.random((settings.batch, sizes.latent + sizes.hidden))
                inputs.append(self._tensor(dropout_mask(draws, settings.dropout)))
            loss, state = self._graphs.run(self._update_m, *inputs)
            return loss

        return self._optimise("m", settings.learning_rate, batches, total, update)

    def _update_m(
        self,
        z: Tensor,
        actions: Tensor,
        rewards: Tensor,
        ends: Tensor,
        valid: Tensor,
        state: Tensor,
        mask: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Gives the loss, and the state after these steps."""
        m = self.model.m
        with self.model.mixed():
            prediction, state = m.unroll(z[:, :-1], actions, state, mask)
            losses = memory_loss(prediction, z[:, 1:], rewards / m.reward_scale, ends, self._settings.memory)
        return self._descend("m", (losses * valid).sum() / valid.sum()), state

    def _descend(self, name: str, loss: Tensor) -> Tensor:
        self.optimisers[name].zero_grad()
        loss.backward()
        if name == "m":
            torch.nn.utils.clip_grad_norm_(self.model.m.parameters(), 1.0)
        self.optimisers[name].step()
        return loss.detach()

    def _optimise(self, name: str, rate: Rate, batches: range, total: int, update: Callable[[], Tensor]) -> Tensor:
        losses = []
        with without_tf32(self.model.device) if self.model.precision == "fp32" else contextlib.nullcontext():
            for batch in batches:
                set_lr(self.optimisers[name], learning_rate(rate, self.clock, batch, total))
                losses.append(update())
        return torch.stack(losses).mean()

    def _tensor(self, array: np.ndarray) -> Tensor:
        return upload(array, self.model.device)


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
