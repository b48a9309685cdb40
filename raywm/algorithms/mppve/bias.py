"""Signs of an unsteady learner: values that are far from the returns that follow, and actions at their limits."""

import numpy as np
import torch

from raywm import seeds
from raywm.algorithms.mppve.learner import PlanLearner
from raywm.data.episode import Episode

TAIL = 0.05  # A step is left out if more than this share of its discounted return lies past a time limit.
SATURATED = 0.99  # Beyond this, tanh passes on under 2% of a gradient.


def saturation(episodes: list[Episode]) -> float:
    """The share of the actions' numbers that lie at a limit."""
    actions = np.concatenate([episode.actions for episode in episodes])
    return float((np.abs(actions) > SATURATED).mean())


def plan_returns(rewards: np.ndarray, log_densities: np.ndarray, k: int, gamma: float, alpha: float) -> np.ndarray:
    """The Monte Carlo form of the critic target: a plan's own entropy is left out, and every later plan's is in."""
    length = len(rewards)
    rewards = np.pad(rewards, (0, 2 * k))
    log_densities = np.pad(log_densities, (0, 2 * k))
    returns = np.zeros(length + k)
    for t in reversed(range(length)):
        later = returns[t + k] - alpha * log_densities[t + k : t + 2 * k].sum()
        returns[t] = rewards[t : t + k] @ gamma ** np.arange(k) + gamma**k * later
    return returns[:length]


def value_bias(learner: PlanLearner, episodes: list[Episode], starts: np.ndarray) -> dict[str, float]:
    """From stochastic episodes and their seeds. Empty if each was cut off too early to tell."""
    pairs = [_values_and_returns(learner, episode, seed) for episode, seed in zip(episodes, starts, strict=True)]
    values, returns = np.concatenate(pairs, 1)
    if not len(returns):
        return {}
    bias = (values - returns) / max(abs(returns.mean()), 1e-8)
    return {"value_bias_mean": float(bias.mean()), "value_bias_std": float(bias.std())}


@torch.no_grad()
def _values_and_returns(learner: PlanLearner, episode: Episode, seed: int) -> np.ndarray:  # [2, steps]
    layout = learner.layout
    gamma = learner.settings.gamma
    length = len(episode.actions)
    rows = layout.cut(episode)
    times = np.arange(length if episode.terminated else length - layout.steps + 1)
    if not len(rows) or len(rows) < len(times):  # Some step was not finite.
        return np.empty((2, 0))

    # These are the draws that `Exploration` made when the episode was played.
    stream = seeds.EpisodeNoise(np.array([seed]), seeds.Purpose.ACT, layout.actions + 1)
    noise = np.array([stream.next()[0, 1:] for _ in range(length)])
    _, log_densities = learner.sample(learner.tensor(episode.observations[:-1]), learner.tensor(noise))
    returns = plan_returns(episode.rewards, log_densities.cpu().numpy(), layout.steps, gamma, float(learner.alpha))

    windows = layout.split(learner.tensor(rows))
    values = learner.values(windows.observations, windows.actions).mean(0).cpu().numpy()
    usable = times[episode.terminated | (gamma ** (length - times) <= TAIL)]
    return np.array([values[usable], returns[usable]])
