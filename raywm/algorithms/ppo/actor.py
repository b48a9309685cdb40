"""The policy as the workers play it. Importing this loads no torch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from raywm.policies.choice import Chooser
from raywm.policies.kinds.base import Parameters
from raywm.policies.network import Network
from raywm.policies.normaliser import Normaliser
from raywm.rollouts.streams import Decision, Noise


@dataclass(frozen=True)
class Sight:
    """From whole observations to the actor's inputs."""

    normaliser: Normaliser | None  # Of the whole observation.
    columns: np.ndarray | None  # Those that the actor sees, if it does not see all.

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        return self.select(self.whole(observations))

    def whole(self, observations: np.ndarray) -> np.ndarray:
        return self.normaliser(observations) if self.normaliser else observations.astype(np.float32)

    def select(self, x: np.ndarray) -> np.ndarray:
        return x if self.columns is None else x[..., self.columns]

    def with_actors(self, given: Normaliser | None) -> "Sight":
        """With these statistics for the columns that the actor sees."""
        if not (self.normaliser and given):
            return self
        arrays = {name: array.copy() for name, array in self.normaliser.arrays().items()}
        for name, array in arrays.items():
            array[slice(None) if self.columns is None else self.columns] = getattr(given, name)
        return Sight(Normaliser(**arrays), self.columns)

    def actors_normaliser(self) -> Normaliser | None:
        return self.normaliser and Normaliser(*map(self.select, self.normaliser.arrays().values()))


@dataclass(frozen=True)
class Explorer:
    network: Network
    parameters: np.ndarray
    log_std: np.ndarray  # [A]. Only those of continuous actions are used.
    sight: Sight
    chooser: Chooser | None

    @cached_property
    def _unpacked(self) -> Parameters:
        return self.network.unpack(self.parameters[None].copy())

    @cached_property
    def _std(self) -> np.ndarray:
        std = np.exp(self.log_std)
        return np.where(self.chooser.discrete, np.float32(0), std) if self.chooser else std

    def act(self, observations: np.ndarray, allowed: np.ndarray | None, noise: Noise) -> Decision:
        return self.decide(self.sight(observations), allowed, noise)

    def decide(self, seen: np.ndarray, allowed: np.ndarray | None, noise: Noise) -> Decision:
        network = self.network
        (outputs,), _ = network.kind.forward(self._unpacked, seen[None], [])
        if network.settings.squash == "tanh":
            outputs = np.where(network.squashed, np.tanh(outputs), outputs)
        actions = outputs + self._std * noise.normal()
        if self.chooser:
            actions = self.chooser.choose(actions, noise.uniform(), allowed)
        return Decision(actions, {"outputs": outputs})
