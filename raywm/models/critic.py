"""The Critic seam: what learns the value of an action, or of a plan of several, for the off-policy algorithms."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from raywm.models.layout import Activation

__all__ = ["Critic", "CriticBatch", "CriticSpec"]


@dataclass(frozen=True)
class CriticSpec:
    """What a critic is built from."""

    observations: int  # O, the numbers in a flattened observation.
    actions: int  # A, the numbers in an action or in a whole plan.
    hidden: tuple[int, ...]
    activation: Activation
    lr: float
    tau: float
    gamma: float
    rng: np.random.Generator  # For the first weights. Torch's own generator is seeded too.
    device: str = "cpu"
    precision: str = "fp32"


class CriticBatch(NamedTuple):
    """B transitions, whose target is `rewards + discounts * Q′(next_observations, next_actions)`."""

    observations: Tensor  # [B, O]
    actions: Tensor  # [B, A]
    rewards: Tensor  # [B]: the known part of the target, with a plan's discounted rewards and any entropy bonus.
    discounts: Tensor  # [B]: γ^k, or 0 after a terminal step.
    next_observations: Tensor  # [B, O]
    next_actions: Tensor  # [B, A]


class Critic(Protocol):
    """Built as `Name(spec, **critic.kwargs)`. It owns its networks, their targets and their optimiser.

    It may also have `observe(rewards, ended)`, which gets the rewards of the real training steps, one episode after
    another, as a NumPy array of some steps, and whether the episode ended there. If it has a `reward_scale`, the
    typical size of a return, SAC and MPPVE measure α in that unit.
    With `set_lr(lr)`, it can follow a schedule of `critic_lr`.
    """

    def learn(self, batch: CriticBatch, update_target: bool) -> Tensor:
        """Take one gradient step, then move the target networks if asked to. Gives the loss, as one number."""

    def value(self, observations: Tensor, actions: Tensor, first_only: bool) -> Tensor:
        """[N, B]: N estimates of each return, differentiable in `actions`. It must change no state.

        SAC and MPPVE take the least. TD3 and CEM-RL take the mean, and say by `first_only` that one would do.
        """

    def state(self) -> Any:
        """All that later calls depend on: dicts and lists of tensors, arrays, numbers and text."""

    def load(self, state: Any) -> None: ...
