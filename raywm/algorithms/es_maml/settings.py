"""Settings of `algorithm: es-maml`."""

from dataclasses import replace

from raywm.algorithms.es.settings import ESExperiment
from raywm.policies.adaptation import AdaptSettings
from raywm.rollouts.scoring import Arena
from raywm.worlds.real.description import EnvDescription
from raywm.worlds.settings import TaskSettings


class ESMAMLExperiment(ESExperiment):
    tasks: TaskSettings = TaskSettings()
    """The family of tasks: ranges for MuJoCo. Default: the environment's own `sample_task`."""
    adapt: AdaptSettings = AdaptSettings()
    """The inner loop. `search` is the outer one."""

    def arena(self, described: EnvDescription) -> Arena:
        return replace(super().arena(described), adaptation=self.adapt)

    @classmethod
    def has_auto(cls) -> bool:
        return False
