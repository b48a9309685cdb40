"""Terms of a legged robot's reward. Each gives one number an episode, and is free of units."""

import numpy as np


def squares(values: np.ndarray) -> np.ndarray:  # [B, ...] -> [B]
    """The sum of each row's squares."""
    rows = values.reshape(len(values), -1)
    return np.einsum("bi,bi->b", rows, rows)


def near(errors: np.ndarray, width: float) -> np.ndarray:
    """1 with no error, and 0.37 where the error's length is `width`."""
    return np.exp(-squares(errors) / width**2)


def exact(errors: np.ndarray, width: float) -> np.ndarray:
    """The same with a sharp peak, so that small errors are still worth mending."""
    return np.exp(-np.sqrt(squares(errors)) / width)


def beyond(values: np.ndarray, limit: float | np.ndarray) -> np.ndarray:
    """The sum of what exceeds the limit."""
    return np.maximum(values - limit, 0).reshape(len(values), -1).sum(1)


def slip(velocities: np.ndarray, heights: np.ndarray) -> np.ndarray:  # [B, F, 3], [B, F]
    """The mean level speed of the feet, counting those on the floor."""
    return (np.hypot(velocities[..., 0], velocities[..., 1]) * (heights <= 0)).mean(1)


def crowding(positions: np.ndarray, home: np.ndarray, share: float = 0.7) -> np.ndarray:  # [B, F, 3], [F, 3]
    """How far pairs of feet have come within this share of their distance at home."""
    one, other = np.nonzero(np.tri(len(home), k=-1, dtype=bool))
    gaps = positions[:, one] - positions[:, other]
    usual = np.maximum(np.linalg.norm(home[one] - home[other], axis=1), 1e-6)
    return beyond(-np.hypot(gaps[..., 0], gaps[..., 1]) / usual, -share)
