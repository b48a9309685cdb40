"""How `raywm launch` runs an algorithm through its RLlib Algorithm."""

from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from raywm.algorithms.base import Host, Iteration
from raywm.algorithms.experiment import Experiment
from raywm.schedules import Clock


class RLlibAdapter:
    """Stands in for `rllib.core` in the trial loop. An iteration is one `train()`; all else goes to the core."""

    def __init__(self, settings: Experiment, host: Host, config: AlgorithmConfig) -> None:
        config.experimental(_validate_config=False)  # The settings have been checked, and none is read from it.
        self.rllib = config.algo_class(config, hosted=settings.build(host))

    def iterate(self, clock: Clock) -> Iteration:
        self.rllib.clock = clock
        self.rllib.train()
        return self.rllib.latest

    def __getattr__(self, name: str) -> Any:
        return getattr(self.rllib.core, name)
