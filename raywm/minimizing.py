"""`minimize`: a plain function on the trial loop."""

import math
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from raywm.api import Callbacks, launch
from raywm.errors import InputError
from raywm.experiments.overrides import Overrides
from raywm.experiments.plan import Plan
from raywm.minimum import Minimum, open_minimum
from raywm.runs.loading import load_plan
from raywm.runs.progress import Progress
from raywm.runs.records import MINIMIZE

CALLS_PER_COORDINATE = 10_000


class _FunctionPlan(Plan):
    def rehearse(self, for_training: bool = True) -> None:
        """There is no environment to play, and a call may be costly. The run's first call shows what is wrong."""


def minimize(
    f: Callable[[np.ndarray], float],
    x0: ArrayLike,
    bounds: tuple[ArrayLike | None, ArrayLike | None] | None = None,
    *,
    workers: int | str = 0,
    budget: int | None = None,
    sigma: ArrayLike | None = None,
    population: int | None = None,
    search: str | type | Mapping[str, Any] = "cma",
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    overrides: Overrides = None,
    callbacks: Callbacks = (),
    progress: Progress | None = None,
) -> Minimum:
    """Search from `x0` for the least value of `f`, until the search converges or has made `budget` calls.

    `bounds` is `(low, high)`, and `sigma` is the size of the first steps; each is one number, or one for each
    coordinate. `population` is the points in a generation, and so the most workers that can be busy. `search` is a
    method or an experiment's `search` group. The rest is as for `launch`. See [Minimising a function](minimize.md).
    """
    if not callable(f):
        raise InputError(f"must be a function, not {f!r}.", "f")
    start = np.atleast_1d(_numbers(x0, "x0"))
    if start.ndim != 1 or not start.size or not np.isfinite(start).all():
        raise InputError(f"must be a flat list of finite numbers; got {start}, of shape {start.shape}.", "x0")
    low, high = _bounds(bounds, start)
    search = dict(search) if isinstance(search, Mapping) else {"method": search}
    steps = _steps(search.pop("sigma", sigma), start, low, high)
    if population is None:
        # This is CMA-ES's usual size, made even for the searches that draw pairs.
        population = 2 * math.ceil((4 + int(3 * math.log(len(start)))) / 2)
    experiment = {
        "algorithm": MINIMIZE,
        "env": {"id": f},
        "x0": start,
        "low": np.where(np.isfinite(low), low, np.array(None)),
        "high": np.where(np.isfinite(high), high, np.array(None)),
        "steps": steps,
        "search": {"method": "cma", "population": population, "weight_decay": 0} | search,
        "stop": {"env_steps": CALLS_PER_COORDINATE * len(start) if budget is None else budget},
        "seed": seed,
        "workers": workers,
    }
    try:
        loaded = load_plan(experiment, overrides)
    except InputError as error:
        argument = {"env.id": "f", "stop.env_steps": "budget"}.get(str(error.key), error.key)
        raise InputError(error.message, argument) from None
    plan = _FunctionPlan("minimize", loaded.document, loaded.code)
    settings: Any = plan.first
    if settings.workers != "auto" and settings.workers > settings.search.population:
        busy = f"Only {settings.search.population} of the {settings.workers} workers will be busy"
        warnings.warn(f"{busy}. Set population to a multiple of {settings.workers}.", stacklevel=2)
    return open_minimum(launch(plan, out=out, callbacks=callbacks, progress=progress))


def _numbers(given: Any, key: str) -> np.ndarray:
    try:
        return np.asarray(given).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise InputError(f"must hold real numbers; got {given!r}.", key) from None


def _for_each_coordinate(given: Any, start: np.ndarray, key: str) -> np.ndarray:
    values = _numbers(given, key)
    if values.shape not in ((), start.shape):
        raise InputError(f"needs one number, or {len(start)} as x0 has; got shape {values.shape}.", key)
    return np.broadcast_to(values, start.shape)


def _bounds(bounds: Any, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    form = "Write (low, high), each one number or one for each coordinate. For a list of pairs, give zip(*pairs)."
    try:
        low, high = (None, None) if bounds is None else bounds
    except (TypeError, ValueError):
        raise InputError(f"got {bounds!r}. {form}", "bounds") from None
    # In two dimensions, SciPy's list of pairs has the shape of (low, high), and would be misread without a word.
    if isinstance(bounds, list) and all(isinstance(each, tuple) for each in bounds):
        raise InputError(f"this is a list of pairs. {form}", "bounds")
    low = _for_each_coordinate(_none_as(-math.inf, low), start, "bounds")
    high = _for_each_coordinate(_none_as(math.inf, high), start, "bounds")
    for index in np.flatnonzero(~(low <= high)):
        raise InputError(f"coordinate {index} has low {low[index]} and high {high[index]}. {form}", "bounds")
    for index in np.flatnonzero((start < low) | (start > high)):
        raise InputError(f"x0[{index}] is {start[index]}, outside its bounds [{low[index]}, {high[index]}].", "x0")
    if (low == high).all():
        raise InputError(f"low equals high in every coordinate, so there is nothing to search. {form}", "bounds")
    return low, high


def _none_as(infinity: float, bound: Any) -> Any:
    if isinstance(bound, list | tuple):
        return [_none_as(infinity, each) for each in bound]
    return infinity if bound is None else bound


def _steps(sigma: Any, start: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    if sigma is None:
        quarter = high / 4 - low / 4
        return np.where(np.isfinite(quarter), quarter, np.maximum(np.abs(start), 1) / 2)
    steps = _for_each_coordinate(sigma, start, "sigma")
    if not (np.isfinite(steps) & (steps > 0)).all():
        raise InputError(f"must be finite and above zero; got {sigma!r}.", "sigma")
    return steps
