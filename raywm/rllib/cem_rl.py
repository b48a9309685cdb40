"""CEM-RL for RLlib."""

from raywm.algorithms.cem_rl.settings import CEMRLExperiment
from raywm.rllib.algorithm import PoolAlgorithm
from raywm.rllib.config import PoolConfig


class CEMRLConfig(PoolConfig):
    """`training` takes the settings of `algorithm: cem-rl`, such as `n_grad=5, search={"population": 10}`."""

    experiment_class, algorithm_name = CEMRLExperiment, "cem-rl"

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or CEMRL)


class CEMRL(PoolAlgorithm):
    """An iteration is a generation."""

    @classmethod
    def get_default_config(cls) -> CEMRLConfig:
        return CEMRLConfig()
