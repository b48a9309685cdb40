"""What a generation costs the driver, for up to 10,000 members on 1,000 workers whose jobs sleep.

The search, the scoring and the pool are the real ones. One asyncio actor stands in for all the nodes, each of 32
workers and a relay. Every call that the pool makes crosses Ray to it, and returns a result of the real size after
sleeping for as long as the job takes on this machine, and then for all the processor time that a real relay takes.
The parts of a large sum of noise are jobs too, and sleep for as long as the real ones take.
"""

import asyncio
import math
import statistics
import tempfile
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import ray

from benchmarks.records import record_table
from raywm.algorithms.base import Host
from raywm.algorithms.experiment import Experiment
from raywm.algorithms.registry import parse_experiment
from raywm.data.store import Store
from raywm.distributed.actors.crew import Crew
from raywm.distributed.actors.placement import Layout
from raywm.distributed.actors.pool import RayPool
from raywm.distributed.actors.relay import Merge, Relay, Report, merged
from raywm.distributed.actors.worker import Reply
from raywm.distributed.tuning import runtime
from raywm.models.inference import Held, LocalModels
from raywm.rollouts.pool import LocalPool, one_thread
from raywm.rollouts.scoring import Part, ScoreJob, join
from raywm.rollouts.statistics import Tally
from raywm.schedules import Clock
from raywm.search.population import NoiseSum
from raywm.user_code import Code

CORES = 1000
NODE_CORES = 32
WARM_UP = 2  # Generations in which the pool measures a step, and the stand-in makes its results.
GENERATIONS = 5
EPISODE_STEPS = 1000
# Environment, members, episodes for each.
CASES = [
    ("HalfCheetah-v5", 10_000, 1),
    ("Humanoid-v5", 100, 1),
    ("Humanoid-v5", 1000, 1),
    ("Humanoid-v5", 10_000, 1),
    ("Humanoid-v5", 10_000, 3),
]


@dataclass(frozen=True)
class Measured:
    """Processor seconds on this machine, and a real job's result."""

    episode_seconds: float
    noise_seconds: float  # Of one row of a sum.
    sample: Part
    relay_seconds: float = 0.0  # For each job.

    def seconds(self, job: Any) -> float:
        if isinstance(job, NoiseSum):
            return self.noise_seconds * len(job.seeds)
        return self.episode_seconds * (job.stop - job.start)

    def reply(self, job: Any) -> Reply:
        value = np.ones(job.size) if isinstance(job, NoiseSum) else self._part(job)
        return Reply(value, None, None, self.seconds(job), 0.0)

    def _part(self, job: ScoreJob) -> Part:
        numbers = np.arange(job.start, job.stop)
        assert self.sample.tally
        return replace(
            self.sample,
            numbers=numbers,
            returns=np.random.default_rng(job.start).normal(size=len(numbers)),
            lengths=np.full(len(numbers), EPISODE_STEPS),
            infos=[dict(self.sample.infos[0]) for _ in numbers],
            steps=EPISODE_STEPS * len(numbers),
            tally=Tally.of(numbers, self.sample.tally.moments[:, :1].repeat(len(numbers), axis=1)),
            seconds=self.seconds(job),
        )


@ray.remote(num_cpus=0, max_concurrency=2 * CORES)
class Nodes:
    def __init__(self, measured: Measured) -> None:
        self._measured = measured
        self._reports: dict[tuple, Report] = {}  # Real nodes would make these side by side, and this actor cannot.

    async def ready(self, index: int) -> str:
        return f"node {index // NODE_CORES}"

    async def adopt(self, index: int, worker: Any) -> None:
        pass

    async def work(self, job: Any) -> Reply:
        await asyncio.sleep(self._measured.seconds(job))
        return self._measured.reply(job)

    async def run(self, call: int, jobs: dict[int, Any], merge: Merge) -> Report:
        slowest = max(map(self._measured.seconds, jobs.values()))
        ends_at = time.monotonic() + slowest + len(jobs) * self._measured.relay_seconds
        key = tuple((index, getattr(job, "start", None), self._measured.seconds(job)) for index, job in jobs.items())
        if key not in self._reports:
            report: Report = {index: self._measured.reply(job) for index, job in jobs.items()}
            self._reports[key] = merged(report, merge) if merge else report
        await asyncio.sleep(ends_at - time.monotonic())
        return self._reports[key]


