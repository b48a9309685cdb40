"""How `raywm launch` runs an algorithm through its RLlib Algorithm."""

import contextlib
import os
from typing import Any

from raywm.algorithms.base import Host, Iteration
from raywm.algorithms.experiment import Experiment
from raywm.rllib.config import PoolConfig
from raywm.schedules import Clock


class RLlibAdapter:
    """Stands in for `core` in the trial loop. An iteration is one `train()`, and all else goes straight to `core`."""

    def __init__(self, settings: Experiment, host: Host, config: PoolConfig) -> None:
        self._core = settings.build(host)
        config.environment(settings.env.id)
        self.rllib = config.algo_class(config, hosted=self._core)
        with contextlib.suppress(OSError):  # RLlib makes an empty folder in ~/ray_results for each Algorithm.
            os.rmdir(self.rllib.logdir)

    def iterate(self, clock: Clock) -> Iteration:
        self.rllib.clock = clock
        self.rllib.train()
        return self.rllib.latest

    def __getattr__(self, name: str) -> Any:
        return getattr(self._core, name)
