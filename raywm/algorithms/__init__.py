"""The algorithms. To add one, subclass `Experiment` and `Algorithm`; docs/architecture.md shows how."""

from raywm.algorithms.base import Algorithm, Evaluation, Host, Iteration
from raywm.algorithms.experiment import Experiment, Sizing

__all__ = ["Algorithm", "Evaluation", "Experiment", "Host", "Iteration", "Sizing"]
