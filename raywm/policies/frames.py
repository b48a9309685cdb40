"""From what an environment shows to the small square frame that V reads."""

import functools
import warnings
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from raywm.errors import InputError
from raywm.settings import Fraction, Settings

# The order of an image's axes: h is its height, w its width, c its channels, and s a stack of frames.
AxisOrder = Literal["hw", "hwc", "chw", "shw", "hws", "shwc", "schw", "hwcs"]
Range = tuple[float, float]
COLOUR_CHANNELS = (1, 3, 4)
BYTE_RANGE = (0.0, 255.0)
UNIT_RANGE = (0.0, 1.0)
USUAL_SIZE = 64


class NotFinitePixels(RuntimeWarning):
    """An image held NaN or an infinity."""


def resize(image: np.ndarray, size: int) -> np.ndarray:
    import cv2

    cv2.setNumThreads(1)
    # Bilinear sampling is much cheaper than averaging, and misses nothing until a frame is halved.
    method = cv2.INTER_AREA if max(image.shape[:2]) > 2 * size else cv2.INTER_LINEAR
    return cv2.resize(np.ascontiguousarray(image), (size, size), interpolation=method)


def arrange(image: np.ndarray, layout: str) -> np.ndarray:
    """A view of the image as [stack, height, width, channels]."""
    missing = [axis for axis in "shwc" if axis not in layout]
    axes = [*layout, *missing]
    return image.reshape(image.shape + (1,) * len(missing)).transpose([axes.index(axis) for axis in "shwc"])


def pick(observation: Any, key: str | int | None) -> Any:
    """The part of an observation that `frames.key` names. Dots lead into nested parts."""
    if key is None:
        return observation
    if isinstance(key, int) or (isinstance(observation, dict) and key in observation):
        return observation[key]
    for name in key.split("."):
        observation = observation[name] if isinstance(observation, dict) else observation[int(name)]
    return observation


@dataclass(frozen=True)
class Reading:
    """How images of one shape and type are read, with nothing left open."""

    layout: str
    stack: int  # The last this many frames are kept.
    channels: int  # The first this many are kept.
    rows: tuple[int, int]
    columns: tuple[int, int]
    ranges: tuple[Range, ...]  # One for all channels, or one for each.

    def scaling(self) -> tuple[Any, Any]:
        """The value that becomes black, and the factor that then brings white to 255."""
        if len(self.ranges) == 1:
            low, high = self.ranges[0]
            return low, 255 / (high - low)
        lows, highs = np.array(self.ranges, np.float32).T
        return lows, 255 / (highs - lows)


