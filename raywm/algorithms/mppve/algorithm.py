"""`algorithm: mppve`. An iteration fits the model, imagines, and then acts and learns until the next fit."""

import time
from abc import abstractmethod
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from raywm import seeds
from raywm.algorithms.base import Evaluation, Host, Iteration
from raywm.algorithms.mppve.bias import saturation, value_bias
from raywm.algorithms.mppve.fitting import POOR_HEAD, examples_of, make_ensemble
from raywm.algorithms.mppve.imagination import Fit, Imagination
from raywm.algorithms.mppve.learner import PlanLearner
from raywm.algorithms.mppve.settings import MPPVEExperiment
from raywm.algorithms.mppve.termination import check_rule
from raywm.algorithms.mppve.unrolling import UnrollLearner
from raywm.algorithms.off_policy.collector import Collector
from raywm.algorithms.off_policy.stepwise import Measures, Stepwise
from raywm.errors import RunError
from raywm.models.dynamics import Dynamics
from raywm.models.ensemble import Examples
from raywm.models.optimiser import set_lr
from raywm.models.torch_state import seeded
from raywm.rollouts.exploration import Exploration
from raywm.rollouts.scoring import Arena, score
from raywm.schedules import rate_at
from raywm.search.population import Dense
from raywm.stored import Tree

HOLDOUT_STRIDE = 5
TIMED_BATCHES = 10
TIMED_STARTS = 2000


def held_out(positions: np.ndarray, most: int) -> np.ndarray:
    """Every fifth transition, thinned by halves to at most `most`. One can leave this set, but never join it."""
    stride = HOLDOUT_STRIDE
    while len(positions) > stride * most:
        stride *= 2
    return positions % stride == 0


class ModelBased(Stepwise):
    """What both forms do: fit an ensemble to the real steps as each iteration begins."""

    settings: MPPVEExperiment

    def __init__(self, settings: MPPVEExperiment, host: Host) -> None:
        self.rule = settings.termination(settings.described).rule()
        super().__init__(settings, host)
        self.ensemble = make_ensemble(settings, self.rule is not None, host.device, self.precision)

    def warm_up(self, done: Iteration, first: int) -> None:
        super().warm_up(done, first)
        if self.rule and len(self.real.transitions):
            transitions = self.real.single.split(self.real.transitions.filled)
            check_rule(self.rule, transitions.next_observations, transitions.terminated > 0)

    def examples(self) -> Examples:
        positions = np.arange(*self.real.transitions.span)
        transitions = self.real.single.split(self.real.transitions.at(positions))
        return examples_of(transitions, held_out(positions, self.settings.dynamics.holdout))

    def fit_model(self, number: int, done: Iteration) -> Tree:
        """Gives the elites."""
        if len(self.real.transitions) < HOLDOUT_STRIDE:
            raise RunError(
                f"The warm-up gave fewer than {HOLDOUT_STRIDE} finite steps to learn from. Check the environment's "
                "rewards and observations, or raise random_steps."
            )
        dynamics = self.settings.dynamics
        began = time.perf_counter()
        batches = dynamics.batches if number else dynamics.first_batches
        rng = seeds.rng(self.settings.seed, seeds.Purpose.FIT, number)
        set_lr(self.ensemble.adam, rate_at(dynamics.lr, self.clock))
        model, metrics = self.ensemble.fit(
            self.examples(), dynamics.elites, batches, dynamics.batch_size, dynamics.patience, rng
        )
        if number == 0 and metrics.get("termination_error", 0) > 0.5:
            done.warnings.append(POOR_HEAD)
        done.metrics |= metrics | {"seconds_fit": time.perf_counter() - began}
        return model

    @abstractmethod
    def refit(self, done: Iteration) -> None: ...

    def time_learning(self) -> float:
        """The fit and the rollouts are timed on a small part of their work."""
        settings = self.settings
        dynamics = settings.dynamics.model_copy(update={"first_batches": TIMED_BATCHES, "batches": TIMED_BATCHES})
        rollouts = settings.rollouts.model_copy(update={"starts": min(settings.rollouts.starts, TIMED_STARTS)})
        small = type(self)(settings.model_copy(update={"dynamics": dynamics, "rollouts": rollouts}), self.host)
        updates = Stepwise.time_learning(small)
        done = Iteration()
        small.refit(done)
        fit = (done.metrics["seconds_fit"] or 0) * settings.dynamics.batches / TIMED_BATCHES
        imagining = (done.metrics.get("seconds_rollouts") or 0) * settings.rollouts.starts / rollouts.starts
        return updates + (fit + imagining) / self.pacing.steps

    def state(self) -> Tree:
        return super().state() | {"ensemble": self.ensemble.state()}

    def load(self, state: Tree) -> None:
        super().load(state)
        self.ensemble = make_ensemble(self.settings, self.rule is not None, self.host.device, self.precision)
        self.ensemble.load(state["ensemble"])


