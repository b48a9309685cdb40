"""Settings of `algorithm: mppve`."""

import math
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from raywm import user_code
from raywm.algorithms.base import Algorithm, Host
from raywm.algorithms.experiment import Sizing
from raywm.algorithms.mppve.termination import Termination, check_rule
from raywm.algorithms.off_policy.settings import BatchSize, Updates, open_log
from raywm.algorithms.sac.settings import SoftExperiment
from raywm.data.log_settings import LogSettings, with_path
from raywm.data.logs import Log
from raywm.data.windows import Windows
from raywm.errors import InputError
from raywm.models.layout import count_parameters
from raywm.schedules import Clock, Length, Rate, Schedule, rate_at
from raywm.settings import Fraction, Settings, Widths
from raywm.stored import Tree
from raywm.worlds.real.absent import lacks_env, with_absent_env
from raywm.worlds.real.description import EnvDescription
from raywm.worlds.settings import laid_over

LONGEST_ROLLOUT = 1000
BLOCK = 5120  # The rollouts in one job of imagination.
LEAST_LOGGED = 100  # Steps.
PLAN_KEYS = ("plan_length", "rollouts", "real_share", "actor_batch_size", "bias_episodes")
# The defaults under `gradient: model`.
UNROLLED: Tree = {
    "policy": {"hidden": [192, 192], "activation": "elu"},
    "critic": {"hidden": [128, 128, 128]},
    "dynamics": {
        "hidden": [192, 192, 192],
        "networks": 4,
        "elites": 4,
        "lr": 2e-3,
        "beta": 0.5,
        "first_batches": 1000,
        "holdout": 500,
    },
    "random_steps": 2000,
    "batch_size": 128,
    "critic_updates": 1,
    "normalise": True,
    "alpha": 0.01,
    "tau": 0.02,
    **dict.fromkeys(("actor_lr", "critic_lr", "alpha_lr"), 1e-3),
}
# Its values are bounded, so the model's errors cannot run away in them.
UNROLLED_CRITIC: Tree = {"kind": "categorical", "kwargs": {"atoms": 51, "limit": 8}}


