"""Training V and M, a slice of batches at a time, and measuring them on held-out episodes."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raywm.algorithms.world_models.sequences import cut, lanes, pad
from raywm.algorithms.world_models.settings import MemorySettings, ModelSettings
from raywm.data.episode import Episode
from raywm.errors import RunError
from raywm.models.mdn_rnn import Prediction, mixture_nll
from raywm.models.vae import vae_loss
from raywm.models.world_model import WorldModel
from raywm.stored import Tree

HORIZON = 10  # of the multi-step error


def memory_loss(
    prediction: Prediction, following: Tensor, rewards: Tensor, ends: Tensor, how: MemorySettings
) -> Tensor:
    """Against the z [B, T, Z], the scaled reward and the ending that followed each action. Gives [B, T]."""
    loss = mixture_nll(prediction, following) * (1 - ends)  # what follows an ending is often a blank screen
    weights = 1 + (how.done_weight - 1) * ends
    loss = loss + weights * functional.binary_cross_entropy_with_logits(prediction.done, ends, reduction="none")
    return loss + (prediction.reward - rewards).square() if how.reward_head else loss


class Fitter:
    def __init__(self, model: WorldModel, settings: ModelSettings) -> None:
        self.model, self._settings = model, settings
        fused = model.device != "meta"
        self.optimisers = {name: torch.optim.Adam(getattr(model, name).parameters(), fused=fused) for name in "vm"}

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.model.device)

    def _z(self, mean: Tensor, log_variance: Tensor, rng: np.random.Generator) -> Tensor:
        return mean + (0.5 * log_variance).exp() * self._tensor(rng.standard_normal(mean.shape, np.float32))

    def _read(self, latents: Tensor, rng: np.random.Generator) -> Tensor:  # [B, T, 2, Z] -> [B, T, Z]
        """What M is given of stored means and log-variances."""
        mean, log_variance = latents.unbind(2)
        return self._z(mean, log_variance, rng) if self._settings.sample else mean

    def _descend(self, name: str, rate: float, batches: range, total: int, loss: Callable[[], Tensor]) -> Tensor:
        optimiser, losses = self.optimisers[name], []
        for batch in batches:
            optimiser.param_groups[0]["lr"] = rate * min(1.0, 0.1 + 2.7 * (1 - batch / total))
            optimiser.zero_grad()
            with self.model.mixed():
                losses.append(loss())
            losses[-1].backward()
            if name == "m":
                torch.nn.utils.clip_grad_norm_(self.model.m.parameters(), 1.0)
            optimiser.step()
            losses[-1] = losses[-1].detach()
        return torch.stack(losses).mean()

    def fit_v(self, episodes: list[Episode], batches: range, total: int, rng: np.random.Generator) -> Tensor:
        how, v = self._settings.vae, self.model.v
        pool = [frame for episode in episodes for frame in episode.observations]

        def loss() -> Tensor:
            frames = self._tensor(np.stack([pool[index] for index in rng.integers(len(pool), size=how.batch)]))
            mean, log_variance = v.encode(frames)
            decoded = v.decode(self._z(mean, log_variance, rng))
            error, divergence = vae_loss(frames, decoded, mean, log_variance, how.kl_floor)
            return (error + divergence).mean()

        return self._descend("v", how.learning_rate, batches, total, loss)

    def fit_m(self, episodes: list[Episode], batches: range, total: int, rng: np.random.Generator) -> Tensor:
        how, m = self._settings.memory, self.model.m
        if batches.start == 0:
            m.done_shift.fill_(math.log(how.done_weight))
            if not self.optimisers["m"].state:
                m.reward_scale.fill_(
                    float(np.sqrt(np.square(np.concatenate([e.rewards for e in episodes])).mean())) or 1.0
                )
        # The state is carried from piece to piece, as it is in a rollout, or M would not know its own long-run states.
        reading = lanes(episodes, how.batch, how.sequence, rng)
        state = torch.zeros(2, 1, how.batch, self.model.sizes.hidden, device=self.model.device)

        def loss() -> Tensor:
            nonlocal state
            chosen, going_on = next(reading)
            latents, actions, rewards, ends, real = map(self._tensor, pad(chosen))
            z = self._read(latents, rng)
            prediction, state = m.unroll(z[:, :-1], actions, state * self._tensor(going_on)[:, None])
            return (memory_loss(prediction, z[:, 1:], rewards / m.reward_scale, ends, how) * real).sum() / real.sum()

        return self._descend("m", how.learning_rate, batches, total, loss)

    @torch.no_grad()
    def measure_v(self, episodes: list[Episode]) -> Tree:
        """Squared error for each pixel, beside that of always drawing the average frame."""
        pool = [frame for episode in episodes for frame in episode.observations]
        frames = self._tensor(np.stack(pool[:: -(-len(pool) // 128)]))
        with self.model.mixed():
            decoded = self.model.v.decode(self.model.v.encode(frames)[0])
        error, spread = (decoded - frames / 255).square().mean(), (frames / 255).var(0, correction=0).mean()
        return {"vae_error": error.item(), "vae_error_baseline": spread.item()}

    @torch.no_grad()
    def measure_m(self, episodes: list[Episode]) -> Tree:
        """Squared error of the expected z against the mean of the true one, beside predicting no change."""
        m, rng = self.model.m, np.random.default_rng(0)
        latents, actions, _, ends, real = map(self._tensor, pad([p for e in episodes for p in cut(e, 64)][:32]))
        true, real = latents[:, :, 0], real * (1 - ends)
        z = self._read(latents, rng)
        states = [(blank := z.new_zeros(len(z), self.model.sizes.hidden), blank)]
        for t in range(actions.shape[1] - 1):
            states.append(m.advance(z[:, t], actions[:, t], *states[-1]))
        h, c = (torch.stack(each, 1) for each in zip(*states, strict=True))
        guess, metrics = z[:, :-1], {}
        for ahead in range(1, HORIZON + 1):  # open loop from every step at once
            if not (counted := real[:, ahead - 1 :]).any():
                break
            shape = counted.shape
            flat = (each[:, : shape[1]].flatten(0, 1) for each in (guess, actions[:, ahead - 1 :], h, c))
            h, c = (each.unflatten(0, shape) for each in m.advance(*flat))
            guess = m.predict(guess[:, : shape[1]], h).expected()
            for name, predicted in (("", guess), ("_baseline", z[:, : shape[1]])):
                error = ((predicted - true[:, ahead:]).square().mean(-1) * counted).sum() / counted.sum()
                metrics[f"m_error_{'1' if ahead == 1 else 'multi'}{name}"] = error.item()
        return metrics | self._measure_endings(episodes, rng)

    def _measure_endings(self, episodes: list[Episode], rng: np.random.Generator) -> Tree:
        """The endings that M expects over whole episodes, for each real one."""
        m, expected = self.model.m, 0.0
        if not (real := sum(episode.terminated for episode in episodes)):
            return {}
        for episode in episodes:
            z = self._read(self._tensor(episode.observations[None, :-1]), rng)
            expected += (m(z, self._tensor(episode.actions[None]).float()).done - m.done_shift).sigmoid().sum().item()
        return {"m_endings": expected / real}


def finite(loss: Tensor, name: str, key: str) -> float:
    if not math.isfinite(value := loss.item()):
        raise RunError(f"{name}'s loss is {value}. Check the rewards, or lower world_model.{key}.learning_rate.")
    return value
