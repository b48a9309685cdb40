"""Writing frames as MP4 or GIF."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import imageio.v2 as imageio
import numpy as np
from PIL import Image

from raywm.errors import InputError

FrameWriter = Callable[[np.ndarray], None]  # Takes a uint8 frame [height, width, 3].
# Browsers play H.264 only as yuv420p, which needs even sides.
_FFMPEG_OPTIONS = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-preset", "veryfast", "-movflags", "+faststart"]
_REMEDY = "Run `pip install imageio-ffmpeg`, or set IMAGEIO_FFMPEG_EXE to an ffmpeg that has libx264, or write a .gif."


def encoder(path: Path, fps: float, kilobits: int | None = None) -> contextlib.AbstractContextManager[FrameWriter]:
    """`kilobits` a second bounds the size of an MP4."""
    return _gif(path, fps) if path.suffix.lower() == ".gif" else _mp4(path, fps, kilobits)


@contextlib.contextmanager
def _gif(path: Path, fps: float) -> Iterator[FrameWriter]:
    images: list[Image.Image] = []

    def add(frame: np.ndarray) -> None:
        # Choosing colours is slow, and a sample of the pixels is enough for it.
        step = max(1, max(frame.shape) // 120)
        palette = Image.fromarray(frame[::step, ::step]).quantize()
        images.append(Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE))

    yield add
    # A GIF counts time in hundredths of a second; rounding the running total keeps its speed right.
    hundredths = np.round(np.arange(len(images) + 1) * 100 / fps).astype(int)
    milliseconds = (np.diff(hundredths) * 10).tolist()
    durations = milliseconds if len(images) > 1 else milliseconds[0]
    images[0].save(path, "GIF", save_all=True, append_images=images[1:], duration=durations, loop=0)


@contextlib.contextmanager
def _mp4(path: Path, fps: float, kilobits: int | None) -> Iterator[FrameWriter]:
    limit = ["-maxrate", f"{kilobits}k", "-bufsize", f"{kilobits}k"] if kilobits else []
    options: dict[str, Any] = {
        "format": "FFMPEG",
        "fps": fps,
        "codec": "libx264",
        "pixelformat": "yuv420p",
        "quality": None,
        "macro_block_size": 1,
        "ffmpeg_log_level": "error",
        "output_params": [*_FFMPEG_OPTIONS, *limit],
    }
    with imageio.get_writer(path, **options) as writer:

        def add(frame: np.ndarray) -> None:
            try:
                writer.append_data(frame)
            except (OSError, RuntimeError, ValueError) as error:
                cause = str(error).strip().partition("\n")[0]
                raise InputError(f"ffmpeg could not write the MP4: {cause}. {_REMEDY}") from None

        yield add
    # imageio does not look at ffmpeg's exit status.
    if path.stat().st_size == 0:
        raise InputError(f"ffmpeg could not write the MP4. {_REMEDY}")
