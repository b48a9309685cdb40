"""From the seeds' own series to one curve with a bootstrap band."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from raywm.errors import InputError, nearest

POINTS = 1000
RESAMPLES = 1000
STATISTICS = {"mean": "mean", "iqm": "interquartile mean"}
Series = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Curve:
    x: np.ndarray
    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray
    seeds: np.ndarray  # how many stand behind each point


def check_statistic(name: str) -> str:
    if name.lower() not in STATISTICS:
        raise InputError(f"unknown statistic {name!r}. {nearest(name, STATISTICS)}", "--stat")
    return name.lower()


def smooth(y: np.ndarray, window: int) -> np.ndarray:
    """A centred moving mean, over fewer points near the ends."""
    if window <= 1:
        return y
    sums, at = np.concatenate([[0], np.cumsum(y)]), np.arange(len(y))
    first, last = np.maximum(at - window // 2, 0), np.minimum(at + (window + 1) // 2, len(y))
    return (sums[last] - sums[first]) / (last - first)


def align(series: list[Series]) -> tuple[np.ndarray, np.ndarray]:
    """A common grid [G], and each series interpolated on it [S, G]: NaN before its start and after its end."""
    # Where x stands still, as real steps do in a dream, the latest value counts.
    latest = [np.append(np.diff(x) != 0, True) for x, _ in series]
    series = [(x[keep], y[keep]) for (x, y), keep in zip(series, latest, strict=True)]
    if max(len(x) for x, _ in series) > POINTS or len(grid := np.unique(np.hstack([x for x, _ in series]))) > POINTS:
        ends = np.array([x[[0, -1]] for x, _ in series])
        grid = np.union1d(np.linspace(ends.min(), ends.max(), POINTS), ends)
    values = np.array([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in series])
    covered = ~np.isnan(values).all(0)
    return grid[covered], values[:, covered]


def _centre(values: np.ndarray, statistic: str) -> np.ndarray:  # [..., S] -> [...]
    if statistic == "iqm" and (cut := values.shape[-1] // 4):
        values = np.sort(values, -1)[..., cut:-cut]
    return values.mean(-1)


def estimate(values: np.ndarray, statistic: str = "mean") -> np.ndarray:  # [S, G] -> [3, G]
    """The statistic over seeds and the ends of its 95% percentile bootstrap interval. The draws are fixed."""
    count = len(values)
    if count == 1:
        return np.repeat(values, 3, 0)
    picks = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    step = max(1, 2000 // count)  # columns at a time, to bound memory
    bands = [
        np.percentile(_centre(values.T[at : at + step, picks], statistic), [2.5, 97.5], axis=1)
        for at in range(0, values.shape[1], step)
    ]
    return np.vstack([_centre(values.T, statistic), np.hstack(bands)])


def combine(series: list[Series], statistic: str = "mean", window: int = 1) -> Curve | None:
    """None if every series is empty."""
    if not (series := [(x, smooth(y, window)) for x, y in series if len(x)]):
        return None
    grid, values = align(series)
    present = ~np.isnan(values)
    edges = [0, *(np.flatnonzero((present[:, 1:] != present[:, :-1]).any(0)) + 1), len(grid)]
    parts = [estimate(values[present[:, a], a:b], statistic) for a, b in pairwise(edges)]
    centre, low, high = np.hstack(parts)
    return Curve(grid, centre, low, high, present.sum(0))
