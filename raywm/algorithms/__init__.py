"""The algorithms. To add one, subclass `Experiment` and `Algorithm`; docs/architecture.md shows how."""

from raywm.algorithms.base import Algorithm, Evaluation, Host
from raywm.algorithms.experiment import Experiment, Sizing

__all__ = ["Algorithm", "Evaluation", "Experiment", "Host", "Sizing"]
