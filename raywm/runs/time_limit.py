"""Ending close to `stop.minutes`, also where one iteration or one validation takes a large part of it."""

import math
from dataclasses import dataclass

LEAST_SLACK = 10  # Seconds. A trial ends within these, or within a tenth of its limit.


@dataclass
class TimeLimit:
    """All times are on the trial's own clock, `status.seconds`."""

    seconds: float = math.inf
    slowest_iteration: float = 0.0
    validation: float = 0.0  # What the last validation is expected to take.

    @property
    def _slack(self) -> float:
        return max(LEAST_SLACK, self.seconds / 10) if math.isfinite(self.seconds) else 0.0

    @property
    def training_ends(self) -> float:
        """Early enough for the last validation, which may take no more than half of the time."""
        reserved = max(0.0, self.validation - self._slack / 4)
        return self.seconds - min(reserved, self.seconds / 2)

    @property
    def iteration_given_up(self) -> float:
        return self.training_ends + self._slack / 4

    @property
    def validation_given_up(self) -> float:
        return self.seconds + 0.75 * self._slack

    def may_cut_short(self, now: float) -> bool:
        """Whether an iteration that begins now may have to be given up."""
        return now + 3 * self.slowest_iteration > self.iteration_given_up
