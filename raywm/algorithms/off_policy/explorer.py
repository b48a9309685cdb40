"""A copy of an actor that explores in the live episodes on the workers. It needs no torch."""

from dataclasses import dataclass

import numpy as np

from raywm.policies.network import Network
from raywm.rollouts.exploration import tanh_gaussian
from raywm.rollouts.streams import Decision, Noise


@dataclass(frozen=True)
class Explorer:
    network: Network
    parameters: np.ndarray
    action_noise: float | None = None  # None for a stochastic actor, whose outputs are means and log-stds.

    def act(self, observations: np.ndarray, allowed: np.ndarray | None, noise: Noise) -> Decision:
        layers = self.network.unpack(self.parameters[None])
        (outputs,), _ = self.network.forward(layers, observations[None].astype(np.float32), [])
        if self.action_noise is None:
            return Decision(tanh_gaussian(outputs, noise.normal()))
        return Decision((outputs + self.action_noise * noise.normal()).clip(-1, 1))
