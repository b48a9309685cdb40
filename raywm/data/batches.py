"""Batches of observations: as an environment gives them, as columns of numbers, and as the flat rows used inside.

A choice is one number in the columns, and one-hot in the flat rows.
"""

import itertools
import math
from typing import Any

import gymnasium as gym
import numpy as np

from raywm import spaces
from raywm.errors import InputError


def _leaves(space: gym.Space) -> list[gym.Space]:
    children = spaces.parts(space)
    return [leaf for _, part in children for leaf in _leaves(part)] if children else [space]


def _choices(leaf: gym.Space) -> list[np.ndarray] | None:
    """The values that each of its numbers can take, if it is a choice."""
    if not isinstance(leaf, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        return None
    counts = leaf.n if isinstance(leaf, gym.spaces.Discrete) else leaf.nvec
    return [start + np.arange(count) for start, count in zip(np.ravel(leaf.start), np.ravel(counts), strict=True)]


def _by_column(space: gym.Space) -> list[np.ndarray | None]:
    found: list[np.ndarray | None] = []
    for leaf in _leaves(space):
        found += _choices(leaf) or itertools.repeat(None, math.prod(leaf.shape or ()))
    return found


def width(space: gym.Space) -> int:
    """The number of its columns."""
    return len(_by_column(space))


def columns(space: gym.Space, batch: Any, what: str) -> np.ndarray:  # -> [B, width]
    """A batch of a Dict or a Tuple has a batch for each part."""
    children = spaces.parts(space)
    if not children:
        values = np.asarray(batch)
        if values.dtype.kind not in "buif" or values.ndim == 0 or values.shape[1:] != space.shape:
            wanted = ", ".join(["batch", *map(str, space.shape or ())])
            raise InputError(f"{what} must be numbers of shape [{wanted}]; got {values.dtype} {list(values.shape)}.")
        return values.reshape(len(values), math.prod(values.shape[1:])).astype(np.float32)
    try:
        parts = [columns(part, batch[key], f"{what}[{key!r}]") for key, part in children]
    except (LookupError, TypeError):
        raise InputError(f"{what} must hold a batch for each of {[key for key, _ in children]}.") from None
    if len({len(part) for part in parts}) > 1:
        raise InputError(f"the parts of {what} are batches of different sizes.")
    return np.hstack(parts)


def no_choice(space: gym.Space, values: np.ndarray) -> np.ndarray:  # [B, width] -> the same
    """True where a column of choices holds something else."""
    bad = np.zeros(values.shape, bool)
    for index, choices in enumerate(_by_column(space)):
        if choices is not None:
            bad[:, index] = ~np.isin(values[:, index], choices)
    return bad


def flat(space: gym.Space, values: np.ndarray) -> np.ndarray:  # [B, width] -> [B, O]
    """Each row as `spaces.flatten` gives it."""
    kinds = _by_column(space)
    if all(choices is None for choices in kinds):
        return values
    pairs = zip(values.T[..., None], kinds, strict=True)
    return np.hstack([each if choices is None else each == choices for each, choices in pairs], dtype=np.float32)


def shaped(space: gym.Space, rows: np.ndarray) -> Any:  # [B, O] -> a batch
    """The nearest values that the space's types can hold. Bounds are not applied, and text is empty."""
    if children := spaces.all_parts(space):
        read = dict(spaces.parts(space))
        pieces = iter(np.split(rows, np.cumsum([spaces.flat_size(part) for part in read.values()])[:-1], 1))
        parts = {key: shaped(part, next(pieces)) if key in read else [""] * len(rows) for key, part in children}
        return parts if isinstance(space, gym.spaces.Dict) else tuple(parts.values())
    if choices := _choices(space):
        groups = np.split(rows, np.cumsum([len(each) for each in choices])[:-1], 1)
        rows = np.stack([each[group.argmax(1)] for each, group in zip(choices, groups, strict=True)], 1)
    elif np.dtype(space.dtype).kind != "f":
        rows = np.rint(rows)
    return rows.reshape(len(rows), *space.shape or ()).astype(space.dtype)


def first(space: gym.Space, batch: Any) -> Any:
    """The first observation of a batch."""
    if children := spaces.all_parts(space):
        parts = {key: first(part, batch[key]) for key, part in children}
        return parts if isinstance(space, gym.spaces.Dict) else tuple(parts.values())
    return batch[0, ...] if isinstance(space, gym.spaces.Box) else batch[0]


def bounds(space: gym.Space) -> np.ndarray:  # -> [2, O]
    """The lowest and the highest flat row."""
    boxes: list[Any] = [gym.spaces.flatten_space(leaf) for leaf in _leaves(space)]
    return np.hstack([[box.low, box.high] for box in boxes], dtype=np.float64)
