"""The algorithm behind `raywm.minimize`. It has no policy: `env.id` names a function, and a real step is one call."""

import math
import numbers
import time
from dataclasses import asdict, dataclass, field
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

NAME = "raywm.algorithms.minimize:Minimization"  # Stored runs hold this as their `algorithm`.
TOLERANCE = 1e-11  # On the values and on the points of a generation, as in pycma.
ROUNDING = 1e-14  # The relative difference that may be rounding alone.
PATIENCE = 10  # Generations in a row whose values agree, or that give no number at all.
FAR = 1e30  # This many first steps from the start, a search has run away.
WARNINGS = {
    "flat": "f had the same value wherever it was tried. Start elsewhere, or raise sigma.",
    "diverged": "f went on falling far from x0, so it seems to have no minimum. Give bounds.",
}
ENDINGS = ("converged", *WARNINGS)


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

    def box(self) -> Box:
        low = [-math.inf if bound is None else bound for bound in self.low]
        high = [math.inf if bound is None else bound for bound in self.high]
        return Box(np.array(self.x0), np.array(low), np.array(high), np.array(self.steps))

    def describe(self) -> Any:
        return SimpleNamespace(note="a plain function")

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


@dataclass(frozen=True)
class Calls:
    """A job: the function's values at some points, and the seconds that they took."""

    function: EnvSettings
    points: np.ndarray
    seed: int
    first: int  # How many calls of the run come before these.

    def run(self, models: object = None) -> tuple[list[float], float]:
        function = user_code.resolve(self.function.id, "f")
        kwargs = user_code.as_written(self.function.kwargs)
        generators = Generators({"f": function})
        began = time.perf_counter()
        values = []
        for call, point in enumerate(self.points, self.first):
            # A noisy function then draws the same numbers on any worker.
            generators.seed(seeds.derive(self.seed, seeds.Purpose.TRAIN, call))
            try:
                value = function(point.copy(), **kwargs)
            except Exception as error:
                raise RunError(f"f raised an exception at x = {point.tolist()}:\n{guards.explain(error)}") from None
            values.append(_as_number(value, point))
        return values, time.perf_counter() - began


def _as_number(value: Any, point: np.ndarray) -> float:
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


class Minimizer(Algorithm):
    """The first iteration calls the function at `x0`, and each later one is a generation."""

    settings: Minimization
    atomic_step = True

    def __init__(self, settings: Minimization, host: Host) -> None:
        super().__init__(settings, host)
        self.box = settings.box()
        self.search = make_search(settings.search, np.zeros(len(self.box.steps)), settings.seed)
        self.found = Findings()
        self._cost: Cost | None = None

    def step(self) -> Iteration:
        found = self.found
        done = Iteration()
        if found.calls == 0:
            self._evaluate(self.box.start[None], done)
            return done
        if found.fun is None and self.search.generation >= PATIENCE:
            raise RunError(f"f gave NaN or infinity at x0 and all {found.calls - 1} points around it. Start elsewhere.")

        self.search.clock = self.clock
        population = self.search.ask()
        # `members` would round a dense population to float32.
        members = population.parameters if isinstance(population, Dense) else population.members(0, len(population))
        offsets = members.astype(np.float64) / self.settings.search.sigma
        points = self.box.points(offsets)
        budget = self.settings.stop.env_steps
        affordable = budget - found.calls if budget else None
        found.values += self._evaluate(points[len(found.values) :][:affordable], done)
        if len(found.values) == len(points):
            values = np.array(found.values)
            found.values = []
            self.search.tell(population, -values if np.isfinite(values).any() else np.zeros(len(values)))
            done.stage = "diverged" if np.abs(offsets).max() > FAR else self._convergence(points, values)
        if done.stage in WARNINGS:
            done.warnings.append(WARNINGS[done.stage])
        if found.x is not None and (done.stage or found.calls == budget):
            done.notes.append(f"The least value in {found.calls:,} calls is {found.fun}, at x = {found.x}.")
        return done

    def _evaluate(self, points: np.ndarray, done: Iteration) -> list[float]:
        """Call the function, and note what it gave in the findings and in `done`."""
        found = self.found
        spans = even_spans(len(points), count_jobs(len(points), self.pool.workers, 1, len(points), self._cost))
        jobs = [Calls(self.settings.env, points[span], self.settings.seed, found.calls + span.start) for span in spans]
        results = self.pool.submit_all(jobs).result()
        seconds = max(1e-9, sum(seconds for _, seconds in results) / len(points))
        self._cost = Cost(seconds, seconds)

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
        found.calls += len(points)
        finite = sorted(filter(math.isfinite, values))
        done.env_steps = len(points)
        done.metrics = {
            "best_value": found.fun,
            "median_value": finite[len(finite) // 2] if finite else None,
            "non_finite_values": len(values) - len(finite),
        }
        return values

    def _convergence(self, points: np.ndarray, values: np.ndarray) -> str | None:
        """The tolerances shrink for a problem whose values or steps are small to begin with."""
        found = self.found
        finite = values[np.isfinite(values)]
        if len(finite) < 2:
            return None
        extent = float(np.ptp(finite))
        found.widest = max(found.widest, extent)
        agree = extent <= TOLERANCE * min(1, found.widest) + ROUNDING * abs(finite[0])
        found.settled = found.settled + 1 if agree else 0
        if found.settled >= PATIENCE:
            return "converged" if found.widest else "flat"
        points = points[:, self.box.free]
        close = np.ptp(points, axis=0) <= TOLERANCE * np.minimum(1, self.box.steps) + ROUNDING * np.abs(points[0])
        return "converged" if close.all() else None

    def policy(self) -> None:
        return None

    def state(self) -> Tree:
        return {"search": self.search.state(), "found": asdict(self.found)}

    def load(self, state: Tree) -> None:
        self.search.load(state["search"])
        self.found = Findings(**state["found"])
