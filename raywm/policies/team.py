"""A block of members acting in lockstep."""

import numpy as np

from raywm.policies.network import Network
from raywm.policies.normaliser import Normaliser


class Team:
    """P members playing E episodes each. Rows are ordered member by member; finished ones are dropped."""

    def __init__(self, network: Network, normaliser: Normaliser | None, parameters: np.ndarray, episodes: int) -> None:
        self._network, self._normaliser, self._episodes = network, normaliser, episodes
        self._members = len(parameters)
        self._layers = network.unpack(parameters)
        self.memory = network.blank_memory(self._members, episodes)
        self._slots: np.ndarray | None = None  # where the live rows sit in the P×E grid, if it has gaps

    def act(self, observations: np.ndarray) -> np.ndarray:  # [B, O] -> [B, A]
        x = self._normaliser(observations) if self._normaliser else observations.astype(np.float32, copy=False)
        if self._slots is not None:
            grid = np.zeros((self._members * self._episodes, x.shape[1]), np.float32)
            grid[self._slots] = x
            x = grid
        y, self.memory = self._network.forward(self._layers, x.reshape(self._members, self._episodes, -1), self.memory)
        y = y.reshape(len(x), -1)
        return y if self._slots is None else y[self._slots]

    def keep(self, live: np.ndarray) -> None:
        member, episode = np.divmod(np.flatnonzero(live) if self._slots is None else self._slots[live], self._episodes)
        playing, member = np.unique(member, return_inverse=True)
        if len(playing) < self._members:
            self._members = len(playing)
            self._layers = [(w[playing], None if b is None else b[playing]) for w, b in self._layers]
            self.memory = [each[playing] for each in self.memory]
        full = len(member) == self._members * self._episodes
        self._slots = None if full else member * self._episodes + episode
