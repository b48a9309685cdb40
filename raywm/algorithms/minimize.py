"""The algorithm behind `raywm.minimize`. It has no policy: `env.id` names a function, and a real step is one call."""

import math
import numbers
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from raywm import seeds, user_code
from raywm.algorithms.base import Algorithm, Host, Iteration
from raywm.algorithms.experiment import Experiment, Sizing, StopSettings
from raywm.errors import InputError, RunError
from raywm.rollouts.cutting import Cost, count_jobs, even_spans
from raywm.search.box import Box
from raywm.search.population import Dense
from raywm.search.registry import make_search
from raywm.search.settings import SearchSettings
from raywm.stored import Tree
from raywm.user_code import guards
from raywm.user_code.generators import Generators
from raywm.worlds.settings import EnvSettings

TOLERANCE = 1e-11  # On the values and on the points of a generation, as in pycma.
ROUNDING = 1e-14  # The relative difference that may be rounding alone.
PATIENCE = 10  # Generations in a row whose values agree, or that give no number at all.
RESTARTS = 5  # The most times that a search goes back to a better point than it converged on.
FAR = 1e30  # This many first steps from the start, a search has run away.
QUICK_SECONDS = 0.2  # Calls that take less than this in all are not worth cutting into jobs.
WARNINGS = {
    "flat": "f had the same value wherever it was tried. Start elsewhere, or raise sigma.",
    "diverged": "f went on falling far from x0, so it seems to have no minimum. Give bounds.",
}
ENDINGS = ("converged", *WARNINGS)
Timed = tuple[list[float], float]  # Values, and the seconds that they took.


class SearchStop(StopSettings):
    def reached(self, done: Any) -> str | None:
        return done.stage if done.stage in ENDINGS else super().reached(done)


class Minimization(Experiment):
    stop: SearchStop
    """The budget. The search also ends by itself."""
    x0: tuple[float, ...]
    """The first point."""
    low: tuple[float | None, ...]
    """Each coordinate's lower bound, if it has one."""
    high: tuple[float | None, ...]
    """Each coordinate's upper bound, if it has one."""
    steps: tuple[float, ...]
    """Each coordinate's standard deviation in the first generation."""
    search: SearchSettings
    """The search. It starts at zero, and its `sigma` stands for `steps`."""

    def box(self, start: np.ndarray, scale: float) -> Box:
        low = [-math.inf if bound is None else bound for bound in self.low]
        high = [math.inf if bound is None else bound for bound in self.high]
        return Box(start, np.array(low), np.array(high), scale * np.array(self.steps))

    def describe(self) -> Any:
        return SimpleNamespace(note="a plain function", notes=(), suggested={}, has_privileged=False)

    def completed(self, threads: int) -> Self:
        return self

    def size(self, described: Any) -> Sizing:
        if self.search.method == "auto":
            raise InputError("auto chooses among policies. For a function, use cma.", "search.method")
        count = len(self.x0)
        self.search.check(count)
        population = self.search.population
        return Sizing(count, population, population, self.search.memory(count), limit="raise population for more")

    def build(self, host: Host) -> Algorithm:
        return Minimizer(self, host)


class Function:
    """The user's function, loaded in this process."""

    def __init__(self, named: EnvSettings, seed: int) -> None:
        self._function = partial(user_code.resolve(named.id, "f"), **user_code.as_written(named.kwargs))
        self._generators = Generators({"f": self._function})
        self._seed = seed

    def values(self, points: np.ndarray, calls_before: int) -> Timed:
        began = time.perf_counter()
        values = []
        for call, point in enumerate(points, calls_before):
            # A noisy function then draws the same numbers on any worker.
            self._generators.seed(seeds.derive(self._seed, seeds.Purpose.TRAIN, call))
            try:
                value = self._function(point.copy())
            except Exception as error:
                raise RunError(f"f raised an exception at x = {point.tolist()}:\n{guards.explain(error)}") from None
            values.append(_as_number(value, point))
        return values, time.perf_counter() - began


