"""Bounds for a search that knows none."""

import numpy as np


class Box:
    """Maps a search's offsets, in units of `steps`, to points within the bounds. The offset 0 is `start`.

    Space is mirrored at each bound and bent into a parabola near it, as by pycma's `BoundTransform`. So a minimum on a
    bound is as smooth as any other, where clipping would leave a plateau. A coordinate with equal bounds is left out.
    """

    def __init__(self, start: np.ndarray, low: np.ndarray, high: np.ndarray, steps: np.ndarray) -> None:
        self.start = start
        self.free = low < high
        self.steps = steps[self.free]
        self._low = low = low[self.free]
        self._high = high = high[self.free]
        self._is_bounded = np.isfinite([low, high]).any()
        start = start[self.free]
        with np.errstate(all="ignore"):
            self._margin = margin = np.minimum(self.steps, high - low) / 5
            origin = np.where(start < low + margin, low - margin + 2 * margin * np.sqrt((start - low) / margin), start)
            near_high = high + margin - 2 * margin * np.sqrt((high - start) / margin)
            self._origin = np.where(start > high - margin, near_high, origin)

    def points(self, offsets: np.ndarray) -> np.ndarray:  # [P, free] -> [P, D]
        moved = self._origin + self.steps * offsets
        points = np.tile(self.start, (len(offsets), 1))
        points[:, self.free] = self._folded(moved) if self._is_bounded else moved
        return points

    @np.errstate(all="ignore")  # An infinite bound gives NaN only in the branches that are not taken.
    def _folded(self, x: np.ndarray) -> np.ndarray:
        low, high, margin = self._low, self._high, self._margin
        floor = low - margin
        ceiling = high + margin
        period = 2 * (ceiling - floor)
        beyond = np.maximum(floor - x, x - ceiling) % period
        back = np.minimum(beyond, period - beyond)
        x = np.where(x < floor, floor + back, np.where(x > ceiling, ceiling - back, x))
        near_low = low + margin * np.square((x - floor) / (2 * margin))
        near_high = high - margin * np.square((ceiling - x) / (2 * margin))
        return np.where(x < low + margin, near_low, np.where(x > high - margin, near_high, x)).clip(low, high)
