"""Cutting the stages that are set to `auto` down to the budget, so that time and steps are left to evolve in."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from raywm.algorithms.world_models.fitting import Fitter
from raywm.algorithms.world_models.settings import WorldModelsExperiment
from raywm.algorithms.world_models.stages import StageLengths
from raywm.data.episode import Episode
from raywm.models.world_model import WorldModel

# Shares of `stop.minutes`. Collection's includes encoding, and the controller gets the rest.
COLLECT_SHARE = 0.2
V_SHARE = 0.3
M_SHARE = 0.2
STEPS_SHARE = 0.5  # Of `stop.env_steps`, for collection.
ENCODING_COST = 1 / 6  # Of a frame, relative to training on it.
TIMED_BATCHES = 3


@dataclass(frozen=True)
class EpisodeCost:
    steps: float
    seconds: float


def fit_to_budget(
    settings: WorldModelsExperiment, model: WorldModel, episodes: list[Episode], cost: EpisodeCost | None, workers: int
) -> StageLengths:
    """`episodes` are the first shard's, and `cost` is what each took, unless they were given."""
    stop = settings.stop
    lengths = settings.lengths
    # Each later round repeats a share of the first one's work.
    rounds = 1 + settings.rounds.share * (settings.rounds.count - 1)
    most_episodes = float(lengths.episodes)
    if cost and stop.env_steps:
        most_episodes = min(most_episodes, STEPS_SHARE * stop.env_steps / rounds / cost.steps)
    if stop.minutes:
        seconds = 60 * stop.minutes / rounds
        v_seconds, m_seconds = _seconds_a_batch(settings, model, episodes)
        if settings.world_model.vae.batches == "auto":
            lengths = replace(lengths, v_batches=_within(V_SHARE * seconds / v_seconds, 1, lengths.v_batches))
        if settings.world_model.memory.batches == "auto" and settings.reads_m:
            # Where several Ms are fitted, nothing is collected.
            share = (M_SHARE + COLLECT_SHARE) / (1 + settings.peers) if settings.peers else M_SHARE
            lengths = replace(lengths, m_batches=_within(share * seconds / m_seconds, 1, lengths.m_batches))
        if cost:
            frames = float(np.mean([len(episode.observations) for episode in episodes]))
            encoding = frames * ENCODING_COST * v_seconds / settings.world_model.vae.batch
            most_episodes = min(most_episodes, COLLECT_SHARE * seconds * workers / (cost.seconds + encoding))
    if settings.collect.episodes == "auto":
        lengths = replace(lengths, episodes=_within(most_episodes, len(episodes), lengths.episodes))
    return lengths


def explain_cuts(fitted: StageLengths) -> str:
    values = " ".join(f"{key}={value}" for key, value in fitted.by_key().items())
    return f"To leave room to evolve within `stop`, this trial takes {values}. Give these values to repeat it exactly."


def _within(value: float, least: int, most: int) -> int:
    return min(most, max(least, int(value)))


def _seconds_a_batch(
    settings: WorldModelsExperiment, model: WorldModel, episodes: list[Episode]
) -> tuple[float, float]:
    """Of V and of M, timed on a spare model so that the trial's own is untouched."""
    spare = Fitter(WorldModel(model.sizes, model.device, model.precision), settings.world_model)
    blank_latents = [
        episode._replace(observations=np.zeros((len(episode.observations), 2, model.sizes.latent), np.float32))
        for episode in episodes
    ]
    return _time(spare.fit_v, episodes), _time(spare.fit_m, blank_latents)


def _time(fit: Callable[..., Tensor], episodes: list[Episode]) -> float:
    """The quickest of a few batches, as the first also pays for choosing kernels."""
    seconds = []
    for batch in range(TIMED_BATCHES):
        began = time.perf_counter()
        fit(episodes, range(batch, batch + 1), TIMED_BATCHES, np.random.default_rng(0)).item()
        seconds.append(time.perf_counter() - began)
    return min(seconds)
