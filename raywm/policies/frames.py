"""From what an environment shows to the small square frame that V reads."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from raywm.errors import InputError
from raywm.settings import Fraction, Settings


def resize(image: np.ndarray, size: int) -> np.ndarray:
    import cv2

    cv2.setNumThreads(1)
    # Bilinear sampling is much cheaper than averaging, and misses nothing until a frame is halved.
    method = cv2.INTER_AREA if max(image.shape[:2]) > 2 * size else cv2.INTER_LINEAR
    return cv2.resize(np.ascontiguousarray(image), (size, size), interpolation=method)


class FrameSettings(Settings):
    source: Literal["auto", "observation", "render"] = "auto"
    """Where frames come from. `auto` takes an image in the observation if there is one, and otherwise renders."""
    key: str | int | None = None
    """The image's key in a Dict or Tuple observation. Default: the first image."""
    crop: tuple[Fraction, Fraction, Fraction, Fraction] = (0, 1, 0, 1)
    """Top, bottom, left and right edges of the part that is kept, as fractions of the frame."""
    size: int = Field(64, ge=8, le=512)
    """Side of the resized frame, in pixels."""
    grey: bool = False
    """Use one channel in place of three."""
    action_repeat: int = Field(1, ge=1, le=1000)
    """Real steps for which each action is held."""

    @model_validator(mode="after")
    def _crop_keeps_something(self) -> Self:
        if self.crop[0] >= self.crop[1] or self.crop[2] >= self.crop[3]:
            raise InputError("keeps nothing. The order is top, bottom, left, right, as in [0, 0.875, 0, 1].", "crop")
        return self

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, 1 if self.grey else 3

    def prepare(self, shown: Any) -> np.ndarray:
        """A fresh uint8 [size, size, channels] frame. Floating-point images are taken to be in [0, 1]."""
        import cv2

        image = np.asarray(shown if self.key is None else shown[self.key])
        if image.ndim not in (2, 3):
            hint = " Pass env.render()." if self.source == "render" else ""
            raise InputError(f"expected an image, got an array of shape {image.shape}.{hint}")
        if image.ndim == 3 and image.shape[2] not in (1, 3, 4):
            image = image.transpose(1, 2, 0)
        if image.dtype != np.uint8:
            image = (image * 255.0 + 0.5 if image.dtype.kind in "fb" else image).clip(0, 255).astype(np.uint8)
        top, bottom, left, right = (round(edge * image.shape[index // 2]) for index, edge in enumerate(self.crop))
        image = image[top : max(bottom, top + 1), left : max(right, left + 1)]
        image = resize(image, self.size)
        if image.ndim == 2:
            return np.repeat(image[..., None], self.shape[2], 2)
        image = np.ascontiguousarray(image[..., :3])
        return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None] if self.grey else image
