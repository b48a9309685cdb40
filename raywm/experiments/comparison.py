"""`algorithm: {grid: [...]}`: one experiment, of which each algorithm takes the settings that it has."""

import copy

from raywm.algorithms.experiment import Experiment
from raywm.algorithms.registry import parse_experiment
from raywm.errors import UnknownSetting
from raywm.experiments.document import Document

VALIDATIONS = 20


class Comparison:
    def __init__(self, algorithms: int) -> None:
        self._algorithms = algorithms
        self.lacking: dict[str, dict[str, UnknownSetting]] = {}  # By dotted key, the algorithms that refused it.

    def parse(self, document: Document) -> Experiment:
        while True:
            try:
                return _at_common_steps(parse_experiment(document.values, read_inputs=True))
            except UnknownSetting as error:
                self.lacking.setdefault(str(error.key), {})[document.values["algorithm"]] = error
                before = copy.deepcopy(document.values)
                document.set(str(error.key), None, "")
                if document.values == before:
                    raise
            self._refuse_what_nobody_has()

    def _refuse_what_nobody_has(self) -> None:
        for key, refusals in self.lacking.items():
            # An algorithm that lacks a group lacks every key in it.
            related = [names for other, names in self.lacking.items() if f"{key}.".startswith(f"{other}.")]
            if len(set().union(*related)) == self._algorithms:
                raise next(iter(refusals.values()))


def _at_common_steps(settings: Experiment) -> Experiment:
    """Algorithms differ in what an iteration is, so those that are compared are validated by real steps."""
    if settings.eval.every or settings.eval.every_steps or not settings.stop.env_steps:
        return settings
    every_steps = max(1, settings.stop.env_steps // VALIDATIONS)
    return settings.model_copy(update={"eval": settings.eval.model_copy(update={"every_steps": every_steps})})
