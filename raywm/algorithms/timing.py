"""Timing a learner on made-up steps, for `raywm check`."""

import time
from collections.abc import Callable

import numpy as np

from raywm.data.windows import Windows
from raywm.rollouts.streams import Segment

SECONDS = 0.3  # Of one measurement.
STEPS = 200


def seconds_each(work: Callable[[], object]) -> float:
    """The first call, in which libraries set themselves up, counts only if there is no time for another."""
    times: list[float] = []
    while sum(times) < SECONDS:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return float(np.median(times[1:] or times))


def made_up_segment(layout: Windows, envs: int) -> Segment:
    """Noise, in which only the first row plays and no episode ends."""
    rng = np.random.default_rng(0)
    never = np.zeros((STEPS, envs), bool)
    return Segment(
        observations=rng.standard_normal((STEPS + 1, envs, layout.observations)),
        actions=rng.uniform(-1, 1, (STEPS, envs, layout.actions)).astype(np.float32),
        rewards=rng.standard_normal((STEPS, envs)),
        terminated=never,
        truncated=never,
        valid=never | (np.arange(envs) == 0),
        ages=np.arange(STEPS)[:, None].repeat(envs, 1),
        allowed=None,
        notes={},
        finished=[],
        last_observations=np.empty((0, layout.observations)),
        env_steps=STEPS,
        replayed_steps=0,
    )
