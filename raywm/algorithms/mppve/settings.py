"""Settings of `algorithm: mppve`."""

import math
from dataclasses import replace
from typing import ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from raywm.algorithms.experiment import Sizing
from raywm.algorithms.mppve.termination import Termination
from raywm.algorithms.off_policy.settings import BatchSize, Updates
from raywm.algorithms.sac.settings import SoftExperiment
from raywm.data.windows import Windows
from raywm.errors import InputError
from raywm.models.layout import count_parameters
from raywm.schedules import Clock, Length, Rate, Schedule, rate_at
from raywm.settings import Fraction, Settings, Widths
from raywm.worlds.real.description import EnvDescription

LONGEST_ROLLOUT = 1000
BLOCK = 5120  # The rollouts in one job of imagination.


class DynamicsSettings(Settings):
    hidden: Widths = (200, 200, 200, 200)
    """Widths of each network's hidden layers."""
    networks: int = Field(7, ge=1, le=256)
    """Networks in the ensemble."""
    elites: PositiveInt = 5
    """Those with the lowest holdout error, which make the predictions."""
    lr: Rate = 1e-3
    """The learning rate."""
    weight_decay: NonNegativeFloat = 1e-4
    """Of the last layer. The first has a quarter of it, the second a half, and the others three quarters."""
    batch_size: BatchSize = 256
    """Transitions that each network sees in an update."""
    first_batches: PositiveInt = 3000
    """The most updates in the first fit."""
    batches: PositiveInt = 300
    """The most updates in each later fit."""
    patience: PositiveInt = 5
    """A fit ends after this many rounds of 100 updates in which no network gained 1%."""
    holdout: PositiveInt = 5000
    """The most transitions held out, and never more than a fifth. None of them has ever been trained on."""
    termination: Literal["auto", "learned"] = "auto"
    """`auto` uses `env.terminated`, or a MuJoCo task's own rule, or else a learned head."""

    @model_validator(mode="after")
    def _elites_fit(self) -> Self:
        if self.elites > self.networks:
            raise InputError(f"is {self.elites}, above the {self.networks} networks. Lower it.", "elites")
        return self


class RolloutSettings(Settings):
    starts: PositiveInt = 100_000
    """Imagined rollouts after each fit."""
    keep: PositiveInt = 1000
    """Real steps for which their windows are kept, rounded down to whole fits."""
    length: Length = 1
    """Model steps in a rollout. A schedule is rounded down, as in the paper."""

    @model_validator(mode="after")
    def _not_too_long(self) -> Self:
        if self.longest > LONGEST_ROLLOUT:
            raise InputError(f"must be at most {LONGEST_ROLLOUT}.", "length")
        return self

    @property
    def longest(self) -> int:
        if isinstance(self.length, Schedule):
            return max(math.ceil(value) for _, value in self.length.points)
        return self.length

    def length_at(self, clock: Clock) -> int:
        # The margin keeps a whole number from being lost to rounding in the interpolation.
        return max(1, math.floor(rate_at(self.length, clock) + 1e-9))