@dataclass(frozen=True)
class Calls:
    """A job: the function's values at some points."""

    function: EnvSettings
    seed: int
    points: np.ndarray
    calls_before: int

    def run(self, models: object) -> Timed:
        return Function(self.function, self.seed).values(self.points, self.calls_before)


@dataclass(frozen=True)
class LocalJob:
    """Work that changes the algorithm, and so is only for the pool in its own process."""

    work: Callable[[], None]

    def run(self, models: object) -> None:
        self.work()


def _as_number(value: Any, point: np.ndarray) -> float:
    if isinstance(value, float):
        return float(value)
    shape = tuple(getattr(value, "shape", ()))
    if hasattr(value, "item") and math.prod(shape) == 1:
        value = value.item()
    if isinstance(value, numbers.Real):
        return float(value)
    given = f"an array of shape {shape}" if shape else repr(value)
    raise InputError(f"must return one real number, but gave {given} at x = {point.tolist()}.", "f")


@dataclass
class Findings:
    """What the calls so far have shown."""

    x: np.ndarray | None = None
    fun: float | None = None
    calls: int = 0
    non_finite: int = 0
    values: list[float] = field(default_factory=list)  # Of a generation that the budget has cut short.
    widest: float = 0.0  # The largest range of values within a generation.
    settled: int = 0  # The latest generations in a row whose values agreed.
    restarts: int = 0


