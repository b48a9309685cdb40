"""What a generation costs the driver, for up to 10,000 members on 1,000 workers whose jobs sleep.

The search, the scoring and the pool are the real ones. One asyncio actor stands in for all the workers: each job
crosses Ray to it, sleeps for as long as its episodes take on this machine, and returns a result of the real size.
The parts of a large sum of noise are jobs too, and sleep for as long as the real ones take.
"""

import asyncio
import math
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import ray

from benchmarks.records import record_table
from raywm.algorithms.base import Host
from raywm.algorithms.experiment import Experiment
from raywm.algorithms.registry import parse_experiment
from raywm.data.store import Store
from raywm.distributed.actors.placement import Layout
from raywm.distributed.actors.pool import RayPool, _Worker
from raywm.distributed.actors.worker import Reply
from raywm.distributed.tuning import runtime
from raywm.rollouts.pool import LocalPool, one_thread
from raywm.rollouts.scoring import Scores, score
from raywm.search.population import NoiseSum
from raywm.user_code import Code

CORES, GENERATIONS, EPISODE_STEPS = 1000, 3, 1000
# Environment, members, episodes for each.
CASES = [
    ("HalfCheetah-v5", 10_000, 1),
    ("Humanoid-v5", 100, 1),
    ("Humanoid-v5", 1000, 1),
    ("Humanoid-v5", 10_000, 1),
    ("Humanoid-v5", 10_000, 3),
]


@ray.remote(num_cpus=0, max_concurrency=2 * CORES)
class Sleeper:
    def __init__(self, episode_seconds: float, row_seconds: float, sample: Scores) -> None:
        self._seconds, self._row_seconds, self._sample = episode_seconds, row_seconds, sample
        self._rng = np.random.default_rng(0)

    async def ready(self) -> None:
        pass

    async def run(self, job: Any) -> Reply:
        if isinstance(job, NoiseSum):
            await asyncio.sleep(seconds := self._row_seconds * len(job.seeds))
            return Reply(np.ones(job.size), None, None, seconds, 0.0)
        await asyncio.sleep(seconds := self._seconds * job.seeds.size)
        shape = job.seeds.shape
        scores = replace(self._sample, returns=self._rng.normal(size=shape), lengths=np.full(shape, EPISODE_STEPS))
        return Reply(scores, None, None, seconds, 0.0)


class SleepingPool(RayPool):
    """Notes the processor time of the thread that hands out jobs and merges their results, and the sums' size."""

    def __init__(self, sleeper: Any, workers: int, settings: Experiment) -> None:
        self._sleeper, self.dispatch_seconds, self.summed_rows = sleeper, 0.0, 0
        super().__init__("sleeping", Layout(workers), settings.resources, Code())

    def _start(self, bundle: int, failed_starts: int = 0) -> None:
        self._workers[bundle] = worker = _Worker(bundle, self._sleeper)
        self._flying[self._sleeper.ready.remote()] = worker, None

    def map(self, jobs: Any) -> Any:
        began = time.thread_time()
        yield from super().map(jobs)
        if isinstance(jobs, list):  # the parts of a sum, which count as telling
            self.summed_rows = len(jobs[0].seeds) * math.ceil(len(jobs) / len(self._workers))
        else:
            self.dispatch_seconds = time.thread_time() - began


def experiment(env: str, members: int, episodes: int, block: int) -> Experiment:
    given = {"algorithm": "es", "env": env, "stop": {"iterations": 1}, "policy": {"kind": "linear"}}
    return parse_experiment(given | {"search": {"population": members}, "episodes": episodes, "block": block})


def time_an_episode(env: str, store: Store) -> tuple[float, float, Scores]:
    """Processor seconds of a full-length episode, by a real block's rate, and of a row of noise; the block's result."""
    algorithm: Any = experiment(env, 16, 1, 16).build(Host(LocalPool(), store))
    arena = replace(algorithm.arena, normaliser=algorithm.evolution.normaliser, gather_statistics=True)
    population, seeds = algorithm.evolution.search.ask(), np.arange(16)[:, None]
    for _ in range(2):  # the first builds the simulator
        began = time.process_time()
        played = score(algorithm.pool, arena, population, seeds, 16)
    scored = time.process_time()
    NoiseSum(np.arange(200), np.ones(200), arena.network.size).run()
    return (scored - began) / played.steps * EPISODE_STEPS, (time.process_time() - scored) / 200, played


def measure(env: str, members: int, episodes: int, store: Store) -> dict:
    episode_seconds, row_seconds, sample = time_an_episode(env, store)
    workers = min(CORES, members)
    settings = experiment(env, members, episodes, block := math.ceil(members / workers) * episodes)
    pool = SleepingPool(sleeper := Sleeper.remote(episode_seconds, row_seconds, sample), workers, settings)
    pool.wait_until_ready()
    algorithm, rows = settings.build(Host(pool, store)), []
    for _ in range(GENERATIONS):
        wall, thread = time.monotonic(), time.thread_time()
        with one_thread():
            algorithm.step()
        rows.append((time.monotonic() - wall, time.thread_time() - thread, pool.dispatch_seconds))
    ray.kill(sleeper)
    wall, driver, dispatch = (statistics.median(column) for column in zip(*rows, strict=True))
    job, driver = episode_seconds * block, driver + pool.summed_rows * row_seconds
    return {
        "Environment": env,
        "Members × episodes": f"{members:,} × {episodes}",
        "Workers": workers,
        "A job, s": round(job, 2),
        "Ask and tell, s": round(driver - dispatch, 3),
        "For each job, ms": round(dispatch / workers * 1e3, 2),
        "Projected": f"{job / (job + driver):.0%}",
        "Simulated": f"{job / wall:.0%}",
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, runtime.connected(None, False, Path(scratch, "ray.log")):
        record_table("driver_cost", [measure(*case, Store(Path(scratch))) for case in CASES])


if __name__ == "__main__":
    main()
