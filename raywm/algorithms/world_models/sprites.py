"""Telling sprites from the ground that they move on. By the plain squared error, V leaves the smallest ones out."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from raywm.devices import upload

PLAIN_GROUND = 0.9  # A ground is plain if this share of all pixels have its colour.
SAME_COLOUR = 8  # Levels of 255, as is the next.
SPRITE_CONTRAST = 40
SPRITE_WEIGHT = 10.0


@dataclass(frozen=True)
class Ground:
    colour: np.ndarray  # [C], from 0 to 255.
    plain: bool

    @classmethod
    def of(cls, frames: np.ndarray) -> Self:
        pixels = frames.reshape(-1, frames.shape[-1])
        colour = np.median(pixels, 0)
        on_ground = (np.abs(pixels - colour) <= SAME_COLOUR).all(1)
        return cls(colour, bool(on_ground.mean() >= PLAIN_GROUND))

    def weights(self, frames: Tensor, sprite_weight: float) -> Tensor:  # uint8 [B, H, W, C] -> [B, H, W, 1]
        """`sprite_weight` for each pixel that stands out from the ground, and 1 for the rest."""
        colour = upload(self.colour, frames.device, torch.float32)
        contrast = (frames - colour).abs().amax(-1, keepdim=True)
        return torch.where(contrast > SPRITE_CONTRAST, sprite_weight, 1.0)