def offline_defaults(steps: int) -> Tree:
    """With no environment. More logged steps support a wider model and a longer fit."""
    width = 128 if steps < 50_000 else 256
    fit = {"hidden": [width] * 3, "lr": 0.384 / width, "first_batches": min(max(steps // 8, 3000), 20_000)}
    dynamics = {"networks": 5, "elites": 4, "beta": 0.0, "holdout": 5000, **fit}
    return {"gradient": "model", "penalty": 10.0, "eval": {"episodes": 100}, "dynamics": dynamics}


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
    beta: Fraction = 0.0
    """Each error's loss is weighted by its variance to this power, so that hard steps are learned too."""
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


class UnrollSettings(Settings):
    steps: int = Field(5, ge=1, le=100)
    """Model steps through which a gradient passes, before the critic's value stands in for the rest."""
    reach: int = Field(20, ge=1, le=LONGEST_ROLLOUT)
    """The mean length of a rollout. It goes on from update to update, and then starts anew from a real state."""


class MPPVEExperiment(SoftExperiment):
    gradient: Literal["plans", "model"] = "plans"
    """[How the actor learns](mppve.md#the-two-forms). With no key of the paper's form, it is `model`."""
    unroll: UnrollSettings = UnrollSettings()
    """The rollouts of `gradient: model`."""
    penalty: NonNegativeFloat = 0.0
    """Usual rewards that an imagined step loses for each unit of the elites' `disagreement`. 10 with no environment."""
    plan_length: int = Field(3, ge=1, le=100)
    """k, the actions in a plan."""
    dynamics: DynamicsSettings = DynamicsSettings()
    """The learned model."""
    rollouts: RolloutSettings = RolloutSettings()
    """Imagined rollouts."""
    refit_every: PositiveInt = 250
    """Real steps between fits of the model, and so in an iteration; rounded up to whole segments of all `envs`."""
    critic_updates: Updates = 20
    """Critic updates in a round."""
    batch_size: BatchSize = 256
    """Transitions in an update."""
    real_share: Fraction = 0.05
    """The share of the critic's batch that is real, rounded down."""
    actor_batch_size: BatchSize = 240
    """Real states in an actor update: those of the latest critic batches, and fresh ones if these are too few."""
    actor_grad_clip: PositiveFloat = 10.0
    """The largest norm of the actor's gradient."""
    bias_episodes: int = Field(2, ge=0, le=100_000)
    """Stochastic episodes that each validation plays to measure the value bias."""

    structural: ClassVar[tuple[str, ...]] = (
        *SoftExperiment.structural,
        *("gradient", "plan_length", "normalise", "refit_every"),
        *("rollouts.starts", "rollouts.keep", "rollouts.length"),
        *("dynamics.hidden", "dynamics.networks", "dynamics.holdout", "dynamics.termination"),
    )

    read_if: ClassVar[dict[str, tuple[str, Any]]] = {
        **dict.fromkeys(PLAN_KEYS, ("gradient", "plans")),
        **dict.fromkeys(("unroll", "penalty"), ("gradient", "model")),
    }

    @classmethod
    def with_defaults_from_inputs(cls, given: Tree) -> Tree:
        if lacks_env(given):
            logs = open_log(LogSettings.parse(with_path(given["data"]), "data"))
            given = with_absent_env(given, *logs.spaces(), logs.longest_episode)
            given = laid_over(offline_defaults(logs.steps), given)
        if not given.keys() & PLAN_KEYS:
            given = {"gradient": "model"} | given
        return super().with_defaults_from_inputs(given)

    @model_validator(mode="before")
    @classmethod
    def _defaults_suit_the_gradient(cls, given: Any) -> Any:
        if not isinstance(given, dict) or str(given.get("gradient")).strip().lower() != "model":
            return given
        given = laid_over(UNROLLED, given)
        names_critic = not isinstance(given["critic"], dict) or "kind" in given["critic"]
        return given if names_critic else laid_over({"critic": UNROLLED_CRITIC}, given)

    @model_validator(mode="after")
    def _can_do_without_env(self) -> Self:
        if not self.env.is_absent:
            return self
        if self.gradient != "model":
            raise InputError("must be model with no environment, as only that form has a penalty.", "gradient")
        if self.dynamics.elites == self.dynamics.networks:
            raise InputError(
                "leaves no network to validate in. Lower it, or raise dynamics.networks.", "dynamics.elites"
            )
        for key in ("tasks", "survival_bonus", "train_steps"):
            if getattr(self, key):
                raise InputError("needs an environment. Remove it.", key)
        return self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        least = max(10, self.planned)
        if self.random_steps < least and not self.data:
            raise InputError(f"must be at least {least}, for the first updates to have data.", "random_steps")
        if self.gradient == "plans" and self.rollouts.keep < self.refit_every:
            raise InputError(f"is less than the {self.refit_every} steps between fits. Raise it.", "rollouts.keep")
        if self.env.terminated and self.dynamics.termination == "learned":
            raise InputError("would leave env.terminated unused. Remove one of them.", "dynamics.termination")
        return self

    @property
    def imagines(self) -> bool:
        return True

    @property
    def serves_models(self) -> bool:
        return self.gradient == "plans"

    @property
    def warm_up_steps(self) -> int:
        return 0 if self.env.is_absent else self.random_steps

    @property
    def planned(self) -> int:
        """The actions that the critic values at once."""
        return self.plan_length if self.gradient == "plans" else 1

    def build(self, host: Host) -> Algorithm:
        if self.gradient == "plans":
            return super().build(host)
        form = "offline:OfflineMPPVE" if self.env.is_absent else "algorithm:UnrolledMPPVE"
        return user_code.resolve(f"raywm.algorithms.mppve.{form}", "algorithm")(self, host)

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
        return self.planned

    def layout(self, described: EnvDescription) -> Windows:
        return Windows(described.inputs, described.actions.size, self.planned)

    def termination(self, described: EnvDescription) -> Termination:
        return Termination(described.world, self.dynamics.termination == "learned")

    def size(self, described: EnvDescription) -> Sizing:
        sizing = super().size(described)
        limit = described.world.max_steps
        if limit and limit < self.planned:
            raise InputError(f"is longer than an episode, which has at most {limit} steps. Lower it.", "plan_length")
        self.termination(described).rule()  # This refuses a rule that cannot be found.
        if self.env.is_absent:
            note = f"The model is fitted for {self.dynamics.first_batches:,} batches before the policy starts to learn."
            return replace(sizing, jobs=1, episodes=0, steps=None, limit="", notes=(note,))
        if self.gradient == "model" or (self.resources.gpus and not self.uses_servers):
            return sizing  # The learner makes the rollouts.
        return replace(sizing, jobs=max(sizing.jobs, math.ceil(self.rollouts.starts / BLOCK)))

    def check_log(self, log: Log) -> None:
        super().check_log(log)
        if len(log) < LEAST_LOGGED:
            raise InputError(f"holds {len(log)} steps, and a model needs at least {LEAST_LOGGED}.", "data")
        rule = self.termination(self.described).rule()
        if rule:
            steps = log.layout.split(log.rows)
            # A log may not tell what followed a terminal step, and then repeats the step's own observation.
            known = (steps.terminated == 0) | (steps.next_observations != steps.observations).any(1)
            check_rule(rule, steps.next_observations[known], steps.terminated[known] > 0)

    def memory(self, layout: Windows) -> dict[str, int]:
        transition = Windows(layout.observations, layout.actions).width
        memory = self.learner_memory(layout)
        dynamics = self.dynamics
        actor = count_parameters(layout.observations, *self.policy.hidden, 2 * layout.actions)
        model = count_parameters(layout.observations + layout.actions, *dynamics.hidden, 2 * layout.observations + 2)
        # A fit gathers a round of 100 batches at a time, and keeps the activations of one.
        fit_row = 400 * transition + 16 * sum(dynamics.hidden)
        memory["dynamics.hidden"] = 32 * dynamics.networks * model
        memory["dynamics.batch_size"] = dynamics.networks * dynamics.batch_size * fit_row
        if self.gradient == "model":
            step_widths = sum(self.policy.hidden) + dynamics.elites * sum(dynamics.hidden)
            unrolled = 16 * self.unroll.steps * self.batch_size * step_widths
            return memory | {"replay_size": 4 * self.replay_size * transition, "unroll.steps": unrolled}
        actor_widths = self.plan_length * sum(self.policy.hidden) + 2 * sum(self.critic.hidden)
        return memory | {
            "replay_size": 4 * self.replay_size * (layout.traced_width + transition),
            "critic_updates": 16 * self.critic_updates * self.batch_size * layout.traced_width,
            "actor_batch_size": 16 * self.actor_batch_size * actor_widths,
            "rollouts.starts": 4 * self.kept_fits * self.rollouts.starts * self.rollouts.longest * layout.width,
            "rollouts.keep": 4 * self.kept_fits * (actor + dynamics.elites * model),
        }
