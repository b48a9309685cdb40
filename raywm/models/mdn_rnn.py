"""M: an LSTM that reads (z, action) and predicts the next z as a mixture for each dimension, the reward and the end."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

MIN_LOG_STD = -5.0


class Prediction(NamedTuple):
    logits: Tensor  # [..., K, Z]
    means: Tensor
    log_stds: Tensor
    reward: Tensor  # [...]
    done: Tensor  # a logit

    def expected(self) -> Tensor:
        return (self.logits.softmax(-2) * self.means).sum(-2)


def _tanh(x: Tensor) -> Tensor:
    return (2 * x).sigmoid_().mul_(2).sub_(1)  # several times as fast as torch's tanh on a CPU


class MDNRNN(nn.Module):
    reward_scale: Tensor
    done_shift: Tensor

    def __init__(self, latent: int, actions: int, hidden: int, mixtures: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(latent + actions, hidden, batch_first=True)
        self.mixture = nn.Linear(hidden, 3 * mixtures * latent)
        self.outcome = nn.Linear(hidden, 2)
        self.register_buffer("reward_scale", torch.ones(()))
        self.register_buffer("done_shift", torch.zeros(()))  # undoes the extra weight on endings in the loss
        self._shape = (3, mixtures, latent)

    def forward(self, z: Tensor, actions: Tensor) -> Prediction:  # [B, T, ·], from a blank state
        return self.unroll(z, actions, None)[0]

    def unroll(self, z: Tensor, actions: Tensor, state: Tensor | None) -> tuple[Prediction, Tensor]:
        """Goes on from `state`, which is h and c as [2, 1, B, H], and also gives the state after the last step."""
        outputs, after = self.lstm(torch.cat([z, actions], -1), None if state is None else (state[0], state[1]))
        return self.predict(z, outputs), torch.stack(after).detach().float()

    def advance(self, z: Tensor, action: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:  # one step, [B, ·]
        lstm = self.lstm
        gates = functional.linear(torch.cat([z, action], 1), lstm.weight_ih_l0, lstm.bias_ih_l0 + lstm.bias_hh_l0)  # type: ignore[arg-type, operator]
        enter, forget, candidate, show = gates.add_(functional.linear(h, lstm.weight_hh_l0)).float().chunk(4, 1)  # type: ignore[arg-type]
        c = torch.addcmul(forget.sigmoid() * c, enter.sigmoid(), _tanh(candidate))
        return show.sigmoid() * _tanh(c), c

    def predict(self, z: Tensor, h: Tensor) -> Prediction:
        """The network gives the change in z, so "nothing changes" is where it starts."""
        logits, change, log_stds = self.mixture(h).float().unflatten(-1, self._shape).unbind(-3)
        with torch.autocast("cuda" if h.is_cuda else "cpu", enabled=False):
            reward, done = self.outcome(h.float()).unbind(-1)
        return Prediction(logits, z.unsqueeze(-2) + change, log_stds.clamp(MIN_LOG_STD, 5), reward, done)


def mixture_nll(prediction: Prediction, target: Tensor) -> Tensor:  # [..., Z] -> [...], averaged over Z
    scaled = (target.unsqueeze(-2) - prediction.means) * (-prediction.log_stds).exp()
    log_density = -0.5 * scaled.square() - prediction.log_stds - 0.5 * math.log(2 * math.pi)
    return -(prediction.logits.log_softmax(-2) + log_density).logsumexp(-2).mean(-1)


def sample(prediction: Prediction, temperature: Tensor, uniform: Tensor, normal: Tensor) -> Tensor:
    """Weights ∝ exp(logit/τ), and σ·√τ. `temperature` is [B, 1]; the draws are [B, Z]."""
    weights = (prediction.logits / temperature[:, None]).softmax(1)
    pick, below = torch.zeros_like(uniform), torch.zeros_like(uniform)
    for weight in weights.unbind(1)[:-1]:
        pick += below.add_(weight) <= uniform
    mean, log_std = (each.gather(1, pick.long()[:, None])[:, 0] for each in (prediction.means, prediction.log_stds))
    return mean + log_std.exp() * temperature.sqrt() * normal