class MPPVEExperiment(SoftExperiment):
    plan_length: int = Field(3, ge=1, le=100)
    """k, the actions in a plan."""
    dynamics: DynamicsSettings = DynamicsSettings()
    """The learned model."""
    rollouts: RolloutSettings = RolloutSettings()
    """Imagined rollouts."""
    refit_every: PositiveInt = 250
    """Real steps between fits of the model, and so in an iteration; rounded up to whole segments of all `envs`."""
    critic_updates: Updates = 20
    """Critic updates in a round. The actor has one."""
    batch_size: BatchSize = 256
    """Windows in a critic update."""
    real_share: Fraction = 0.05
    """The share of them that is real, rounded down."""
    actor_batch_size: BatchSize = 240
    """Real states in an actor update: those of the latest critic batches, and fresh ones if these are too few."""
    actor_grad_clip: PositiveFloat = 10.0
    """The largest norm of the actor's gradient."""
    bias_episodes: int = Field(2, ge=0, le=100_000)
    """Stochastic episodes that each validation plays to measure the value bias."""

    structural: ClassVar[tuple[str, ...]] = (
        *SoftExperiment.structural,
        *("plan_length", "normalise", "refit_every"),
        *("rollouts.starts", "rollouts.keep", "rollouts.length"),
        *("dynamics.hidden", "dynamics.networks", "dynamics.holdout", "dynamics.termination"),
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        least = max(10, self.plan_length)
        if self.random_steps < least:
            raise InputError(f"must be at least {least}, for the first updates to have data.", "random_steps")
        if self.rollouts.keep < self.refit_every:
            raise InputError(f"is less than the {self.refit_every} steps between fits. Raise it.", "rollouts.keep")
        if self.env.terminated and self.dynamics.termination == "learned":
            raise InputError("would leave env.terminated unused. Remove one of them.", "dynamics.termination")
        return self

    @property
    def imagines(self) -> bool:
        return True

    @property
    def serves_models(self) -> bool:
        return True

    @property
    def uses_servers(self) -> bool:
        """One GPU makes the rollouts faster in the learner, where they are needed, than behind a server."""
        asked_for = self.inference == "server" or self.resources.gpus > 1 or self.resources.model_servers is not None
        return asked_for and super().uses_servers

    @property
    def least_iteration_steps(self) -> int:
        return self.refit_every

    @property
    def kept_fits(self) -> int:
        return self.rollouts.keep // self.refit_every

    def plan_entropy(self, described: EnvDescription) -> float:
        """The target for a whole plan of actions in [-1, 1]."""
        return self.plan_length * self.step_entropy(described)

    @property
    def rewards_in_target(self) -> int:
        return self.plan_length

    def layout(self, described: EnvDescription) -> Windows:
        return Windows(described.inputs, described.actions.size, self.plan_length)

    def termination(self, described: EnvDescription) -> Termination:
        return Termination(described.world, self.dynamics.termination == "learned")

    def size(self, described: EnvDescription) -> Sizing:
        sizing = super().size(described)
        limit = described.world.max_steps
        if limit and limit < self.plan_length:
            raise InputError(f"is longer than an episode, which has at most {limit} steps. Lower it.", "plan_length")
        self.termination(described).rule()  # This refuses a rule that cannot be found.
        if self.resources.gpus and not self.uses_servers:
            return sizing  # The learner makes the rollouts.
        return replace(sizing, jobs=max(sizing.jobs, math.ceil(self.rollouts.starts / BLOCK)))

    def memory(self, layout: Windows) -> dict[str, int]:
        transition = Windows(layout.observations, layout.actions).width
        memory = self.learner_memory(layout)
        memory["replay_size"] = 4 * self.replay_size * (layout.traced_width + transition)
        memory["critic_updates"] = 16 * self.critic_updates * self.batch_size * layout.traced_width
        actor_widths = self.plan_length * sum(self.policy.hidden) + 2 * sum(self.critic.hidden)
        memory["actor_batch_size"] = 16 * self.actor_batch_size * actor_widths
        dynamics = self.dynamics
        actor = count_parameters(layout.observations, *self.policy.hidden, 2 * layout.actions)
        model = count_parameters(layout.observations + layout.actions, *dynamics.hidden, 2 * layout.observations + 2)
        # A fit gathers a round of 100 batches at a time, and keeps the activations of one.
        fit_row = 400 * transition + 16 * sum(dynamics.hidden)
        return memory | {
            "rollouts.starts": 4 * self.kept_fits * self.rollouts.starts * self.rollouts.longest * layout.width,
            "rollouts.keep": 4 * self.kept_fits * (actor + dynamics.elites * model),
            "dynamics.hidden": 32 * dynamics.networks * model,
            "dynamics.batch_size": dynamics.networks * dynamics.batch_size * fit_row,
        }
