"""The algorithms by name."""

from typing import Any, NamedTuple

from raywm import user_code
from raywm.algorithms.base import Algorithm, Host
from raywm.algorithms.experiment import Experiment
from raywm.errors import InputError, nearest


class Registration(NamedTuple):
    """Classes are named, not imported, so that reading an experiment loads neither Ray nor torch."""

    experiment: str
    algorithm: str | None = None  # A user's own Experiment has none, since its `build` names the class.
    rllib: str | None = None  # The AlgorithmConfig through which it trains under Ray.
    reads_rule: bool = False  # Whether `env.terminated` ends its imagined episodes.
    warm_start: tuple[str, ...] = ("policy.init",)  # The keys that start a new run from an old one.


ALGORITHMS = {
    "es": Registration("raywm.algorithms.es.settings:ESExperiment", "raywm.algorithms.es.algorithm:ES"),
    "es-maml": Registration(
        "raywm.algorithms.es_maml.settings:ESMAMLExperiment",
        "raywm.algorithms.es_maml.algorithm:ESMAML",
    ),
    "world-models": Registration(
        "raywm.algorithms.world_models.settings:WorldModelsExperiment",
        "raywm.algorithms.world_models.algorithm:WorldModels",
        warm_start=("world_model.from", "policy.init"),
    ),
    "cem-rl": Registration(
        "raywm.algorithms.cem_rl.settings:CEMRLExperiment",
        "raywm.algorithms.cem_rl.algorithm:CEMRL",
        rllib="raywm.rllib:CEMRLConfig",
    ),
    "mppve": Registration(
        "raywm.algorithms.mppve.settings:MPPVEExperiment",
        "raywm.algorithms.mppve.algorithm:MPPVE",
        rllib="raywm.rllib:MPPVEConfig",
        reads_rule=True,
    ),
    "ppo": Registration("raywm.algorithms.ppo.settings:PPOExperiment", "raywm.algorithms.ppo.algorithm:PPO"),
    "sac": Registration("raywm.algorithms.sac.settings:SACExperiment", "raywm.algorithms.sac.algorithm:SAC"),
    "td3": Registration("raywm.algorithms.td3.settings:TD3Experiment", "raywm.algorithms.td3.algorithm:TD3"),
}
IDLE_RULE = "has no effect here. It only ends the episodes that MPPVE imagines."


class RegisteredExperiment(Experiment):
    """The settings of a built-in algorithm. `ALGORITHMS` pairs the two, so the settings need not import it."""

    def build(self, host: Host) -> Algorithm:
        paired = {entry.experiment: entry.algorithm for entry in ALGORITHMS.values()}
        # A user's subclass of built-in settings gets the algorithm of its nearest registered ancestor.
        for ancestor in type(self).__mro__:
            reference = paired.get(f"{ancestor.__module__}:{ancestor.__name__}")
            if reference:
                return user_code.resolve(reference, "algorithm")(self, host)
        raise InputError(f"{type(self).__name__} needs a `build` method that gives its Algorithm.", "algorithm")


def registration(name: str) -> Registration:
    return ALGORITHMS.get(name) or Registration(name, warm_start=())


def ignores_rule(settings: Experiment) -> bool:
    """Whether `env.terminated` is set and unread. Of a user's own algorithm that is not known."""
    known = ALGORITHMS.get(settings.algorithm)
    return bool(settings.env.terminated and known and not (known.reads_rule and settings.imagines))


def parse_experiment(document: dict[str, Any], read_inputs: bool = False) -> Experiment:
    """One trial's settings. `algorithm` is a name above, or `file.py:Class` for an Experiment of one's own.

    With `read_inputs`, files such as `policy.init` supply defaults. A recorded trial already holds them all.
    """
    name = document.get("algorithm")
    if not isinstance(name, str):
        raise InputError(f"is required: one of {', '.join(ALGORITHMS)}.", "algorithm")
    if ":" not in name:
        name = name.strip().lower().replace("_", "-")
        if name not in ALGORITHMS:
            raise InputError(f"unknown algorithm {name!r}. {nearest(name, ALGORITHMS)}", "algorithm")
    kind = user_code.resolve(registration(name).experiment, "algorithm")
    if not (isinstance(kind, type) and issubclass(kind, Experiment)):
        raise InputError(f"{name} is not a subclass of raywm.algorithms.Experiment.", "algorithm")
    if read_inputs:
        document = kind.with_defaults_from_inputs(document)
    return kind.parse({**document, "algorithm": name})
