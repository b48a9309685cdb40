"""A recorded episode."""

from typing import NamedTuple

import numpy as np


class Episode(NamedTuple):
    observations: np.ndarray  # [T + 1, ...]: action t is taken on observation t, and leads to observation t + 1.
    actions: np.ndarray  # [T, A]
    rewards: np.ndarray  # [T]
    terminated: bool  # False if it was cut short, as by a time limit.

    def without_bonus(self, survival_bonus: float) -> "Episode":
        return self._replace(rewards=self.rewards - survival_bonus)
