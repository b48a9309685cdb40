"""`algorithm: es-maml`."""

from dataclasses import replace

from raywm.algorithms.base import Evaluation
from raywm.algorithms.es.algorithm import ES
from raywm.rollouts.pool import Future


class ESMAML(ES):
    """ES whose arena adapts each member to its task before scoring it, so the step is the same."""

    def start_evaluation(self) -> Future[Evaluation]:
        unadapted = self.validate_mean(replace(self.arena, adaptation=None))

        def with_unadapted(after: Evaluation) -> Evaluation:
            before = unadapted.result()
            metrics = after.metrics | {"eval_return_before_adaptation": float(before.returns.mean())}
            return replace(after, steps=after.steps + before.steps, metrics=metrics)

        return self.validate_mean(self.arena).then(with_unadapted)
