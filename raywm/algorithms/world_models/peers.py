"""With no simulator, two more Ms are fitted: the controller trains in the first one's dream, and the second judges."""

from raywm import seeds
from raywm.algorithms.world_models.fitting import Fitter, finite
from raywm.algorithms.world_models.settings import WorldModelsExperiment
from raywm.data.episode import Episode
from raywm.models import torch_state
from raywm.models.world_model import WorldModel
from raywm.schedules import Clock
from raywm.stored import Tree


class Peers:
    """There are none where there is an environment."""

    def __init__(self, settings: WorldModelsExperiment, model: WorldModel) -> None:
        self._seed = settings.seed
        self.models = [
            WorldModel(
                model.sizes, model.device, model.precision, seeds.derive(self._seed, seeds.Purpose.INIT, 2, index)
            )
            for index in range(settings.peers)
        ]
        self._fitters = [Fitter(each, settings.world_model) for each in self.models]

    def fit(self, episodes: list[Episode], batches: range, total: int, clock: Clock) -> None:
        """Each starts from its own weights, and draws its own batches."""
        for index, fitter in enumerate(self._fitters):
            fitter.clock = clock
            rng = seeds.rng(self._seed, seeds.Purpose.FIT, 3, index, batches.start)
            finite(fitter.fit_m(episodes, batches, total, rng), "M", "memory")

    def weights(self) -> list[Tree]:
        return [torch_state.module_state(each.m) for each in self.models]

    def state(self) -> list[Tree]:
        pairs = zip(self.weights(), self._fitters, strict=True)
        return [
            {"weights": weights, "adam": torch_state.optimiser_state(each.optimisers["m"])} for weights, each in pairs
        ]

    def load(self, state: list[Tree]) -> None:
        for fitter, saved in zip(self._fitters, state, strict=True):
            torch_state.load_module(fitter.model.m, saved["weights"])
            torch_state.load_optimiser(fitter.optimisers["m"], saved["adam"])
