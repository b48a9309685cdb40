"""Settings of the world that training plays in, which several algorithms share."""

from typing import Literal

from raywm.algorithms.registry import RegisteredExperiment
from raywm.errors import InputError
from raywm.worlds.real.description import EnvDescription, RealWorld, describe
from raywm.worlds.settings import TaskSettings


class WithTasks(RegisteredExperiment):
    tasks: TaskSettings | None = None
    """Train over a family of tasks: ranges for MuJoCo, or `{}` for the environment's own `sample_task`."""

    def describe(self) -> EnvDescription:
        return describe(self.env, self.tasks)


class WithIntegrator(RegisteredExperiment):
    train_integrator: Literal["euler", "implicitfast"] | None = None
    """MuJoCo's integrator in training, at a quarter of RK4's cost. Validation keeps the model's own."""

    def integrated_world(self, described: EnvDescription) -> RealWorld:
        if not self.train_integrator:
            return described.world
        if described.world.simulator_name != "mujoco.batch":
            message = f"needs the tuned path for MuJoCo, and this run has the {described.note}. Remove it."
            raise InputError(message, "train_integrator")
        return described.world.with_integrator(self.train_integrator)
