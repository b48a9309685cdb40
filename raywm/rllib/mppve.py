"""MPPVE for RLlib."""

from raywm.algorithms.mppve.settings import MPPVEExperiment
from raywm.rllib.algorithm import PoolAlgorithm
from raywm.rllib.config import PoolConfig


class MPPVEConfig(PoolConfig):
    """`training` takes the settings of `algorithm: mppve`, such as `plan_length=3, rollouts={"length": [1, 4]}`."""

    experiment_class, algorithm_name, stochastic_actor = MPPVEExperiment, "mppve", True

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or MPPVE)


class MPPVE(PoolAlgorithm):
    """An iteration is the `refit_every` steps between two fits of the model."""

    @classmethod
    def get_default_config(cls) -> MPPVEConfig:
        return MPPVEConfig()
