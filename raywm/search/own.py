"""A search from a user's file."""

from typing import Any, Protocol

import numpy as np

from raywm import seeds, stored, user_code
from raywm.errors import InputError
from raywm.search.base import Search
from raywm.search.population import Dense
from raywm.search.settings import OwnSearchSettings
from raywm.stored import Tree

KEY = "search.method"


class AskTell(Protocol):
    """Built as `Name(start, population, sigma, **search.kwargs)`, where `start` is the network's first parameters."""

    mean: np.ndarray  # [D]: the parameters that are validated and saved as the policy.

    def ask(self, rng: np.random.Generator) -> np.ndarray:
        """The members of a generation, as [population, D]. `rng` follows from the seed and the generation."""

    def tell(self, members: np.ndarray, scores: np.ndarray) -> None:
        """Learn from their scores [population], which are finite. Higher is better."""

    def state(self) -> Tree:
        """All that later generations depend on, as JSON values and NumPy arrays."""

    def load(self, state: Tree) -> None: ...


class OwnSearch(Search):
    """Holds a user's search to the promises of the built-in ones."""

    settings: OwnSearchSettings

    def __init__(self, settings: OwnSearchSettings, mean: np.ndarray, seed: int) -> None:
        super().__init__(settings, mean, seed)
        arguments = (self.mean.copy(), settings.population, settings.sigma)
        self._search = user_code.instantiate(settings.method, AskTell, KEY, *arguments, **settings.kwargs)
        self._sigma = settings.sigma
        self._asked = False
        self._note_state()

    @property
    def sigma(self) -> float:
        return self._sigma

    def ask(self) -> Dense:
        if self._asked:
            # The last generation was never told, and asking for it may have changed the search.
            self._restore()
        self._asked = True
        members = np.array(self._search.ask(seeds.rng(self.seed, seeds.Purpose.NOISE, self.generation)))
        self._require_shape("ask()", members, (self.settings.population, len(self.mean)))
        self._sigma = float(members.std(0).mean())
        return Dense(members)

    def _update(self, population: Dense, scores: np.ndarray) -> None:
        self._search.tell(population.parameters, self._penalised(population, scores))
        self._note_state()
        self._asked = False

    # A search may count generations or keep an archive, so it hears of every one.
    _update_flat = _update

    def state(self) -> Tree:
        return {**super().state(), "own": stored.unpack("checkpoint", self._saved, KEY)}

    def load(self, state: Tree) -> None:
        super().load(state)
        self._saved = stored.pack("checkpoint", state["own"])
        self._restore()

    def _restore(self) -> None:
        self._search.load(stored.unpack("checkpoint", self._saved, KEY))

    def _note_state(self) -> None:
        """Keep the mean and the state as they are between generations, which is when they can be saved."""
        mean = np.array(self._search.mean, np.float32)
        self._require_shape("mean", mean, self.mean.shape)
        if not np.isfinite(mean).all():
            raise InputError(f"{self.settings.method}'s mean is not finite.", KEY)
        state = self._search.state()
        stored.map_leaves(state, self._require_storable)
        self._saved = stored.pack("checkpoint", state)
        self.mean = mean

    def _require_storable(self, path: str, leaf: Any) -> None:
        is_array = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biuf"
        if not path or not (is_array or leaf is None or isinstance(leaf, int | float | str)):
            where = f"{path} in state()" if path else "state()"
            raise InputError(
                f"{self.settings.method} cannot be saved: {where} is a {type(leaf).__name__}. "
                "Give a dict of numbers, text, lists and NumPy arrays.",
                KEY,
            )

    def _require_shape(self, what: str, array: np.ndarray, shape: tuple[int, ...]) -> None:
        if array.shape != shape:
            raise InputError(f"{self.settings.method}'s {what} has shape {array.shape}; it must be {shape}.", KEY)
