"""A block of members acting in lockstep."""

import numpy as np

from raywm.policies.network import Network
from raywm.policies.normaliser import Normaliser
from raywm.search.low_rank import Members


class Team:
    """P members playing E episodes each. Rows are ordered member by member; finished ones are dropped."""

    def __init__(self, network: Network, normaliser: Normaliser | None, parameters: Members, episodes: int) -> None:
        self.network = network
        self._normaliser = normaliser
        self._members = len(parameters)
        self._episodes = episodes
        self._parameters = network.unpack(parameters)
        self._alike = isinstance(parameters, np.ndarray) and parameters.strides[0] == 0  # One member, broadcast.
        self.memory = network.blank_memory(self._members, episodes)
        self._slots: np.ndarray | None = None  # Where the live rows sit in the P×E grid, if it has gaps.

    def act(self, observations: np.ndarray) -> np.ndarray:  # [B, O] -> [B, A]
        x = self._normaliser(observations) if self._normaliser else observations.astype(np.float32, copy=False)
        if self._slots is not None:
            grid = np.zeros((self._members * self._episodes, x.shape[1]), np.float32)
            grid[self._slots] = x
            x = grid
        by_member = x.reshape(self._members, self._episodes, -1)
        y, self.memory = self.network.forward(self._parameters, by_member, self.memory)
        y = y.reshape(len(x), -1)
        return y if self._slots is None else y[self._slots]

    def keep(self, live: np.ndarray) -> None:
        slots = np.flatnonzero(live) if self._slots is None else self._slots[live]
        member, episode = np.divmod(slots, self._episodes)
        playing, member = np.unique(member, return_inverse=True)
        if len(playing) < self._members:
            self._members = len(playing)
            kept = slice(len(playing)) if self._alike else playing
            self._parameters = [each[kept] for each in self._parameters]
            self.memory = [each[playing] for each in self.memory]
        full = len(member) == self._members * self._episodes
        self._slots = None if full else member * self._episodes + episode
