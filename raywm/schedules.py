"""Rates and lengths that change as a trial goes on."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from raywm.errors import InputError
from raywm.settings import Settings

Points = Annotated[tuple[tuple[NonNegativeInt, PositiveFloat], ...], Field(min_length=1)]
AnyPoints = Annotated[tuple[tuple[NonNegativeInt, int | float], ...], Field(min_length=1)]
STAIRS = 100  # A keyword takes about this many values between two points, since each builds the environment anew.


@dataclass(frozen=True)
class Clock:
    """How far a trial had come when an iteration began."""

    iterations: int = 0
    env_steps: int = 0


END = Clock(2**63, 2**63)  # After every schedule's last point.


class Schedule(Settings):
    """A value that moves in straight lines between points, and is level before the first and after the last."""

    env_steps: Points | None = None
    """Points as `[real steps, value]`: `[[2e4, 3e-4], [3e4, 1e-5]]`."""
    iterations: Points | None = None
    """The same, against iterations."""

    @model_validator(mode="after")
    def _moves_forward(self) -> Self:
        if (self.env_steps is None) == (self.iterations is None):
            raise InputError("needs either env_steps or iterations, as in {env_steps: [[2e4, 3e-4], [3e4, 1e-5]]}.")
        times = [time for time, _ in self.points]
        if any(earlier >= later for earlier, later in pairwise(times)):
            raise InputError(f"its points must come in order of time, each once; got {times}.")
        return self

    @property
    def points(self) -> Points:
        return self.env_steps or self.iterations or ()

    def at(self, clock: Clock) -> float:
        times, values = zip(*self.points, strict=True)
        return float(np.interp(clock.env_steps if self.env_steps else clock.iterations, times, values))


class KeywordSchedule(Schedule):
    """A schedule over an environment's keyword. It moves in stairs, and its values may have any sign."""

    env_steps: AnyPoints | None = None
    iterations: AnyPoints | None = None

    @staticmethod
    def is_meant(given: Any) -> bool:
        """Whether a keyword's value is written as one: `env_steps` or `iterations` alone, with a list of lists."""
        if not isinstance(given, dict) or list(given) not in (["env_steps"], ["iterations"]):
            return False
        (points,) = given.values()
        return isinstance(points, list | tuple) and any(isinstance(point, list | tuple) for point in points)

    def at(self, clock: Clock) -> float:
        """Where the schedule is level, this is the value as it was written, so a whole number stays one."""
        now = clock.env_steps if self.env_steps else clock.iterations
        for (start, first), (end, last) in pairwise(self.points):
            if now < end:
                passed = now - start - (now - start) % max(1, (end - start) // STAIRS)
                return first if passed <= 0 or first == last else first + (last - first) * passed / (end - start)
        return self.points[-1][1]


Rate = PositiveFloat | Schedule
Length = PositiveInt | Schedule


def rate_at(rate: float | Schedule, clock: Clock) -> float:
    return rate.at(clock) if isinstance(rate, Schedule) else rate


def length_at(length: int | Schedule, clock: Clock) -> int:
    return max(1, round(rate_at(length, clock)))
