"""Gradient ascent rules. Each takes and updates a dict of its own state."""

import numpy as np

from raywm.stored import Tree


def adam(state: Tree, gradient: np.ndarray, rate: float, beta1: float = 0.9, beta2: float = 0.999) -> np.ndarray:
    state["steps"] = steps = state.get("steps", 0) + 1
    state["first"] = beta1 * state.get("first", 0) + (1 - beta1) * gradient
    state["second"] = beta2 * state.get("second", 0) + (1 - beta2) * gradient**2
    return rate * state["first"] / (1 - beta1**steps) / (np.sqrt(state["second"] / (1 - beta2**steps)) + 1e-8)


def clipup(state: Tree, gradient: np.ndarray, rate: float, max_speed: float, momentum: float) -> np.ndarray:
    """Toklu et al. 2020: a unit-length gradient, momentum, and a limit on speed."""
    velocity = momentum * state.get("velocity", 0) + rate * gradient / max(float(np.linalg.norm(gradient)), 1e-300)
    state["velocity"] = velocity * min(1.0, max_speed / max(float(np.linalg.norm(velocity)), 1e-300))
    return state["velocity"]