def worker_on(nodes: Any, index: int) -> Any:
    ready = SimpleNamespace(remote=partial(_ready, nodes, index))
    return SimpleNamespace(ready=ready, run=SimpleNamespace(options=partial(_work, nodes)))


def _ready(nodes: Any, index: int) -> Any:
    return nodes.ready.remote(index)


def _work(nodes: Any, **options: Any) -> Any:
    return nodes.work.options(**options)


def sleeping_pool(nodes: Any, workers: int, settings: Experiment) -> RayPool:
    class SleepingCrew(Crew):
        def _new_worker(self, index: int) -> Any:
            return worker_on(nodes, index)

        def _new_relay(self, node: str) -> Any:
            return nodes

        def close(self, idle: list[int]) -> None:
            ray.kill(nodes)

    class SleepingPool(RayPool):
        crew_class = SleepingCrew

    return SleepingPool("sleeping", Layout(workers), settings.resources, Code())


def experiment(env: str, members: int, episodes: int) -> Experiment:
    given = {"algorithm": "es", "env": env, "stop": {"iterations": 1}, "policy": {"kind": "linear"}}
    return parse_experiment(given | {"search": {"population": members}, "episodes": episodes})


def time_the_work(env: str, store: Store) -> Measured:
    """A full-length episode is timed by the rate of a real job of 16."""
    algorithm: Any = experiment(env, 16, 1).build(Host(LocalPool(), store))
    arena = replace(algorithm.arena, normaliser=algorithm.evolution.normaliser, gather_statistics=True)
    job = ScoreJob(Held((arena, algorithm.evolution.search.ask(), np.arange(16)[:, None])), 0, 16)
    with one_thread():
        job.run(LocalModels())  # This builds the simulator.
        began = time.process_time()
        played = job.run(LocalModels())
        scored = time.process_time()
        NoiseSum(np.arange(200), np.ones(200), arena.network.size).run()
    return Measured((scored - began) / played.steps * EPISODE_STEPS, (time.process_time() - scored) / 200, played)


def time_a_relay(measured: Measured, episodes: int) -> float:
    """A real relay, in this process, hands out a node's jobs of this many episodes to workers that answer at once."""
    workers = Nodes.remote(replace(measured, episode_seconds=0.0))
    shared = Held(ray.put(None))
    jobs = {index: ScoreJob(shared, index * episodes, (index + 1) * episodes) for index in range(NODE_CORES)}

    async def hand_out() -> float:
        relay = Relay("relay", Code())
        for index in jobs:
            await relay.adopt(index, worker_on(workers, index))
        began = time.process_time()
        heard = len(await relay.run(0, jobs, join))
        while heard < len(jobs):
            heard += len(await relay.more(0))
        return (time.process_time() - began) / len(jobs)

    seconds = statistics.median(asyncio.run(hand_out()) for _ in range(GENERATIONS))
    ray.kill(workers)
    return seconds


def measure(env: str, members: int, episodes: int, store: Store) -> dict:
    workers = min(CORES, members)
    each = math.ceil(members * episodes / workers)
    measured = time_the_work(env, store)
    measured = replace(measured, relay_seconds=time_a_relay(measured, each))
    settings = experiment(env, members, episodes)
    pool = sleeping_pool(Nodes.remote(measured), workers, settings)
    pool.wait_until_ready()
    algorithm = settings.build(Host(pool, store))
    rows = []
    for generation in range(WARM_UP + GENERATIONS):
        wall, process, thread = time.monotonic(), time.process_time(), time.thread_time()
        with one_thread():
            algorithm.iterate(Clock(generation))
        rows.append((time.monotonic() - wall, time.process_time() - process, time.thread_time() - thread))
    pool.close()
    wall, process, thread = np.median(rows[WARM_UP:], axis=0).tolist()
    work = measured.episode_seconds * each
    return {
        "Environment": env,
        "Members × episodes": f"{members:,} × {episodes}",
        "Workers": workers,
        "A worker's episodes, s": round(work, 2),
        "The driver's main thread, s": round(thread, 3),
        "Its others, s": round(process - thread, 3),
        "A relay, for each job, ms": round(measured.relay_seconds * 1e3, 2),
        "Simulated": f"{work / wall:.0%}",
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, runtime.connected(None, False, Path(scratch, "ray.log")):
        record_table("driver_cost", [measure(*case, Store(Path(scratch))) for case in CASES])


if __name__ == "__main__":
    main()
