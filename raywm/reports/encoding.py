"""Writing frames as MP4 or GIF."""

import contextlib
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from raywm.errors import InputError

Sink = Callable[[np.ndarray], None]  # takes uint8 [height, width, 3]
_REMEDY = "Run `pip install imageio-ffmpeg`, or set IMAGEIO_FFMPEG_EXE to an ffmpeg that has libx264, or write a .gif."


def encoder(path: Path, fps: float, kilobits: int | None = None) -> contextlib.AbstractContextManager[Sink]:
    """`kilobits` a second bounds the size of an MP4."""
    return _gif(path, fps) if path.suffix.lower() == ".gif" else _mp4(path, fps, kilobits)


@contextlib.contextmanager
def _gif(path: Path, fps: float) -> Iterator[Sink]:
    images: list[Image.Image] = []

    def add(frame: np.ndarray) -> None:
        step = max(1, max(frame.shape) // 120)  # choosing colours is slow, and a sample of the pixels is enough
        palette = Image.fromarray(frame[::step, ::step]).quantize()
        images.append(Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE))

    yield add
    # A GIF counts time in hundredths of a second; rounding the running total keeps its speed right.
    ticks = np.diff(np.round(np.arange(len(images) + 1) * 100 / fps)).astype(int) * 10
    durations = ticks.tolist() if len(images) > 1 else int(ticks[0])
    images[0].save(path, "GIF", save_all=True, append_images=images[1:], duration=durations, loop=0)


@contextlib.contextmanager
def _mp4(path: Path, fps: float, kilobits: int | None) -> Iterator[Sink]:
    try:
        import imageio_ffmpeg

        program = imageio_ffmpeg.get_ffmpeg_exe()
    except (ImportError, RuntimeError):
        raise InputError(f"an MP4 needs ffmpeg, and none was found. {_REMEDY}") from None
    limit = ["-maxrate", f"{kilobits}k", "-bufsize", f"{kilobits}k"] if kilobits else []
    process: subprocess.Popen[bytes] | None = None
    with tempfile.TemporaryFile() as log:

        def failure() -> InputError:
            log.seek(0)
            return InputError(f"{program} could not write the MP4. {log.read().decode(errors='replace')}{_REMEDY}")

        def add(frame: np.ndarray) -> None:
            nonlocal process
            try:
                if process is None:
                    source = f"-f rawvideo -pix_fmt rgb24 -s {frame.shape[1]}x{frame.shape[0]} -r {fps:.4f} -i -"
                    # Browsers play H.264 only as yuv420p, which needs even sides.
                    codec = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -pix_fmt yuv420p -preset veryfast"
                    options = f"-y -v error {source} {codec} -movflags +faststart".split()
                    process = subprocess.Popen([program, *options, *limit, path], stdin=subprocess.PIPE, stderr=log)
                assert process.stdin
                process.stdin.write(frame.tobytes())
            except BrokenPipeError:
                raise failure() from None
            except OSError as error:
                raise InputError(f"cannot run {program}: {error.strerror}. {_REMEDY}") from None

        try:
            yield add
        finally:
            if process:
                process.communicate()
        if process and process.returncode:
            raise failure()
