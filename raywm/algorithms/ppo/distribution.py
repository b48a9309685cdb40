"""The probability of an action under a network's outputs, for every kind of action space."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from gymnasium import spaces as gym
from torch import Tensor
from torch.nn import functional

from raywm.policies.choice import DISCRETE
from raywm.spaces import Actions

FORBIDDEN = -1e9  # The logit of a masked action. Its probability is exactly 0, and its products stay finite.
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def _choices(actions: Actions, start: int = 0) -> Iterator[slice]:
    """The groups of outputs of which one each is chosen."""
    starts = (start + np.cumsum([0, *actions.widths()])).tolist()
    for (_, child), first in zip(actions.children, starts, strict=False):
        yield from _choices(child, first)
    if isinstance(actions.space, gym.Discrete | gym.MultiDiscrete):
        yield from map(slice, starts[:-1], starts[1:])


class Distribution:
    """Independent parts: a Gaussian for each number, a softmax for each choice and a coin for each button."""

    def __init__(self, actions: Actions, device: str = "cpu") -> None:
        self._actions = actions
        self._discrete = actions.outputs_for(*DISCRETE)
        self._numbers = torch.tensor(np.flatnonzero(~self._discrete), device=device)
        self._buttons = torch.tensor(np.flatnonzero(actions.outputs_for(gym.MultiBinary)), device=device)
        self._choices = list(_choices(actions))

    def taken(self, actions: np.ndarray) -> np.ndarray:  # [B, A] -> [B, A]
        """From what an actor gave: each number before it was clipped, and 1 for each discrete action that was taken."""
        if not self._discrete.any():
            return actions
        return np.where(self._discrete, self._actions.effect(actions), actions)

    def measure(self, outputs: Tensor, log_std: Tensor, taken: Tensor, allowed: Tensor | None) -> tuple[Tensor, Tensor]:
        """The log-probabilities of the `taken` actions [B], and the mean entropy."""
        if not self._discrete.any():
            return _gaussian(outputs, log_std, taken)
        numbers = self._numbers
        parts = [_gaussian(outputs[:, numbers], log_std[numbers], taken[:, numbers])] if len(numbers) else []
        logits = outputs if allowed is None else outputs.masked_fill(~allowed, FORBIDDEN)
        parts += [_softmax(logits[:, group], taken[:, group]) for group in self._choices]
        if len(self._buttons):
            parts.append(_coins(logits[:, self._buttons], taken[:, self._buttons]))
        log_probabilities, entropies = zip(*parts, strict=True)
        return torch.stack(log_probabilities).sum(0), torch.stack(entropies).sum()


def _gaussian(means: Tensor, log_std: Tensor, taken: Tensor) -> tuple[Tensor, Tensor]:
    log_scale = (log_std + _LOG_ROOT_TWO_PI).sum()
    distances = ((taken - means) * torch.exp(-log_std)).square().sum(-1)
    return -0.5 * distances - log_scale, log_scale + 0.5 * len(log_std)


def _softmax(logits: Tensor, taken: Tensor) -> tuple[Tensor, Tensor]:
    logs = logits.log_softmax(-1)
    return (logs * taken).sum(-1), -(logs.exp() * logs).sum(-1).mean()


def _coins(logits: Tensor, taken: Tensor) -> tuple[Tensor, Tensor]:
    def surprise(targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(-1)

    return -surprise(taken), surprise(logits.sigmoid()).mean()
