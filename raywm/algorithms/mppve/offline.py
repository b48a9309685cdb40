"""MPPVE with logs and no simulator: fit the ensemble once, and then learn inside it (MOPO, Yu et al. 2020)."""

import time

import numpy as np
import torch

from raywm import seeds
from raywm.algorithms.base import Evaluation, Host, Iteration
from raywm.algorithms.mppve.fitting import POOR_HEAD, examples_of, make_ensemble
from raywm.algorithms.mppve.settings import MPPVEExperiment
from raywm.algorithms.mppve.unrolling import UnrollLearner
from raywm.algorithms.off_policy.algorithm import OffPolicy, require_finite
from raywm.algorithms.off_policy.critics import show_log
from raywm.data.logs import Log
from raywm.models.inference import ModelRef, version_of
from raywm.models.optimiser import set_lr
from raywm.models.torch_state import seeded, threads
from raywm.policies.policy import Policy
from raywm.rollouts.pool import Future
from raywm.rollouts.scoring import Arena
from raywm.schedules import Schedule
from raywm.stored import Tree
from raywm.worlds.learned.dynamics import Modelled, first_observations, limits_of

SLICE_BATCHES = 500  # Of the fit, in one iteration.
UPDATES = 250  # Of the actor, in one iteration.


class OfflineMPPVE(OffPolicy):
    """The elites train the actor. The ensemble's other networks, which it never meets, validate it."""

    settings: MPPVEExperiment

    def __init__(self, settings: MPPVEExperiment, host: Host) -> None:
        super().__init__(settings, host)
        self.log = Log.of(host.store)
        self.termination = settings.termination(self.described)
        self._make_networks()
        self.batches = 0
        self.updates = 0
        self.judges: Tree | None = None
        self._dream: Modelled | None = None

    def _make_networks(self) -> None:
        rule = self.termination.rule()
        self.ensemble = make_ensemble(self.settings, rule is not None, self.host.device, self.precision)
        self.learner = UnrollLearner(self.settings, rule, self.host.device, self.precision, self.given)

    def start(self) -> None:
        show_log(self.learner.critic, self.log, 0.0)
        self.learner.observe(self.layout.split(self.log.rows).observations)

    def step(self) -> Iteration:
        began = time.perf_counter()
        with threads(self.settings.resources.threads or 1):
            done = self._learn() if self.judges else self._fit()
        done.warnings += self.warnings
        done.metrics["seconds_fit" if done.stage == "fit" else "seconds_learning"] = time.perf_counter() - began
        return done

    def _fit(self) -> Iteration:
        dynamics = self.settings.dynamics
        total = dynamics.first_batches
        count = min(SLICE_BATCHES, total - self.batches)
        if isinstance(dynamics.lr, Schedule):
            set_lr(self.ensemble.adam, dynamics.lr.at(self.clock))
        else:  # No later fit will mend this one, so its rate falls to let it settle.
            set_lr(self.ensemble.adam, dynamics.lr * min(1, 2 * (1 - self.batches / total)) ** 2)
        training, held_out = self.log.split()
        rows = np.concatenate([training.rows, held_out.rows[:: 1 + (len(held_out) - 1) // dynamics.holdout]])
        examples = examples_of(self.layout.split(rows), np.arange(len(rows)) >= len(training))
        rng = seeds.rng(self.settings.seed, seeds.Purpose.FIT, self.batches)
        model, metrics = self.ensemble.fit(examples, dynamics.networks, count, dynamics.batch_size, count, rng)
        self.batches += count
        done = Iteration(metrics=metrics | {"model_batches": self.batches}, stage="fit")
        done.stage_progress = self.batches / total
        if self.batches == total:
            elites, others = np.split(model["parameters"], [dynamics.elites])
            self.learner.use(model | {"parameters": elites}, self.layout.split(self.log.rows))
            self.judges = model | {"parameters": others}
            if metrics.get("termination_error", 0) > 0.5:
                done.warnings.append(POOR_HEAD)
        return done

    def _learn(self) -> Iteration:
        settings = self.settings
        learner = self.learner
        learner.follow_schedules(self.clock)
        seed = seeds.derive(settings.seed, seeds.Purpose.BATCH, self.updates)
        rng = np.random.default_rng(seed)
        with seeded(seed, self.host.device):
            batches = rng.integers(len(self.log), size=(UPDATES, settings.batch_size))
            measures = [learner.update(learner.tensor(self.log.rows[batch]), rng) for batch in batches]
        self.updates += UPDATES
        means = {name: float(torch.stack([each[name] for each in measures]).mean()) for name in measures[0]}
        imagined = UPDATES * settings.batch_size * settings.unroll.steps
        return Iteration(0, imagined, metrics={**require_finite(means | learner.metrics())}, stage="learn")

    def actor_parameters(self) -> np.ndarray:
        return self.learner.actor_parameters()

    def policy(self) -> Policy | None:  # type: ignore[override]
        """A budget that ends during the fit must not leave an untrained one to be deployed."""
        return super().policy() if self.judges else None

    def start_evaluation(self) -> Future[Evaluation] | None:  # type: ignore[override]
        policy = self.policy()
        if not (policy and self.judges and self.updates):
            return None
        if self._dream is None:
            longest = self.described.world.max_steps
            assert longest
            model = ModelRef(version_of(self.judges), self.pool.share(self.judges))
            starts = self.pool.share(first_observations(self.log.cut(longest)))
            limits = limits_of(self.layout.split(self.log.rows))
            self._dream = Modelled(
                model, len(self.judges["parameters"]), starts, limits, longest, self.termination.rule
            )
        arena = Arena(self._dream, policy.network, policy.normaliser)
        return self.start_validating(arena, policy.parameters, block=self._dream.width)

    def time_learning(self) -> float:
        return 0.0  # It takes no real steps.

    def state(self) -> Tree:
        return {
            "precision": self.precision,
            "ensemble": self.ensemble.state(),
            "learner": self.learner.state(),
            "batches": self.batches,
            "updates": self.updates,
            "judges": self.judges,
        }

    def load(self, state: Tree) -> None:
        self.keep_precision(state["precision"])
        self._make_networks()
        self.ensemble.load(state["ensemble"])
        self.learner.load(state["learner"])
        self.batches = state["batches"]
        self.updates = state["updates"]
        self.judges = state["judges"]
        self._dream = None
