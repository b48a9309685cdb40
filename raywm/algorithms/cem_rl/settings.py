"""Settings of `algorithm: cem-rl`."""

from typing import ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from raywm.algorithms.es.small_steps import small_steps
from raywm.algorithms.experiment import Sizing
from raywm.algorithms.off_policy.settings import (
    ActorActivation,
    ActorSettings,
    ActorWidths,
    BatchSize,
    Count,
    CriticSettings,
    Updates,
    total_memory,
)
from raywm.algorithms.td3.settings import DRAWN, DeterministicExperiment
from raywm.errors import InputError
from raywm.models.layout import count_parameters
from raywm.policies.policy import Policy
from raywm.schedules import Rate
from raywm.search.settings import CEMSettings
from raywm.settings import Widths
from raywm.stored import Tree
from raywm.worlds.real.description import EnvDescription


class MemberSettings(ActorSettings):
    hidden: ActorWidths = (400, 300)
    """Widths of the hidden layers. A linear policy has none."""
    activation: ActorActivation = "tanh"
    """Activation of the hidden layers that are not recurrent."""


class TD3CriticSettings(CriticSettings):
    hidden: Widths = (400, 300)
    """Widths of each critic's hidden layers."""
    activation: Literal["tanh", "relu", "leaky_relu"] = "leaky_relu"
    """Activation of their hidden layers."""


class PopulationSettings(CEMSettings):
    population: int = Field(10, ge=2, le=1_000_000)
    """Members in a generation."""
    sigma: PositiveFloat = 1e-3**0.5
    """Standard deviation of the parameter noise at the start."""


class CEMRLExperiment(DeterministicExperiment):
    policy: MemberSettings = MemberSettings()
    """The network that acts."""
    critic: TD3CriticSettings = TD3CriticSettings()
    """The critic."""
    search: PopulationSettings = PopulationSettings()
    """The cross-entropy method."""
    n_grad: NonNegativeInt = 5
    """Members that take gradient steps in a generation. 0 is plain CEM."""
    update_style: Literal["original", "td3_like", "scaled"] = "original"
    """For each member, after S steps: S/n_grad critic then S actor updates; S TD3 updates; or 2S/n_grad of those."""
    update_every: Updates = 1
    """The S of `update_style` is the previous generation's real steps over this."""
    lag: int = Field(1, ge=0, le=1)
    """1 trains members while a generation plays, and they play in the next. 0 trains first, as the paper does."""
    learning_starts: Count = 10_000
    """Real steps before the first gradient step."""
    random_steps: Count = 0
    """Whole generations act at random until this many steps are taken. They fill the replay and rank no member."""
    action_noise: NonNegativeFloat = 0.0
    """Standard deviation of the noise on training actions, which span [-1, 1]."""
    same_episodes: bool = False
    """Whether all members meet the same episode, or only the two of a pair."""
    batch_size: BatchSize = 100
    """Transitions in an update."""
    actor_lr: Rate = 1e-3
    """The actor's learning rate."""
    critic_lr: Rate = 1e-3
    """The critic's learning rate."""

    eval_every: ClassVar[int] = 1
    structural: ClassVar[tuple[str, ...]] = ("env", "tasks", "policy", "critic", "replay_size", "precision")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.n_grad > self.search.population:
            raise InputError(f"is {self.n_grad}, above the population of {self.search.population}. Lower it.", "n_grad")
        return self

    @classmethod
    def defaults_for(cls, saved: Policy, given: Tree) -> Tree:
        return super().defaults_for(saved, given) | {"search": small_steps(saved, given.get("search"), "cem")}

    @property
    def warm_up_steps(self) -> int:
        return max(self.learning_starts, self.random_steps)

    def episodes_in_turn(self) -> float | None:
        return 1 if self.lag else None

    def size(self, described: EnvDescription) -> Sizing:
        self.check_spaces(described)
        layout = self.layout(described)
        members = self.search.population
        parameters = count_parameters(layout.observations, *self.policy.hidden, layout.actions)
        memory = self.learner_memory(layout)
        memory["batch_size"] += 12 * DRAWN * self.batch_size * layout.width
        # The actor phases get a copy of the replay's observations.
        memory["replay_size"] = 4 * self.replay_size * (layout.width + layout.observations)
        memory["search.population"] = 12 * parameters * members
        jobs = members
        if self.lag and self.update_style == "original":
            jobs += self.n_grad  # Their actors train on workers of their own.
        idle_gpu = self.resources.gpus and not self.n_grad
        return Sizing(
            parameters,
            jobs,
            episodes=members,
            memory=total_memory(memory),
            notes=("With n_grad: 0 nothing is trained, so the GPU is idle.",) if idle_gpu else (),
            overlaps=self.lag > 0,
            limit="a larger `search.population`",
        )
