"""How far the critics' values are from the returns that really follow."""

import numpy as np

from raywm import seeds
from raywm.algorithms.mppve.learner import PlanLearner
from raywm.data.episode import Episode
from raywm.models.actors import tanh_gaussian
from raywm.stored import Tree

TAIL = 0.05  # a step is left out if more than this share of its discounted return lies past a time limit


def plan_returns(rewards: np.ndarray, log_density: np.ndarray, k: int, gamma: float, alpha: float) -> np.ndarray:
    """The Monte Carlo form of the critic target: a plan's own entropy is left out, and every later plan's is in."""
    length = len(rewards)
    rewards, log_density, returns = np.pad(rewards, (0, 2 * k)), np.pad(log_density, (0, 2 * k)), np.zeros(length + k)
    for t in reversed(range(length)):
        later = returns[t + k] - alpha * log_density[t + k : t + 2 * k].sum()
        returns[t] = rewards[t : t + k] @ gamma ** np.arange(k) + gamma**k * later
    return returns[:length]


def value_bias(learner: PlanLearner, episodes: list[Episode], starts: np.ndarray) -> Tree:
    """From stochastic episodes and their seeds. Empty if each was cut off too early to tell."""
    layout, gamma, values, returns = learner.layout, learner.settings.gamma, [], []
    for episode, start in zip(episodes, starts, strict=True):
        length, rows = len(episode.actions), layout.cut(episode)
        usable = np.arange(length if episode.terminated else length - layout.steps + 1)
        if not len(rows) or len(rows) < len(usable):  # some step was not finite
            continue
        usable = usable[episode.terminated | (gamma ** (length - usable) <= TAIL)]
        stream = seeds.EpisodeNoise(start[None], seeds.Purpose.ACT, layout.actions + 1)  # as Exploration drew it
        noise = learner.tensor(np.array([stream.next()[0, 1:] for _ in range(length)]))
        log_density = tanh_gaussian(learner.actor.member(0, learner.tensor(episode.observations[:-1])), noise)[1]
        real = plan_returns(episode.rewards, log_density.cpu().numpy(), layout.steps, gamma, float(learner.alpha))
        said = learner.critics.online(learner.tensor(layout.split(rows).inputs)).mean(0)[:, 0].cpu().numpy()
        values += said[usable].tolist()
        returns += real[usable].tolist()
    if not returns:
        return {}
    bias = np.subtract(values, returns) / max(abs(np.mean(returns)), 1e-8)
    return {"value_bias_mean": float(bias.mean()), "value_bias_std": float(bias.std())}