class Minimizer(Algorithm):
    """The first iteration calls the function at `x0`. Later ones hold one generation, and in time up to ten."""

    settings: Minimization
    atomic_step = True  # A step that raises keeps its whole generations, and the next one counts their calls.

    def __init__(self, settings: Minimization, host: Host) -> None:
        super().__init__(settings, host)
        self.found = Findings()
        self._start_search(np.array(settings.x0))
        self._budget = settings.stop.env_steps or sys.maxsize
        self._call_seconds: float | None = None

    def _start_search(self, start: np.ndarray) -> None:
        """Each restart takes steps a tenth as long, so that it stays near its start."""
        self.box = self.settings.box(start, 0.1**self.found.restarts)
        self.search = make_search(self.settings.search, np.zeros(len(self.box.steps)), self.settings.seed)

    def step(self) -> Iteration:
        found = self.found
        done = Iteration()
        non_finite_before = found.non_finite
        self.search.clock = self.clock
        # A row for each generation would cost more than a quick function does. An iteration stays a small share of the
        # run so far, since an interruption waits for it.
        count = min(10, 1 + self.search.generation // 20)
        seconds = (self._call_seconds or math.inf) * count * self.settings.search.population
        if found.calls == 0:
            self._note(self.box.start[None], self._call_on_pool(self.box.start[None]), done)
        elif self.settings.workers == 0 and seconds < QUICK_SECONDS:
            self.pool.submit(LocalJob(partial(self._advance_here, count, done))).result()
        else:
            self._advance(count, self._call_on_pool, done)

        done.env_steps = found.calls - self.clock.env_steps
        done.metrics["best_value"] = found.fun
        done.metrics["non_finite_values"] = found.non_finite - non_finite_before
        if done.stage in WARNINGS:
            done.warnings.append(WARNINGS[done.stage])
        if found.x is not None and (done.stage or found.calls >= self._budget):
            done.notes.append(f"The least value in {found.calls:,} calls is {found.fun}, at x = {found.x}.")
        return done

    def _advance_here(self, count: int, done: Iteration) -> None:
        """The pool's guards are set up once for all the generations, as they cost as much as one of them."""
        function = Function(self.settings.env, self.settings.seed)
        self._advance(count, lambda points: [function.values(points, self.found.calls)], done)

    def _call_on_pool(self, points: np.ndarray) -> list[Timed]:
        cost = Cost(self._call_seconds, self._call_seconds) if self._call_seconds else None
        spans = even_spans(len(points), count_jobs(len(points), self.pool.workers, 1, len(points), cost))
        settings = self.settings
        jobs = [Calls(settings.env, settings.seed, points[span], self.found.calls + span.start) for span in spans]
        return self.pool.submit_all(jobs).result()

    def _advance(self, count: int, call: Callable[[np.ndarray], list[Timed]], done: Iteration) -> None:
        """Go on for this many generations, or until the search or its budget ends."""
        found = self.found
        for _ in range(count):
            if done.stage or found.calls >= self._budget:
                return
            if found.fun is None and self.search.generation >= PATIENCE:
                raise RunError(f"f gave NaN or infinity at each of {found.calls} points. Start elsewhere.")
            population = self.search.ask()
            size = len(population)
            # `members` would round a dense population to float32.
            members = population.parameters if isinstance(population, Dense) else population.members(0, size)
            offsets = members.astype(np.float64) / self.settings.search.sigma
            points = self.box.points(offsets)
            wanted = points[len(found.values) :][: self._budget - found.calls]
            found.values += self._note(wanted, call(wanted), done)
            if len(found.values) == size:
                values = np.array(found.values)
                found.values = []
                self.search.tell(population, -values if np.isfinite(values).any() else np.zeros(size))
                done.stage = "diverged" if np.abs(offsets).max() > FAR else self._convergence(points, values)
                if done.stage == "converged" and self._restart_if_beaten(values):
                    done.stage = None

    def _note(self, points: np.ndarray, results: list[Timed], done: Iteration) -> list[float]:
        """Add the calls at these points to the findings, and give their values."""
        found = self.found
        found.calls += len(points)
        self._call_seconds = sum(seconds for _, seconds in results) / len(points)
        values = [value for part, _ in results for value in part]
        for point, value in zip(points, values, strict=True):
            if not math.isfinite(value):
                if not found.non_finite:
                    where = f"f gave {value} at x = {point.tolist()}"
                    done.warnings.append(f"{where}. Such points rank last, and the result's non_finite counts them.")
                found.non_finite += 1
            elif found.fun is None or value < found.fun:
                found.x = point
                found.fun = value
        finite = [value for value in values if math.isfinite(value)]
        done.metrics["median_value"] = statistics.median(finite) if finite else None
        return values

    def _convergence(self, points: np.ndarray, values: np.ndarray) -> str | None:
        """The tolerances shrink for a problem whose values or steps are small to begin with."""
        found = self.found
        finite = values[np.isfinite(values)]
        if len(finite) < 2:
            return None
        extent = float(np.ptp(finite))
        found.widest = max(found.widest, extent)
        found.settled = found.settled + 1 if extent <= self._value_tolerance(finite) else 0
        if found.settled >= PATIENCE:
            return "converged" if found.widest else "flat"
        points = points[:, self.box.free]
        close = np.ptp(points, axis=0) <= TOLERANCE * np.minimum(1, self.box.steps) + ROUNDING * np.abs(points[0])
        return "converged" if close.all() else None

    def _restart_if_beaten(self, values: np.ndarray) -> bool:
        """A search can settle in a worse valley than its best point lies in. That point is then no minimum yet."""
        found = self.found
        finite = values[np.isfinite(values)]
        doubt = 100 * (np.ptp(finite) + self._value_tolerance(finite))
        if found.x is None or found.restarts == RESTARTS or finite.min() - found.fun <= doubt:
            return False
        found.restarts += 1
        found.settled = 0
        self._start_search(found.x)
        return True

    def _value_tolerance(self, finite: np.ndarray) -> float:
        return TOLERANCE * min(1, self.found.widest) + ROUNDING * abs(finite[0])

    def policy(self) -> None:
        return None

    def state(self) -> Tree:
        return {"start": self.box.start, "search": self.search.state(), "found": asdict(self.found)}

    def load(self, state: Tree) -> None:
        self.found = Findings(**state["found"])
        self._start_search(state["start"])
        self.search.load(state["search"])