class UnrolledMPPVE(ModelBased):
    """`gradient: model`. Its updates imagine their own steps, so none are kept."""

    learner: UnrollLearner
    fits = 0

    def make_learner(self) -> UnrollLearner:
        return UnrollLearner(self.settings, self.rule, self.host.device, self.precision, self.given)

    def make_collector(self) -> Collector:
        return Collector(self.layout, self.pacing.envs, self.settings.replay_size, self.settings.survival_bonus, None)

    def prepare(self, done: Iteration, is_new: bool) -> None:
        super().prepare(done, is_new)
        if is_new:
            self.refit(done)

    def examples(self) -> Examples:
        """The actor soon finds where the model is wrong. The newest steps are there, so they are drawn most."""
        examples = super().examples()
        ages = np.arange(len(examples.inputs), 0, -1)
        return replace(examples, weights=ages**-0.5)

    def refit(self, done: Iteration) -> None:
        self.learner.use(self.fit_model(self.fits, done), self.layout.split(self.real.transitions.filled))
        self.fits += 1

    def act_and_learn(self, done: Iteration, first: int) -> None:
        super().act_and_learn(done, first)
        settings = self.settings
        updates = len(self._measures["value"]) * settings.critic_updates
        done.imagined_steps = updates * settings.batch_size * settings.unroll.steps

    def update(self, number: int, rng: np.random.Generator) -> Measures:
        shape = (self.settings.critic_updates, self.settings.batch_size)
        batches = self.real.transitions.sample(shape, rng, self.host.device)
        return [self.learner.update(batch, rng) for batch in batches][-1]

    def state(self) -> Tree:
        return super().state() | {"fit_count": self.fits}

    def load(self, state: Tree) -> None:
        super().load(state)
        self.fits = state["fit_count"]


class MPPVE(ModelBased):
    """`gradient: plans`, the paper's form."""

    learner: PlanLearner

    def __init__(self, settings: MPPVEExperiment, host: Host) -> None:
        super().__init__(settings, host)
        self.imagined = Imagination(settings, self.learner.network, host.device)

    def make_learner(self) -> PlanLearner:
        settings = self.settings
        entropy = settings.plan_entropy(self.described)
        return PlanLearner(settings, self.layout, entropy, self.rule, self.host.device, self.precision, self.given)

    def make_collector(self) -> Collector:
        settings = self.settings
        # A resume imagines the kept fits' rollouts again, from windows that may have left the replay since.
        envs = self.pacing.envs
        spare = settings.kept_fits * self.pacing.steps + envs * self.layout.steps
        single = replace(self.layout, steps=1)
        return Collector(single, envs, settings.replay_size, settings.survival_bonus, self.layout, spare)

    def prepare(self, done: Iteration, is_new: bool) -> None:
        self.real.require_windows("plan_length")
        if is_new:
            self.refit(done)
        else:
            self.imagined.restore(self.pool, self.real.windows)
        self.learner.model = Dynamics(self.imagined.fits[-1].model, self.host.device, self.precision)
        super().prepare(done, is_new)

    def refit(self, done: Iteration) -> None:
        """Fit the model to all real steps, and imagine a new slot of windows in it."""
        settings = self.settings
        number = self.imagined.fits[-1].number + 1 if self.imagined.fits else 0
        model = self.fit_model(number, done)
        fitted = time.perf_counter()

        fit = Fit(
            number=number,
            seed=settings.seed,
            model=model,
            precision=self.precision,
            actor=self.actor_parameters(),
            length=settings.rollouts.length_at(self.clock),
            span=self.real.windows.span,
        )
        kept, dropped = self.imagined.add(self.pool, self.real.windows, fit)
        done.imagined_steps = kept + dropped
        done.metrics |= {
            "dropped_predictions": dropped,
            "rollout_length": fit.length,
            "seconds_rollouts": time.perf_counter() - fitted,
        }

    def update(self, number: int, rng: np.random.Generator) -> Measures:
        learner = self.learner
        batches, states = self.sample(rng)
        updates, rows, _ = batches.shape
        critic_loss = learner.evaluate_plans(batches, learner.draw(updates * rows, rng))
        rollout_length = self.imagined.fits[-1].length
        measures = learner.improve_plans(states, learner.draw(len(states), rng), rollout_length)
        return {"critic_loss": critic_loss, **measures}

    def sample(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """A step's critic batches [U, B, W], and the real states [N, O] for its actor update."""
        settings = self.settings
        width = self.layout.width
        updates = settings.critic_updates
        real_rows = int(settings.real_share * settings.batch_size) if len(self.imagined) else settings.batch_size
        batches = self.real.windows.sample((updates, real_rows), rng, self.host.device)[..., :width]

        lacking = max(0, settings.actor_batch_size - updates * real_rows)
        top_up = self.real.windows.sample(lacking, rng, self.host.device)[:, :width]
        real_windows = torch.cat([top_up, batches.reshape(-1, width)])
        states = self.layout.split(real_windows[-settings.actor_batch_size :]).observations

        if real_rows < settings.batch_size:
            imagined = self.imagined.sample((updates, settings.batch_size - real_rows), rng)
            batches = torch.cat([batches, imagined], 1)
        return batches.contiguous(), states.contiguous()

    def evaluate(self) -> Evaluation:
        settings = self.settings
        result = self.start_evaluation().result()
        if not settings.bias_episodes or self.real.steps <= settings.random_steps:
            return result
        world = self.described.world.plain()
        arena = Arena(world, self.learner.network, record=True, exploration=Exploration("gaussian"))
        starts = seeds.episodes(settings.seed, seeds.Purpose.VALIDATION, settings.bias_episodes, 1)
        played = score(self.pool, arena, Dense(self.actor_parameters()[None]), starts[None])
        with seeded(int(starts[0]), self.host.device):
            as_learned = [episode.without_bonus(settings.survival_bonus) for episode in played.episodes]
            metrics = value_bias(self.learner, as_learned, starts)
        metrics["saturation"] = saturation(played.episodes)
        return replace(result, steps=result.steps + played.steps, metrics=metrics)

    def state(self) -> Tree:
        return super().state() | {"fits": [vars(fit) for fit in self.imagined.fits]}

    def load(self, state: Tree) -> None:
        super().load(state)
        self.imagined.load([Fit(**saved) for saved in state["fits"]])
