"""Deciding where an environment's frames come from and how they are read, and saying so."""

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import gymnasium as gym
import numpy as np

from raywm.errors import InputError, RunError
from raywm.policies.frames import (
    BYTE_RANGE,
    COLOUR_CHANNELS,
    UNIT_RANGE,
    USUAL_SIZE,
    FrameSettings,
    Range,
    arrange,
    dtype_range,
    pick,
    reading,
)
from raywm.policies.image_parts import SMALLEST_SIDE, Part, image_parts, large_parts, source_part

NO_BOUND = 2**31 - 1  # Environments write the largest int32, or anything beyond it, for "no bound".
SAMPLES = 16
# V's unpadded layers read every pixel at these sizes. At one such as 36, they miss the last sixth of each side.
SMALL_SIZES = (14, 30, 46)
_LAYOUT_WORDS = {"hwc": "channels last", "shwc": "channels last", "chw": "channels first", "schw": "channels first"}


def find_frames(frames: FrameSettings, build: Callable[[bool], gym.Env], name: str) -> FrameSettings:
    """The settings with nothing left open. `build(render)` gives the environment."""
    frames = with_source(frames, build(frames.source == "render"), name)
    env = build(frames.source == "render")
    # Gymnasium's own environments render bytes, and their first frame can take a second to draw.
    if frames.source == "render" and type(env.unwrapped).__module__.startswith("gymnasium."):
        return frames
    return with_reading(frames, env.observation_space, random_images(env, frames))


def with_source(frames: FrameSettings, env: gym.Env, name: str) -> FrameSettings:
    """The settings with `source` and `key` settled."""
    parts = _parts_under(frames.key, env.observation_space)
    # Many environments draw without declaring it, so the user's word is enough.
    undeclared = frames.source == "render" and not env.metadata.get("render_modes")
    draws = type(env.unwrapped).render is not gym.Env.render
    renders = draws if undeclared else "rgb_array" in env.metadata.get("render_modes", ())
    insists = frames.source == "observation" or frames.key is not None
    large = [part for part in parts if part.sides[0] >= SMALLEST_SIDE]
    usable = (large or parts) if insists else large
    if frames.source != "render" and usable and (insists or usable[0].plainly_an_image or not renders):
        return frames.model_copy(update={"source": "observation", "key": usable[0].key})
    if frames.source != "observation" and renders:
        return frames.model_copy(update={"source": "render", "key": None, "size": frames.side})
    advice = ", and it does not render rgb_array."
    if frames.source == "observation":
        advice = ". Set frames.source: render."
    elif parts:
        advice += " To take it for an image, set frames.source: observation."
    raise InputError(
        f"{name} gives no frames: its observation is {env.observation_space}{advice} "
        "World Models needs images; algorithm: es takes vectors.",
        "env.id",
    )


def _parts_under(key: str | int | None, space: gym.Space) -> list[Part]:
    parts = image_parts(space)
    keys = [part.key for part in parts if part.key is not None]
    if key is not None and key not in keys:
        raise InputError(f"the observation has no image {key!r}. Its images: {keys or 'none'}.", "frames.key")
    return [part for part in parts if key in (None, part.key)]


def with_reading(frames: FrameSettings, space: gym.Space, images: Iterable[np.ndarray]) -> FrameSettings:
    """The settings with layout, range, channels, stack and size settled.

    `images` is read only if the space leaves doubt.
    """
    part = source_part(frames, space)
    if part is None:
        # A rendered image has no space to give its bounds, and people draw floats on either scale.
        floats = itertools.takewhile(lambda image: image.dtype.kind == "f", images if frames.range == "auto" else ())
        seen = _finite_values(itertools.islice(floats, SAMPLES))
        return frames.model_copy(update={"range": _range_around(seen)}) if seen.any() else frames
    frames = _settle(frames, part, images)
    how = reading(frames, part.shape, part.dtype)  # This refuses settings that the image cannot meet.
    if frames.size != "auto":
        return frames
    # Enlarging a small image further would show V nothing more, at several times the cost.
    longer_side = max(end - start for start, end in (how.rows, how.columns))
    size = min((size for size in SMALL_SIZES if size >= longer_side), default=USUAL_SIZE)
    return frames.model_copy(update={"size": size})


def random_images(env: gym.Env, frames: FrameSettings) -> Iterator[np.ndarray]:
    """The raw images of random play, from fixed seeds, for as long as they are asked for."""
    actions = copy.deepcopy(env.action_space)
    actions.seed(0)
    try:
        for seed in itertools.count():
            observation, _ = env.reset(seed=seed)
            ended = False
            while not ended:
                yield np.array(env.render() if frames.source == "render" else pick(observation, frames.key))
                observation, _, terminated, truncated, _ = env.step(actions.sample())
                ended = terminated or truncated
    except (InputError, RunError):
        raise
    except (Exception, SystemExit):
        # The fault is explained, with its traceback, by the first episode that is played.
        return


