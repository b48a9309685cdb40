"""`raywm.minimize` beside pycma on a cheap function, and against the limit of its workers on a slow one."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable

import cma
import numpy as np

import raywm
from benchmarks.records import record_table
from raywm.runs.progress import Progress

DIMENSIONS = 10
SIGMA = 0.5
WORKERS = 16
CALL_SECONDS = 0.1


def rosenbrock(x: np.ndarray) -> float:
    return float(np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))


def slow_rosenbrock(x: np.ndarray) -> float:
    """It sleeps, so that two cores can stand in for sixteen."""
    time.sleep(CALL_SECONDS)
    return rosenbrock(x)


def with_raywm(seed: int) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as out:
        result = raywm.minimize(rosenbrock, np.zeros(DIMENSIONS), sigma=SIGMA, seed=seed, out=out)
    return result.fun, result.nfev


def with_pycma(seed: int) -> tuple[float, int]:
    """Without the log files that it writes by default, which makes it quicker."""
    _, strategy = cma.fmin2(rosenbrock, np.zeros(DIMENSIONS), SIGMA, {"seed": seed, "verbose": -9, "verb_log": 0})
    return float(strategy.result.fbest), strategy.countevals


def cheap_rows(seeds: int) -> list[dict]:
    """Each runs until it ends by itself. A first run, which is not counted, does the imports."""
    contestants: dict[str, Callable] = {"raywm.minimize": with_raywm, "cma.fmin2": with_pycma}
    runs: dict[str, list] = {name: [] for name in contestants}
    for seed in range(1, seeds + 2):
        for name, solve in contestants.items():
            wall = time.perf_counter()
            processor = time.process_time()
            value, calls = solve(seed)
            runs[name].append((time.perf_counter() - wall, time.process_time() - processor, calls, value))
    rows = []
    for name, measured in runs.items():
        seconds, processor_seconds, calls, values = zip(*measured[1:], strict=True)
        rows.append(
            {
                "What": f"{name}, Rosenbrock in {DIMENSIONS} dimensions, {seeds} seeds",
                "Mean seconds": round(statistics.fmean(seconds), 3),
                "Mean processor seconds": round(statistics.fmean(processor_seconds), 3),
                "Mean calls": round(statistics.fmean(calls)),
                "Median value": statistics.median(values),
            }
        )
    return rows


def slow_row(population: int, seconds: float) -> dict:
    """By the launcher's clock between the trial's reports, so that Tune's time counts and Ray's start does not."""
    import ray

    reports: dict[int, float] = {}  # When each count of calls was first reported.

    class Timer(Progress):
        def update(self, status) -> None:
            super().update(status)
            reports.setdefault(status.env_steps, time.perf_counter())

    limit = WORKERS / CALL_SECONDS
    budget = 1 + population * round(seconds * limit / population)
    if not ray.is_initialized():
        ray.init("local", num_cpus=WORKERS, include_dashboard=False, log_to_driver=False)
    with tempfile.TemporaryDirectory() as out:
        options = {"workers": WORKERS, "population": population, "budget": budget}
        raywm.minimize(slow_rosenbrock, np.zeros(DIMENSIONS), out=out, progress=Timer(), **options)
    # Training begins with the first worker that is up, so the first half is left to the others' start.
    timed = [calls for calls in reports if calls > budget / 2]
    if len(timed) < 2:
        raise SystemExit("Too few iterations were reported. Raise --seconds.")
    first, last = min(timed), max(timed)
    rate = (last - first) / (reports[last] - reports[first])
    return {
        "What": f"A {1000 * CALL_SECONDS:.0f} ms function, workers={WORKERS}, population={population}",
        "Calls a second": round(rate, 1),
        "Share of the limit": round(rate / limit, 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=60, help="for each population of the slow function")
    parser.add_argument("--populations", type=int, nargs="*", default=[16, 64])
    arguments = parser.parse_args()
    rows = cheap_rows(arguments.seeds)
    rows += [slow_row(population, arguments.seconds) for population in arguments.populations]
    record_table("minimize", rows)


if __name__ == "__main__":
    main()
