"""How much simulated time an environment's steps take, so that a video can play at its real speed."""

import math
from numbers import Real
from typing import Any

import gymnasium as gym

DEFAULT_RATE = 30.0
SLOWEST_RATE = 1.0  # A `dt` of over a second is likely to be in hours or days, which nobody wants to sit through.


def _positive(value: Any) -> bool:
    return isinstance(value, Real) and 0 < float(value) < math.inf


def steps_per_second(env: gym.Env) -> float:
    """The rate of the innermost environment's steps, from its `dt` or its `render_fps`."""
    inner = env.unwrapped
    fps = env.metadata.get("render_fps")
    dt: Any = getattr(inner, "dt", None)
    # In MuJoCo and in Gymnasium's own tasks, `dt` is the length of a step and `render_fps` is only near it.
    # Elsewhere `dt` may be one of several substeps, so a declared `render_fps` wins.
    dt_is_a_step = hasattr(getattr(inner, "model", None), "opt") or type(inner).__module__.startswith("gymnasium.")
    if _positive(dt) and (dt_is_a_step or not _positive(fps)) and 1 / dt >= SLOWEST_RATE:
        return round(1 / float(dt), 6)
    return float(fps) if fps is not None and _positive(fps) else DEFAULT_RATE


class StepCounter:
    """Counts the steps of the innermost environment, of which a wrapper that skips frames takes several at once."""

    def __init__(self, env: gym.Env) -> None:
        self.rate = steps_per_second(env)
        self.ticks = 0
        inner: Any = env.unwrapped
        step = inner.step

        def counted_step(*arguments: Any, **options: Any) -> Any:
            self.ticks += 1
            return step(*arguments, **options)

        inner.step = counted_step
