"""MPPVE for RLlib."""

import numpy as np

from raywm.algorithms.mppve import algorithm
from raywm.algorithms.mppve.settings import MPPVEExperiment
from raywm.algorithms.off_policy.algorithm import Metrics
from raywm.data.episode import Episode
from raywm.errors import InputError
from raywm.models.dynamics import Dynamics
from raywm.rllib.algorithm import PoolAlgorithm
from raywm.rllib.config import PoolConfig


class MPPVEConfig(PoolConfig):
    """`training` takes the settings of `algorithm: mppve`, such as `plan_length=3, rollouts={"length": 4}`."""

    experiment_class = MPPVEExperiment
    algorithm_name = "mppve"

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or MPPVE)


class MPPVE(PoolAlgorithm):
    """An iteration is the `refit_every` steps between two fits of the model."""

    core: algorithm.MPPVE

    @classmethod
    def get_default_config(cls) -> MPPVEConfig:
        return MPPVEConfig()

    def learn(self, episodes: list[Episode], rng: np.random.Generator) -> Metrics:
        """One round of updates, on real windows alone."""
        core = self.core
        settings = core.settings
        learner = core.learner
        if settings.gradient == "model":
            raise InputError("under gradient: model, MPPVE learns only from steps that it imagines. Call train().")
        if not core.imagined.fits:
            raise InputError("MPPVE plans in its model, which train() fits after the warm-up. Call train() first.")
        fit = core.imagined.fits[-1]
        learner.model = learner.model or Dynamics(fit.model, core.host.device, core.precision)
        as_learned = [episode.without_bonus(settings.survival_bonus) for episode in episodes]
        windows = np.concatenate([core.layout.cut(episode) for episode in as_learned])
        batches = rng.choice(windows, (settings.critic_updates, settings.batch_size))
        draws = learner.draw(settings.critic_updates * settings.batch_size, rng)
        critic_loss = learner.evaluate_plans(learner.tensor(batches), draws)
        states = core.layout.split(rng.choice(windows, settings.actor_batch_size)).observations
        measures = learner.improve_plans(learner.tensor(states), learner.draw(len(states), rng), fit.length)
        return {name: float(value) for name, value in (measures | {"critic_loss": critic_loss}).items()}
