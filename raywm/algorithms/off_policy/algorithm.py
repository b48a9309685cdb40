"""The base of the off-policy algorithms, and what their RLlib wrapper reads."""

import contextlib
import math
import time
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from raywm.algorithms.base import Algorithm, Evaluation, Host
from raywm.algorithms.off_policy.settings import OffPolicyExperiment
from raywm.data.episode import Episode
from raywm.errors import RunError
from raywm.models.precision import usable_precision
from raywm.models.torch_state import keep_freed_memory
from raywm.policies.policy import Policy
from raywm.rollouts.pool import REPORT_SECONDS, Future

Metrics = dict[str, float]


def require_finite(metrics: Metrics) -> Metrics:
    for name, value in metrics.items():
        if not math.isfinite(value):
            raise RunError(f"{name} is not finite. Lower the learning rates, or rescale the rewards and observations.")
    return metrics


class OffPolicy(Algorithm):
    def __init__(self, settings: OffPolicyExperiment, host: Host) -> None:
        super().__init__(settings, host)
        keep_freed_memory()
        self.layout = settings.layout(self.described)
        self.given = settings.starting_policy(host.store)
        self.normaliser = self.given.normaliser if self.given else None
        self.precision = usable_precision(settings.precision, host.device)
        self.warnings: list[str] = []  # These join every iteration.
        if settings.precision not in ("auto", self.precision):
            self.warnings.append("This device has no bf16, so the networks train in fp32.")
        self.finished: list[Episode] = []  # The training episodes that ended in the latest iteration.
        self.validation_length = math.nan  # The mean length of an episode in the latest validation.
        self._reported_at = time.monotonic()

    @abstractmethod
    def time_learning(self) -> float:
        """Seconds of the learner's work for each real step. It trains on made-up steps, so it spoils the algorithm."""

    @abstractmethod
    def actor_parameters(self) -> np.ndarray:
        """Of the actor that is reported, with a stochastic one's log-std outputs."""

    def policy(self) -> Policy:
        """The actor without noise: its first outputs, which for a stochastic actor are the means."""
        actor = self.settings.policy
        network = actor.network(self.layout.observations, self.layout.actions)
        parameters = self.actor_parameters()
        last_rows = (network.inputs, *actor.hidden)[
            -1
        ] + 1  # The last layer has a row for each input, and one for the bias.
        last_start = network.size - last_rows * self.layout.actions
        means = parameters[last_start:].reshape(last_rows, -1)[:, : self.layout.actions]
        return self.make_policy(network, np.concatenate([parameters[:last_start], means.reshape(-1)]), self.normaliser)

    def start_evaluation(self) -> Future[Evaluation]:
        def note_length(result: Evaluation) -> Evaluation:
            self.validation_length = result.steps / len(result.returns)
            return result

        validation = super().start_evaluation()
        assert validation is not None
        return validation.then(note_length)

    def report_progress(self, done: int, total: int) -> None:
        """As a wait for jobs does, now and then show how far the iteration is. It raises TimeUp if that is so."""
        if self.pool.on_wait and time.monotonic() - self._reported_at >= REPORT_SECONDS:
            self._reported_at = time.monotonic()
            self.pool.on_wait(done, total)

    @contextlib.contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Within this, a wait for jobs does not heed the time limit."""
        on_wait, self.pool.on_wait = self.pool.on_wait, None
        try:
            yield
        finally:
            self.pool.on_wait = on_wait

    def keep_precision(self, saved: str) -> None:
        """Go on in a checkpoint's precision if this device can."""
        if self.settings.precision == "auto":
            self.precision = usable_precision(saved, self.host.device)
        if saved != self.precision:
            self.warnings = [
                f"The precision changed from {saved} to {self.precision}. Results will differ from an unbroken run's."
            ]
