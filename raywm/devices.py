"""Putting arrays and random numbers on a learner's device without making the host wait for it."""

import math

import numpy as np
import torch
from torch import Tensor

MOST_PINNED_BYTES = 64 * 2**20  # Torch never gives pinned memory back.
MOST_DRAWN_HERE = 2**13  # So few take no longer on the host, and a small run is then the same on any device.


def upload(array: np.ndarray, device: str | torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A copy on the device. One from ordinary memory would first wait for all the work that a GPU has queued."""
    tensor = torch.tensor(array, dtype=dtype)
    if str(device).startswith("cuda") and tensor.nbytes <= MOST_PINNED_BYTES:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def normal(rng: np.random.Generator, shape: tuple[int, ...], device: str | torch.device) -> Tensor:
    """Standard normal numbers that follow from `rng`."""
    if str(device) == "cpu" or math.prod(shape) <= MOST_DRAWN_HERE:
        return upload(rng.standard_normal(shape, np.float32), device)
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
    return torch.randn(shape, generator=generator, device=device)


def take(rows: np.ndarray | Tensor, indices: np.ndarray) -> Tensor:  # [N, W], [...] -> [..., W]
    """Rows that are on a device stay there, and only the indices travel."""
    if isinstance(rows, np.ndarray):
        return torch.tensor(rows.take(indices, 0))
    return rows.index_select(0, upload(indices.reshape(-1), rows.device)).view(*indices.shape, rows.shape[1])
