"""Standardising the observations that a learner's networks see."""

import numpy as np
import torch
from torch import Tensor

SAMPLE = 20_000  # The most observations that the statistics are taken from.
SMALLEST_DEVIATION = 1e-3  # A feature that has hardly moved yet must not explode when it does.


class Standardiser:
    """Leaves observations as they are until it is first fitted."""

    def __init__(self, size: int, device: str) -> None:
        self.affine = torch.tensor([[0.0], [1.0]], device=device).repeat(1, size)
        self._shift, self._scale = self.affine
        self.is_fitted = False

    def fit(self, observations: np.ndarray) -> None:
        sample = observations[:: 1 + len(observations) // SAMPLE].astype(np.float64)
        deviation = sample.std(0)
        scale = 1 / np.where(deviation > 0, deviation.clip(min=SMALLEST_DEVIATION), 1)
        self.load(np.stack([-sample.mean(0) * scale, scale]))

    def __call__(self, observations: Tensor) -> Tensor:
        return torch.addcmul(self._shift, observations, self._scale) if self.is_fitted else observations

    def folded_into(self, parameters: np.ndarray, width: int) -> np.ndarray:
        """An MLP's flat parameters, with its first layer of `width` units changed to take raw observations."""
        if not self.is_fitted:
            return parameters
        shift, scale = self.affine.cpu().numpy()
        folded = parameters.copy()
        layer = folded[: (len(shift) + 1) * width].reshape(-1, width)
        weights, bias = layer[:-1], layer[-1]
        bias += shift @ weights
        weights *= scale[:, None]
        return folded

    def state(self) -> np.ndarray | None:
        return self.affine.cpu().numpy().copy() if self.is_fitted else None

    def load(self, state: np.ndarray | None) -> None:
        self.is_fitted = state is not None
        if state is not None:
            self.affine.copy_(torch.tensor(state))
