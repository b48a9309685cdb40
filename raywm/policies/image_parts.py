"""The arrays in an observation that could be read as images."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np

from raywm.policies.frames import BYTE_RANGE, COLOUR_CHANNELS, UNIT_RANGE, FrameSettings
from raywm.policies.inputs import leaves

USUAL_RANGES = (UNIT_RANGE, (-1.0, 1.0), BYTE_RANGE)
SMALLEST_SIDE = 8


@dataclass(frozen=True)
class Part:
    """An array in the observation that could be read as an image."""

    key: str | int | None  # None for the whole observation.
    shape: tuple[int, ...]
    dtype: np.dtype
    low: np.ndarray
    high: np.ndarray
    conventional: bool  # Whether its shape is that of a single picture.

    @property
    def name(self) -> str:
        return "the observation" if self.key is None else f"the observation's {self.key!r}"

    @property
    def sides(self) -> list[int]:
        """Its two longest axes, the shorter first."""
        return sorted(self.shape)[-2:]

    @property
    def plainly_an_image(self) -> bool:
        """False for what may as well be a table: long and thin, or a plain matrix whose bounds are not pixels'."""
        if not self.conventional:
            return False
        if self.dtype in (np.uint8, np.bool_):
            return True
        short, long = self.sides
        has_pixel_bounds = (self.low.min(), self.high.max()) in USUAL_RANGES
        return long <= 3 * short and (has_pixel_bounds or (len(self.shape) == 3 and short >= 2 * SMALLEST_SIDE))


def image_parts(space: gym.Space) -> list[Part]:
    """Every array of two to four axes, the likeliest image first."""
    found = []
    for each in leaves(space):
        leaf = each.space
        key = each.path[0] if len(each.path) == 1 else ".".join(map(str, each.path)) or None
        if isinstance(leaf, gym.spaces.Box):
            low, high = leaf.low, leaf.high
        elif isinstance(leaf, gym.spaces.MultiDiscrete):
            low, high = leaf.start, leaf.start + leaf.nvec - 1
        elif isinstance(leaf, gym.spaces.MultiBinary):
            low, high = np.zeros(leaf.shape), np.ones(leaf.shape)
        else:
            continue
        if 2 <= low.ndim <= 4:
            conventional = isinstance(leaf, gym.spaces.Box) and len(each.path) < 2 and _is_picture(low.shape)
            found.append(Part(key, low.shape, np.dtype(leaf.dtype), low, high, conventional))
    # Among plain images the first is taken. Among the rest, bytes are likelier to be pixels than floats are.
    plain = [part for part in found if part.plainly_an_image]
    rest = [part for part in found if not part.plainly_an_image]
    return plain + sorted(rest, key=lambda part: part.dtype != np.uint8)


def _is_picture(shape: tuple[int, ...]) -> bool:
    has_channels = len(shape) == 3 and (shape[0] in COLOUR_CHANNELS or shape[2] in COLOUR_CHANNELS)
    return (len(shape) == 2 or has_channels) and sorted(shape)[-2] >= SMALLEST_SIDE


def large_parts(space: gym.Space) -> list[Part]:
    """Those that are large enough to be taken for an image unasked."""
    return [part for part in image_parts(space) if part.sides[0] >= SMALLEST_SIDE]


def source_part(frames: FrameSettings, space: gym.Space) -> Part | None:
    """The part that settled frames are taken from; None if they are rendered."""
    if frames.source == "render":
        return None
    return next((part for part in image_parts(space) if part.key == frames.key), None)
