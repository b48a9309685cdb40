"""CEM-RL for RLlib."""

import numpy as np

from raywm.algorithms.cem_rl import algorithm
from raywm.algorithms.cem_rl.settings import CEMRLExperiment
from raywm.algorithms.off_policy.algorithm import Metrics
from raywm.algorithms.td3.learner import Trainee
from raywm.data.episode import Episode
from raywm.data.replay import Replay
from raywm.rllib.algorithm import PoolAlgorithm
from raywm.rllib.config import PoolConfig


class CEMRLConfig(PoolConfig):
    """`training` takes the settings of `algorithm: cem-rl`, such as `n_grad=5, search={"population": 10}`."""

    experiment_class = CEMRLExperiment
    algorithm_name = "cem-rl"

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or CEMRL)


class CEMRL(PoolAlgorithm):
    """An iteration is a generation."""

    core: algorithm.CEMRL

    @classmethod
    def get_default_config(cls) -> CEMRLConfig:
        return CEMRLConfig()

    def learn(self, episodes: list[Episode], rng: np.random.Generator) -> Metrics:
        """TD3 on the population's mean, with one critic update for each step, as for a member of a generation."""
        core = self.core
        rows = np.concatenate([core.layout.cut(episode) for episode in episodes])
        replay = Replay(len(rows), core.layout.width)
        replay.add(rows)
        trainee = Trainee(core.td3, core.search.mean, self.clock)
        updates = max(algorithm.POLICY_DELAY, len(rows) // core.settings.update_every)
        losses = core.td3.interleave(trainee, replay, updates, algorithm.POLICY_DELAY, rng)
        core.search.mean = trainee.actor.numpy().astype(core.search.mean.dtype)
        return {"critic_loss": float(losses.mean()), "critic_updates": updates}
