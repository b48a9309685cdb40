"""A copy of an actor that explores in the live episodes on the workers. It needs no torch."""

from dataclasses import dataclass

import numpy as np

from raywm.policies.kinds.base import Memory, Parameters
from raywm.policies.network import Network
from raywm.policies.normaliser import Normaliser
from raywm.rollouts.exploration import tanh_gaussian
from raywm.rollouts.streams import Decision, Noise

EDGE = 0.995  # A clipped action stops here in training, so that it is the tanh of a finite number.


class GaussianNetwork(Network):
    """From raw observations to means and log-stds. The tanh of a mean is the action, under either squashing."""

    def __init__(self, policy: Network, normaliser: Normaliser | None) -> None:
        super().__init__(policy.settings, policy.inputs, np.zeros(2 * policy.outputs, bool))
        self.normaliser = normaliser

    def forward(self, parameters: Parameters, x: np.ndarray, memory: Memory) -> tuple[np.ndarray, Memory]:
        outputs, memory = self.kind.forward(parameters, self.normaliser(x) if self.normaliser else x, memory)
        if self.settings.squash == "clip":
            means = outputs[..., : self.outputs // 2]
            means[:] = np.arctanh(means.clip(-EDGE, EDGE))
        return outputs, memory


@dataclass(frozen=True)
class Explorer:
    network: Network
    parameters: np.ndarray
    action_noise: float | None = None  # None for a stochastic actor, whose outputs are means and log-stds.
    normaliser: Normaliser | None = None

    def act(self, observations: np.ndarray, allowed: np.ndarray | None, noise: Noise) -> Decision:
        layers = self.network.unpack(self.parameters[None])
        x = self.normaliser(observations) if self.normaliser else observations.astype(np.float32)
        (outputs,), _ = self.network.forward(layers, x[None], [])
        if self.action_noise is None:
            return Decision(tanh_gaussian(outputs, noise.normal()))
        return Decision((outputs + self.action_noise * noise.normal()).clip(-1, 1))
