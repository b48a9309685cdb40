"""The equations of PPO (Schulman et al. 2017, "Proximal Policy Optimization Algorithms")."""

import numpy as np
import torch
from torch import Tensor


def clipped_objective(ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:  # [B], [B] -> [B]
    """Equation 7."""
    return torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)


def divergence(log_ratios: Tensor) -> Tensor:  # [B] -> [B]
    """An unbiased estimate, never negative, of the KL divergence of the new policy from the old one."""
    return log_ratios.expm1() - log_ratios


def advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    carried: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """Equations 11 and 12, on arrays [T, N]. `carried` is true where the next step belongs to the same episode.

    A time limit is not `terminated`, so the value of the episode's true last observation stands in for the rest.
    In a dream, both are chances.
    """
    errors = rewards + gamma * np.where(terminated == 1, 0, (1 - terminated) * next_values) - values
    for step in reversed(range(len(errors) - 1)):
        errors[step] += np.where(carried[step], gamma * gae_lambda * carried[step] * errors[step + 1], 0)
    return errors
