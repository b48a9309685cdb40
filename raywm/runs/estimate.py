"""What `raywm check` finds out by playing a few random episodes."""

import contextlib
import math
import time
from dataclasses import dataclass

import numpy as np

from raywm import seeds
from raywm.algorithms.experiment import Sizing
from raywm.experiments.plan import Plan
from raywm.machine import cores
from raywm.policies.choice import Chooser
from raywm.policies.network import Network, NetworkSettings
from raywm.rollouts.exploration import Exploration
from raywm.rollouts.pool import LocalPool
from raywm.rollouts.scoring import Arena, score
from raywm.search.population import Dense
from raywm.worlds.real.description import EnvDescription


@dataclass(frozen=True)
class Estimate:
    described: EnvDescription
    sizing: Sizing
    episodes: int
    non_finite: int  # The episodes whose return was not finite.
    random_return: float
    steps_per_second: float
    seconds: float | None  # For all trials.
    warning: str | None  # It tells of jobs that had to be run again.


def estimate(plan: Plan) -> Estimate:
    settings = plan.first
    with contextlib.closing(LocalPool(settings.resources.deadline)) as pool, plan.located():
        described, sizing = plan.check()
        world = described.world
        network = Network(NetworkSettings(kind="linear"), 1, described.actions.squashed)
        chooser = None if world.frames else Chooser.find(described.observation_space, described.action_space)
        arena = Arena(world, network, exploration=Exploration("random"), chooser=chooser)
        episodes = 8 if world.width > 1 and not world.frames else 2
        starts = seeds.episodes(settings.seed, seeds.Purpose.TRAIN, episodes)
        began = time.perf_counter()
        played = score(pool, arena, Dense(np.zeros((1, network.size))), starts[None], episodes)
        rate = played.steps / (time.perf_counter() - began)
    episode_steps = plan.findings.truncated_at or world.max_steps or played.steps / episodes
    return Estimate(
        described,
        sizing,
        episodes,
        non_finite=int(np.count_nonzero(~np.isfinite(played.returns))),
        random_return=float(played.returns.mean()),
        steps_per_second=rate,
        seconds=_duration(plan, sizing, rate, episode_steps),
        warning=pool.metrics().get("warning"),
    )


def _duration(plan: Plan, sizing: Sizing, steps_per_core_second: float, episode_steps: float) -> float | None:
    """Seconds until every trial has reached its first limit, or None if no limit can be turned into a time."""
    settings = plan.first
    stop = settings.stop
    workers_a_trial = min(sizing.jobs, cores() if settings.workers == "auto" else settings.workers)
    workers = max(1, min(cores(), plan.trials * workers_a_trial))
    steps_per_second = steps_per_core_second * workers / plan.trials
    limits = []
    if stop.env_steps:
        limits.append(stop.env_steps / steps_per_second)
    iteration_steps = sizing.steps or sizing.episodes * episode_steps
    if stop.iterations and iteration_steps:
        limits.append(stop.iterations * iteration_steps / steps_per_second)
    if stop.minutes:
        limits.append(stop.minutes * 60 * math.ceil(plan.trials / workers))
    return min(limits, default=None)
