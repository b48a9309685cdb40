"""Prepared frames, cut straight from a track's picture. Gymnasium draws 1000 × 800 pixels and scales them down."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from gymnasium.envs.box2d.car_racing import FPS, SCALE, STATE_H, STATE_W, WINDOW_H, WINDOW_W, ZOOM

from raywm.policies.frames import FrameSettings
from raywm.worlds.real.racing.track import FINE, LEVELS, Track, fill

SUPERSAMPLING = 16  # of the car


class _Lens(NamedTuple):
    axes: np.ndarray  # in the car's frame: a step right, a step down, and the first pixel's centre
    level: int
    box: tuple[slice, slice]  # where the car is
    clear: np.ndarray  # the share of the ground that shows there
    paint: np.ndarray


class Camera:
    def __init__(self, frames: FrameSettings, car: Any) -> None:
        self._frames, self._lenses = frames, dict[int, _Lens]()
        self._parts = [
            (np.array([car.hull.GetLocalPoint(body.transform * each) for each in part.shape.vertices]), body.color)
            for body in car.drawlist
            for part in body.fixtures
        ]

    def shoot(self, time: int, tracks: list[Track], positions: np.ndarray, headings: np.ndarray) -> np.ndarray:
        time = min(time + 1, FPS)  # the view zooms in for a second, which the reset's step begins
        lens = self._lenses[time] = self._lenses.get(time) or self._lens(time / FPS)
        size, side = self._frames.side, len(tracks[0].pictures[lens.level])
        mapped = headings * lens.axes
        mapped[:, 2] += positions
        mapped *= FINE / 2 ** (lens.level + 1)
        mapped[:, 2] += (side - 1) / 2 * (1 + 1j)
        frames, flags = np.empty((len(tracks), size, size, 3), np.uint8), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        for track, matrix, frame in zip(tracks, np.stack([mapped.real, mapped.imag], 1), frames, strict=True):
            cv2.warpAffine(track.pictures[lens.level], matrix, (size, size), frame, flags)
        frames[:, *lens.box] = frames[:, *lens.box] * lens.clear + lens.paint
        if self._frames.grey:
            return cv2.cvtColor(frames.reshape(-1, size, 3), cv2.COLOR_RGB2GRAY).reshape(-1, size, size, 1)
        return frames

    def _lens(self, seconds: float) -> _Lens:
        size, zoom = self._frames.side, SCALE * (0.1 * (1 - seconds) + ZOOM * seconds)
        shown = np.array([STATE_H, STATE_H, STATE_W, STATE_W])
        top, bottom, left, right = np.round(shown * self._frames.crop) / shown
        corner = np.array([(left - 0.5) * WINDOW_W, (0.75 - top) * WINDOW_H]) / zoom
        pixel = np.array([(right - left) * WINDOW_W, (top - bottom) * WINDOW_H]) / zoom / size
        axes = np.array([pixel[0], 1j * pixel[1], complex(*corner + pixel / 2)])
        # Bilinear sampling blurs too, so a picture's pixels should be about two thirds of the frame's.
        level = int(np.clip(np.round(np.log2(np.sqrt(-pixel.prod()) * FINE / 3)), 0, LEVELS - 1))

        car = np.zeros((size * SUPERSAMPLING, size * SUPERSAMPLING, 4), np.uint8)
        for corners, colour in self._parts:
            fill(car, (corners - corner) / pixel * SUPERSAMPLING, [*(int(255 * each) for each in colour), 255])
        car = cv2.resize(car, (size, size), interpolation=cv2.INTER_AREA).astype(np.float32)
        x, y, width, height = cv2.boundingRect((car[..., 3] > 0).astype(np.uint8))
        box = slice(y, y + height), slice(x, x + width)
        return _Lens(axes, level, box, 1 - car[box][..., 3:] / 255, car[box][..., :3] + 0.5)