class FrameSettings(Settings):
    source: Literal["auto", "observation", "render"] = "auto"
    """Where frames come from. `auto` takes what is plainly an image in the observation, and otherwise renders."""
    key: str | int | None = None
    """The image's key in a Dict or Tuple observation, with dots for nested ones. Default: the first image."""
    layout: Literal["auto"] | AxisOrder = "auto"
    """The order of the image's axes: height, width, channels and a stack of frames. `auto` goes by their sizes."""
    range: Literal["auto", "dtype"] | Range | tuple[Range, ...] = "auto"
    """The values that are black and white, as `[low, high]` or one such pair a channel.

    `auto` takes the space's bounds. `dtype` takes 0 to 1 for floats and flags, and 0 to 255 for integers.
    """
    channels: int | None = Field(None, ge=1, le=512)
    """V reads the first this many channels. Default: all, except a fourth that is an opaque alpha."""
    stack: int | None = Field(None, ge=1, le=512)
    """V reads the last this many frames of a stack. Default: all."""
    crop: tuple[Fraction, Fraction, Fraction, Fraction] = (0, 1, 0, 1)
    """Top, bottom, left and right edges of the part that is kept, as fractions of the frame."""
    size: Annotated[int, Field(ge=8, le=512)] | Literal["auto"] = "auto"
    """Side of the resized frame, in pixels. `auto` is 64, or 14, 30 or 46 if an observed image fits in that."""
    grey: bool = False
    """Use one channel in place of three."""
    action_repeat: int = Field(1, ge=1, le=1000)
    """Real steps for which each action is held."""

    @model_validator(mode="after")
    def _keeps_something(self) -> Self:
        if self.crop[0] >= self.crop[1] or self.crop[2] >= self.crop[3]:
            raise InputError("keeps nothing. The order is top, bottom, left, right, as in [0, 0.875, 0, 1].", "crop")
        if not isinstance(self.range, str) and (not self.range or any(low >= high for low, high in self.ranges)):
            raise InputError("needs a low below a high, as in [0, 255].", "range")
        return self

    @property
    def ranges(self) -> tuple[Range, ...]:
        """`range` as pairs; none while it is a word."""
        pairs = [] if isinstance(self.range, str) else np.reshape(self.range, (-1, 2)).tolist()
        return tuple((low, high) for low, high in pairs)

    @property
    def side(self) -> int:
        return USUAL_SIZE if self.size == "auto" else self.size

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of a prepared frame, whose channels are those of each stacked frame in turn."""
        channels = self.channels or 3
        if self.grey and channels == 3:
            channels = 1
        depth = channels * (self.stack or 1)
        # A single grey image is repeated to three channels unless `grey` is set.
        return self.side, self.side, 3 if depth == 1 and not self.grey else depth

    def prepare(self, shown: Any) -> np.ndarray:
        """A fresh uint8 frame of `shape`, from a whole observation or a rendered image."""
        return self.prepare_image(np.asarray(pick(shown, self.key)))

    def prepare_image(self, image: np.ndarray) -> np.ndarray:
        import cv2

        how = reading(self, image.shape, image.dtype)
        kept = arrange(image, how.layout)[-how.stack :, slice(*how.rows), slice(*how.columns), : how.channels]
        planes = []
        for frame in _to_bytes(kept, how):
            # OpenCV's averaging takes only a few channels at once.
            for first in range(0, how.channels, 3):
                small = resize(frame[..., first : first + 3], self.side)
                if self.grey and how.channels == 3:
                    small = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
                planes.append(small.reshape(self.side, self.side, -1))
        prepared = planes[0] if len(planes) == 1 else np.concatenate(planes, 2)
        return prepared.repeat(self.shape[2], 2) if prepared.shape[2] == 1 else prepared

    def picture(self, image: np.ndarray) -> np.ndarray:
        """The last frame of an image as uint8 RGB, at its own size and uncropped."""
        how = reading(self, image.shape, image.dtype)
        return to_rgb(_to_bytes(arrange(image, how.layout)[-1, ..., : how.channels], how))


@functools.lru_cache(64)
def reading(frames: FrameSettings, shape: tuple[int, ...], dtype: np.dtype) -> Reading:
    """Fill in what the settings leave open by the conventions of pictures.

    Those are: no stack, a fourth channel is alpha, floats and flags run from 0 to 1, and integers from 0 to 255.
    """
    layout: str = frames.layout
    if layout == "auto" and len(shape) < 3:
        layout = "hw"
    elif layout == "auto":
        layout = "hwc" if shape[2] in COLOUR_CHANNELS else "chw"
    if len(layout) != len(shape) or dtype.kind not in "buif":
        hint = (
            " These frames come from env.render(), which must return an RGB array." if frames.source == "render" else ""
        )
        raise InputError(f"expected an image with the axes {layout}, got a {dtype} array of shape {shape}.{hint}")
    sizes = {"s": 1, "c": 1} | dict(zip(layout, shape, strict=True))
    stack = frames.stack or 1
    channels = frames.channels or min(sizes["c"], 3)
    if (channels, stack, sizes["c"]) == (3, 1, 1):
        channels = 1  # A single grey image is repeated to three channels.
    for name, wanted, present in (("stack", stack, sizes["s"]), ("channels", channels, sizes["c"])):
        if wanted > present:
            raise InputError(f"is {wanted}, but an image {shape} with axes {layout} has {present}.", f"frames.{name}")
    ranges = frames.ranges or (dtype_range(dtype),)
    if len(ranges) not in (1, channels):
        raise InputError(f"needs one [low, high], or one for each of the {channels} channels.", "frames.range")
    rows = _kept(*frames.crop[:2], sizes["h"])
    columns = _kept(*frames.crop[2:], sizes["w"])
    return Reading(layout, stack, channels, rows, columns, ranges)


def dtype_range(dtype: np.dtype) -> Range:
    return UNIT_RANGE if dtype.kind in "fb" else BYTE_RANGE


def _kept(start: float, end: float, length: int) -> tuple[int, int]:
    """The pixels between two fractions of a side; at least one."""
    first = min(round(start * length), length - 1)
    return first, max(round(end * length), first + 1)


def _to_bytes(image: np.ndarray, how: Reading) -> np.ndarray:
    if image.dtype == np.uint8 and how.ranges == (BYTE_RANGE,):
        return image
    black, factor = how.scaling()
    if image.dtype.kind == "f" and not np.isfinite(image).all():
        message = "A frame has pixels that are not finite. NaN is read as black, and an infinity as black or white."
        warnings.warn(message, NotFinitePixels, stacklevel=1)
        image = np.where(np.isnan(image), -np.inf, image)
    return ((image - black) * factor + 0.5).clip(0, 255).astype(np.uint8)


def to_rgb(frame: np.ndarray) -> np.ndarray:
    """A prepared frame as a picture. Channels beyond three are blended, so what moves in a stack has a fringe."""
    depth = frame.shape[2]
    if depth in (1, 3):
        return frame.repeat(3 // depth, 2)
    weights = np.eye(3)[np.arange(depth) % 3]
    return (frame @ (weights / weights.sum(0).clip(1))).round().astype(np.uint8)