def _settle(frames: FrameSettings, part: Part, images: Iterable[np.ndarray]) -> FrameSettings:
    layout: str = _likely_layout(part.shape) if frames.layout == "auto" else frames.layout
    if len(layout) != len(part.shape):
        raise InputError(f"names {len(layout)} axes, but {part.name} has the shape {part.shape}.", "frames.layout")
    low = arrange(part.low.astype(float), layout).min((0, 1, 2))
    high = arrange(part.high.astype(float), layout).max((0, 1, 2))
    may_have_alpha = frames.channels is None and len(low) == 4
    # Bytes cannot leave the bounds 0 and 255, so the usual image needs no look at the environment.
    holds_bytes = part.dtype == np.uint8 and (low.min(), high.max()) == BYTE_RANGE
    samples = []
    if may_have_alpha or (frames.range == "auto" and not holds_bytes):
        for image in itertools.islice(images, SAMPLES):
            if image.shape != part.shape:
                raise InputError(f"{part.name} has the shape {image.shape}, but its space has {part.shape}.", "env.id")
            samples.append(arrange(image, layout))

    ranges = frames.ranges or (dtype_range(part.dtype),)
    if frames.range == "auto":
        ranges = _ranges(low, high, _finite_values(samples), part.dtype)
    channels = frames.channels or len(low)
    if may_have_alpha and _has_opaque_alpha(samples, white=ranges[-1][1]):
        channels = 3
    stack = arrange(part.low, layout).shape[0]
    left_open = frames.layout == "auto" and frames.channels is None
    if left_open and layout == "chw" and channels not in (1, 3) and len(set(ranges)) == 1:
        # Leading planes that are alike, and are not colours, are a stack of grey frames.
        layout = "shw"
        stack = channels
        channels = 1
    if not frames.ranges:
        ranges = ranges[:channels]
    settled = {"layout": layout, "stack": frames.stack or stack, "channels": channels}
    return frames.model_copy(update={**settled, "range": ranges[0] if len(set(ranges)) == 1 else ranges})


def _likely_layout(shape: tuple[int, ...]) -> str:
    if len(shape) == 2:
        return "hw"
    if len(shape) == 4 and shape[0] > shape[2] in COLOUR_CHANNELS and shape[1] >= SMALLEST_SIDE:
        return "hwcs"
    first, last = shape[-3], shape[-1]
    channels_last = last in COLOUR_CHANNELS or (first not in COLOUR_CHANNELS and last < first)
    image = "hwc" if channels_last else "chw"
    return image if len(shape) == 3 else f"s{image}"


def _finite_values(images: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0), *(image[np.isfinite(image)] for image in images)])


def _ranges(low: np.ndarray, high: np.ndarray, seen: np.ndarray, dtype: np.dtype) -> tuple[Range, ...]:
    """Each channel's bounds, unless there are none or the values that were seen show that they are not meant."""
    if max(-low.min(), high.max()) >= NO_BOUND or (low >= high).all():
        return (_range_around(seen) if seen.any() else dtype_range(dtype),)
    if len(seen):
        span = high.max() - low.min()
        # A few values just past the bounds are noise, and are clipped.
        far_outside = seen.min() < low.min() - span or seen.max() > high.max() + span
        already_scaled = high.max() == 255 and seen.min() >= 0 and seen.max() <= 1 and (seen % 1).any()
        if far_outside or already_scaled:
            return (_range_around(seen),)
    high = np.where(high > low, high, low + 1)
    return tuple(zip(low.tolist(), high.tolist(), strict=True))


def _range_around(values: np.ndarray) -> Range:
    """A round range, so that another first episode would most likely give the same."""
    for low, high in (UNIT_RANGE, (-1.0, 1.0)):
        if low <= values.min() and values.max() <= high:
            return low, high
    if values.min() >= 0 and values.max() <= 255 and (values.max() > 64 or not (values % 1).any()):
        return BYTE_RANGE
    reach = 2.0 ** math.ceil(math.log2(np.abs(values).max()))
    return (-reach, reach) if values.min() < 0 else (0.0, reach)


def _has_opaque_alpha(samples: list[np.ndarray], white: float) -> bool:
    """An image that is white all over says nothing either way, and then keeping its fourth channel is harmless."""
    if not samples:
        return False
    opaque = all((image[..., 3] == white).all() for image in samples)
    return opaque and bool((samples[-1][..., :3] != white).any())


def frames_note(frames: FrameSettings, space: gym.Space) -> str:
    """What was decided, and the settings that overrule it."""
    part = source_part(frames, space)
    if part is None:
        note = "Frames come from render()."
        passed_over = large_parts(space)
        if passed_over:
            note += f" To take {passed_over[0].name} {passed_over[0].shape} instead, set frames.source: observation."
        return note
    how = reading(frames, part.shape, part.dtype)
    _, height, width, channels = arrange(part.low, how.layout).shape
    kind = {1: "grey", 3: "colour"}.get(how.channels, f"{how.channels}-channel")
    facts = [f"a stack of {how.stack} {kind} images" if how.stack > 1 else f"a {kind} image"]
    facts[0] += f" of {height}×{width}"
    if how.layout in _LAYOUT_WORDS:
        facts.append(_LAYOUT_WORDS[how.layout])
    if how.channels < channels:
        facts.append(f"without the last {channels - how.channels} of its {channels} channels")
    facts.append("with values " + " and ".join(f"from {low:g} to {high:g}" for low, high in dict.fromkeys(how.ranges)))
    settings = "source, key, layout, range" if part.key is not None else "source, layout, range"
    return (
        f"Frames come from {part.name}, read as {', '.join(facts)}. "
        f"To overrule this, set frames.{settings}, channels or stack."
    )
