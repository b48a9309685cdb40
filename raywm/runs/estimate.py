"""What `raywm check` finds out by playing for a few seconds."""

import contextlib
import math
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from raywm import seeds
from raywm.algorithms.base import Host
from raywm.algorithms.experiment import Experiment, Sizing
from raywm.data.store import Store
from raywm.errors import TimeUp
from raywm.experiments.plan import Plan
from raywm.policies.choice import Chooser
from raywm.policies.network import Network, NetworkSettings
from raywm.rollouts.exploration import Exploration
from raywm.rollouts.pool import LocalPool, one_thread
from raywm.rollouts.scoring import Arena, Scores, score
from raywm.schedules import Clock
from raywm.search.population import Dense
from raywm.worlds.base import WorldSpec
from raywm.worlds.real.description import EnvDescription
from raywm.worlds.shortened import Shortened

PLAY_SECONDS = 1.5  # Of each of the two measurements.
ROUND_TRIP_SECONDS = 0.004  # What Ray adds to an iteration.


@dataclass(frozen=True)
class Estimate:
    described: EnvDescription
    sizing: Sizing
    random: Scores
    cut_at: int | None  # The step at which random episodes were cut short, as they would have taken long.
    workers: int  # That each trial keeps busy.
    steps_per_second: float  # Of one trial.
    seconds: float | None  # For all trials.
    warnings: list[str]  # They tell of jobs that had to be run again.


def estimate(plan: Plan, cpus: int) -> Estimate:
    with contextlib.closing(LocalPool(plan.first.resources.deadline)) as pool, plan.located():
        described, sizing = plan.check()
        settings = plan.first
        cut_at = _affordable_steps(plan.step_seconds, described.world.max_steps)
        world = Shortened(described.world, cut_at) if cut_at else described.world
        _play_at_random(pool, settings, Shortened(world, 1))  # Building the environment is not timed.
        began = time.perf_counter()
        random = _play_at_random(pool, settings, world)
        step_seconds = (time.perf_counter() - began) / random.steps
        episode_steps = random.lengths.mean() if not cut_at else described.world.max_steps or cut_at
        iteration_steps = sizing.steps or sizing.episodes * episode_steps
        if not settings.learns_with_torch and iteration_steps * step_seconds < 20 * PLAY_SECONDS and not cut_at:
            step_seconds = _time_training(pool, settings) or step_seconds
        warnings = pool.health().warnings
    workers = busy_workers(settings, sizing, cpus, plan.trials)
    rate = _rate(settings, sizing, workers, step_seconds, iteration_steps)
    longest = plan.findings.truncated_at or described.world.max_steps or episode_steps
    turns = math.ceil(plan.trials / (max(1, cpus // workers) if settings.workers else 1))
    seconds = _duration(settings, rate, sizing.steps or sizing.episodes * longest)
    return Estimate(described, sizing, random, cut_at, workers, rate, seconds and seconds * turns, warnings)


def busy_workers(settings: Experiment, sizing: Sizing, cpus: int, trials: int) -> int:
    offered = cpus // trials if settings.workers == "auto" else settings.workers
    return max(1, min(offered, sizing.jobs))


def what_limits(settings: Experiment, sizing: Sizing, workers: int) -> str:
    """Why a trial keeps no more than these workers busy."""
    if settings.workers == 0:
        return "with workers=0, everything runs in one process"
    if workers >= sizing.jobs:
        return "an iteration has no more jobs" + (f"; {sizing.limit} would give it more" if sizing.limit else "")
    cause = "the CPUs" if settings.workers == "auto" else "`workers`"
    return f"limited by {cause}; there is work for {sizing.jobs:,}"


def _affordable_steps(step_seconds: float | None, limit: int | None) -> int | None:
    steps = math.ceil(PLAY_SECONDS / step_seconds) if step_seconds else math.inf
    return int(steps) if steps < (limit or 1000) else None


def _play_at_random(pool: LocalPool, settings: Experiment, world: WorldSpec) -> Scores:
    described = settings.described
    frames = described.world.frames
    network = Network(NetworkSettings(kind="linear"), 1, described.actions.squashed)
    chooser = None if frames else Chooser.find(described.observation_space, described.action_space)
    arena = Arena(world, network, exploration=Exploration("random"), chooser=chooser)
    episodes = 8 if world.width > 1 and not frames else 2
    starts = seeds.episodes(settings.seed, seeds.Purpose.TRAIN, episodes)
    return score(pool, arena, Dense(np.zeros((1, network.size))), starts[None], episodes)


def _time_training(pool: LocalPool, settings: Experiment) -> float | None:
    """The seconds for each real step of the algorithm itself, on one core. None if no iteration ends soon enough."""
    steps = 0
    seconds = 0.0
    with tempfile.TemporaryDirectory(prefix="raywm-check-") as scratch, one_thread(), contextlib.suppress(TimeUp):
        store = Store(Path(scratch))
        settings.take_inputs(store)
        algorithm = settings.build(Host(pool, store))
        algorithm.start()
        algorithm.limit_waits(2 * PLAY_SECONDS)
        began = time.perf_counter()
        for iteration in range(20):
            steps += algorithm.iterate(Clock(iteration, steps)).env_steps
            seconds = time.perf_counter() - began
            if seconds > PLAY_SECONDS:
                break
    return seconds / steps if steps else None


def _rate(settings: Experiment, sizing: Sizing, workers: int, step_seconds: float, iteration_steps: float) -> float:
    # Jobs come in waves, and the last may not be full.
    jobs = min(sizing.jobs, sizing.episodes or sizing.jobs)
    playing = step_seconds * math.ceil(jobs / workers) / jobs
    if settings.workers and iteration_steps:
        playing += ROUND_TRIP_SECONDS / iteration_steps
    learning = settings.time_learning()
    return 1 / (max(playing, learning) if sizing.overlaps and settings.workers else playing + learning)


def _duration(settings: Experiment, steps_per_second: float, iteration_steps: float) -> float | None:
    """Seconds until a trial has reached its first limit, or None if no limit can be turned into a time."""
    stop = settings.stop
    limits = []
    if stop.env_steps:
        limits.append(stop.env_steps / steps_per_second)
    if stop.iterations and iteration_steps:
        limits.append(stop.iterations * iteration_steps / steps_per_second)
    if stop.minutes:
        limits.append(stop.minutes * 60)
    return min(limits, default=None)
