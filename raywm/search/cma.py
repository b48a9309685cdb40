"""CMA-ES: pycma behind ask/tell. This is the only place where scores are negated."""

import warnings
from typing import Any

import numpy as np

from raywm import seeds
from raywm.search.base import Search
from raywm.search.population import Dense
from raywm.search.settings import CMASettings
from raywm.stored import Tree

# pycma saves itself only as a pickle, so a checkpoint holds the attributes that its updates read.
_STATE = {
    "": ("mean", "mean_old", "sigma", "pc", "pc2", "countiter", "countevals", "count_eigen", "itereigenupdated"),
    "sm": ("C", "B", "D", "last_update", "count_tell", "count_eigen", "_beta_diagonal_acceleration"),
    "sigma_vec": ("scaling", "is_identity"),
    "adapt_sigma": ("ps", "delta", "_ps_updated_iteration"),
}


class CMA(Search):
    def __init__(self, settings: CMASettings, mean: np.ndarray, seed: int) -> None:
        super().__init__(settings, mean, seed)
        with warnings.catch_warnings(action="ignore"):
            import cma
        self._rng = seeds.rng(seed, seeds.Purpose.NOISE)
        options = {
            "popsize": settings.population,
            "CMA_diagonal": settings.diagonal,
            "randn": lambda *shape: self._rng.standard_normal(shape),
            "seed": np.nan,  # This leaves NumPy's global generator alone.
            # The alternatives inject members from the generation before, which `ask` could then not repeat.
            "AdaptSigma": cma.sigma_adaptation.CMAAdaptSigmaCSA,
            "CMA_mirrors": 0,
            "conditioncov_alleviate": [np.inf, np.inf],
            "verbose": -9,
            "verb_log": 0,
        }
        self._strategy = cma.CMAEvolutionStrategy(self.mean.astype(np.float64), settings.sigma, options)
        self._strategy.adapt_sigma.initialize(self._strategy)
        # pycma makes its timer only in the first generation, which a resumed search skips.
        self._strategy.timer = cma.utilities.utils.ElapsedWCTime()

    @property
    def sigma(self) -> float:
        return float(np.mean(self._strategy.stds))

    def ask(self) -> Dense:
        self._rng = seeds.rng(self.seed, seeds.Purpose.NOISE, self.generation)
        self._strategy.sent_solutions.clear()
        return Dense(np.array(self._strategy.ask()))

    def _update(self, population: Dense, scores: np.ndarray) -> None:
        with warnings.catch_warnings(action="ignore"):
            self._strategy.tell(list(population.parameters), (-self._penalised(population, scores)).tolist())
        self._strategy.archive.clear()
        self.mean = self._strategy.mean.astype(np.float32)

    def _part(self, name: str) -> Any:
        return getattr(self._strategy, name) if name else self._strategy

    def state(self) -> Tree:
        held: dict[str, Any] = {}
        for part, names in _STATE.items():
            attributes = vars(self._part(part))
            held |= {f"{part}.{name}": attributes[name] for name in names if name in attributes}
        # The first generation rescales the negative weights, which can change their last bit.
        held["sp.weights"] = list(self._strategy.sp.weights)
        # Products round differently in Fortran order, which the eigenvectors are in and a stored array is not.
        fortran = [key for key, value in held.items() if np.ndim(value) == 2 and np.isfortran(value)]
        return {**super().state(), "pycma": held, "fortran": fortran}

    def load(self, state: Tree) -> None:
        for key, value in state["pycma"].items():
            part, name = key.split(".")
            if isinstance(value, np.ndarray):
                value = np.array(value, order="F" if key in state["fortran"] else "C")
            if key == "sp.weights":
                self._strategy.sp.weights[:] = value  # It is a list with attributes of its own.
            else:
                setattr(self._part(part), name, value)
        super().load(state)

    def _widen(self, factor: float) -> None:
        self._strategy.sigma *= factor
