"""An actor in torch, which may have come from another algorithm with a normaliser and a squashing of its own."""

import numpy as np
import torch
from torch import Tensor

from raywm.algorithms.off_policy.explorer import EDGE
from raywm.algorithms.off_policy.settings import ActorSettings
from raywm.models.mlp import MLP
from raywm.models.standardiser import Standardiser
from raywm.policies.normaliser import CLIP, Normaliser


class Actor(MLP):
    """The tanh of its first `actions` outputs is its action, under either squashing."""

    def __init__(
        self,
        settings: ActorSettings,
        widths: tuple[int, ...],
        actions: int,
        parameters: np.ndarray,
        device: str,
        precision: str,
    ) -> None:
        super().__init__(widths, parameters, settings.activation, device, precision)
        self._actions = actions
        self._clipped = actions if settings.squash == "clip" else 0

    def outputs(self, x: Tensor) -> Tensor:
        y = self(x)
        if not self._clipped:
            return y
        return torch.cat([y[..., : self._clipped].clamp(-EDGE, EDGE).atanh(), y[..., self._clipped :]], -1)

    def distance_loss(self, anchor: "Actor", x: Tensor, values: Tensor) -> Tensor:
        """The squared gap to another actor's actions, in units of the critic's values (Fujimoto and Gu 2021)."""
        with torch.no_grad():
            theirs = anchor.outputs(x)[..., : self._actions].tanh()
        mine = self.outputs(x)[..., : self._actions].tanh()
        return values.detach().abs().mean() * (mine - theirs).square().mean()


class GivenStandardiser(Standardiser):
    """A saved policy's normaliser, which never changes."""

    def __init__(self, normaliser: Normaliser, device: str) -> None:
        super().__init__(len(normaliser.mean), device)
        self.load(np.stack([-normaliser.mean * normaliser.scale, normaliser.scale]))

    def __call__(self, observations: Tensor) -> Tensor:
        return super().__call__(observations).clamp(-CLIP, CLIP)

    def folded_into(self, parameters: np.ndarray, width: int) -> np.ndarray:
        """The policy keeps the normaliser itself, as no layer can clip its inputs."""
        return parameters


def standardiser_for(normaliser: Normaliser | None, size: int, device: str) -> Standardiser:
    return GivenStandardiser(normaliser, device) if normaliser else Standardiser(size, device)
