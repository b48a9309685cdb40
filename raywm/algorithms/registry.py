"""The algorithms by name."""

from typing import Any

from raywm.algorithms.experiment import Experiment
from raywm.errors import InputError, nearest
from raywm.worlds import code

ALGORITHMS = {
    "es": "raywm.algorithms.es.settings:ESExperiment",
    "es-maml": "raywm.algorithms.es_maml.settings:ESMAMLExperiment",
    "world-models": "raywm.algorithms.world_models.settings:WorldModelsExperiment",
    "cem-rl": "raywm.algorithms.cem_rl.settings:CEMRLExperiment",
    "mppve": "raywm.algorithms.mppve.settings:MPPVEExperiment",
}


def parse_experiment(document: dict[str, Any]) -> Experiment:
    """One trial's settings. `algorithm` is a name above, or `file.py:Class` for an Experiment of one's own."""
    name = document.get("algorithm")
    if not isinstance(name, str):
        raise InputError(f"is required: one of {', '.join(ALGORITHMS)}.", "algorithm")
    if ":" not in name:
        name = name.strip().lower().replace("_", "-")
        if name not in ALGORITHMS:
            raise InputError(f"unknown algorithm {name!r}. {nearest(name, ALGORITHMS)}", "algorithm")
    kind = code.resolve(ALGORITHMS.get(name, name), "algorithm")
    if not (isinstance(kind, type) and issubclass(kind, Experiment)):
        raise InputError(f"{name} is not a subclass of raywm.algorithms.Experiment.", "algorithm")
    return kind.parse({**document, "algorithm": name})
