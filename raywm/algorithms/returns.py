"""What every algorithm reports about its training episodes."""

import numpy as np

from raywm.stored import Tree

FLAT = (
    "Every member of a generation scored the same, so nothing was learned. Is the reward constant, or sigma too small?"
)


def return_metrics(returns: np.ndarray) -> Tree:  # [P]
    finite = returns[np.isfinite(returns)]
    summary = {"mean": finite.mean(), "max": finite.max(), "min": finite.min()} if len(finite) else {}
    return {f"train_return_{k}": float(v) for k, v in summary.items()} | {"non_finite": len(returns) - len(finite)}
