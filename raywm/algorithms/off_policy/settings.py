"""The settings and checks that the off-policy algorithms share. Importing this loads no torch."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import gymnasium as gym
import numpy as np
from pydantic import Field, PositiveInt, field_validator

from raywm import seeds, spaces
from raywm.algorithms.registry import RegisteredExperiment
from raywm.algorithms.resources import require_memory
from raywm.data.windows import Windows
from raywm.errors import InputError, nearest
from raywm.models.layout import count_parameters
from raywm.models.precision import Precision
from raywm.policies.network import Network, NetworkSettings
from raywm.schedules import Clock, Length, Rate, rate_at
from raywm.settings import Decay, Fraction, Settings, Widths
from raywm.worlds.real.description import EnvDescription

if TYPE_CHECKING:
    from raywm.algorithms.off_policy.critics import CriticFactory

Count = Annotated[int, Field(ge=0, le=10**12)]
BatchSize = Annotated[int, Field(ge=1, le=65_536)]
Updates = Annotated[int, Field(ge=1, le=1000)]
CRITICS = {
    "mlp": "raywm.models.twin_critic:TwinCritic",
    "categorical": "raywm.models.categorical_critic:CategoricalCritic",
}


class ActorSettings(Settings):
    hidden: Widths = (256, 256)
    """Widths of the actor's hidden layers."""
    activation: Literal["tanh", "relu"] = "relu"
    """Activation of its hidden layers."""

    def network(self, inputs: int, outputs: int, squashed: bool = True) -> Network:
        settings = NetworkSettings(kind="mlp", hidden=self.hidden, activation=self.activation)
        return Network(settings, inputs, np.full(outputs, squashed))


class CriticSettings(Settings):
    kind: str = "mlp"
    """`mlp` for twin Q-networks, `categorical` for normalised distributional ones, or `file.py:Name` for your own."""
    hidden: Widths = (256, 256)
    """Widths of each critic's hidden layers."""
    activation: Literal["tanh", "relu", "leaky_relu"] = "relu"
    """Activation of their hidden layers."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Further arguments of the critic's class."""

    @field_validator("kind")
    @classmethod
    def _known(cls, kind: str) -> str:
        if ":" in kind:
            return kind
        kind = kind.strip().lower()
        if kind not in CRITICS:
            raise InputError(f"unknown critic {kind!r}. {nearest(kind, CRITICS)} For your own, write file.py:Name.")
        return kind


class OffPolicyExperiment(RegisteredExperiment):
    policy: ActorSettings = ActorSettings()
    """The actor."""
    critic: CriticSettings = CriticSettings()
    """The critic."""
    gamma: Fraction = 0.99
    """The discount."""
    tau: Decay = 0.005
    """How far a target network moves toward its source at each update."""
    replay_size: int = Field(1_000_000, ge=10, le=10**12)
    """Real steps kept. Memory is taken as the replay fills."""
    precision: Precision = "auto"
    """Of the inner layers. `auto` is bf16 where the device has it; a resumed run keeps its choice if it can."""
    batch_size: BatchSize = 256
    """Transitions in an update."""
    actor_lr: Rate = 3e-4
    """The actor's learning rate. A schedule that falls toward the end lets the last policy settle."""
    critic_lr: Rate = 3e-4
    """The critic's learning rate."""

    learns_with_torch: ClassVar[bool] = True

    def layout(self, described: EnvDescription) -> Windows:
        """Of the rows that the critic learns from."""
        return Windows(described.inputs, described.actions.size)

    def check_spaces(self, described: EnvDescription) -> None:
        if not described.actions.bounded_box:
            boxed = isinstance(described.action_space, gym.spaces.Box) and not described.actions.squashed.all()
            advice = "Give the space finite bounds" if boxed else "Wrap the environment"
            raise InputError(
                f"{self.algorithm} needs continuous actions in a bounded Box, not {described.action_space}. "
                f"{advice}, or use algorithm: es.",
                "env.id",
            )
        for part in _leaves(described.observation_space):
            if _looks_like_pixels(part):
                raise InputError(
                    f"{self.algorithm} learns from vectors, and the observation holds pixels of shape {part.shape}. "
                    "Use algorithm: world-models. If they are not pixels, add env.wrappers: [FlattenObservation].",
                    "env.id",
                )

    def check_inputs(self, described: EnvDescription) -> None:
        # The trial loads torch, which a built-in critic with its defaults is not worth.
        if self.critic.kind not in CRITICS or self.critic.kwargs:
            from raywm.algorithms.off_policy.critics import try_out

            factory = self.critic_factory(self.layout(described), np.random.default_rng(0), "cpu", "fp32")
            try_out(factory, self.critic_lr)

    def critic_factory(self, layout: Windows, rng: np.random.Generator, device: str, precision: str) -> "CriticFactory":
        from raywm.algorithms.off_policy.critics import CriticFactory
        from raywm.models.critic import CriticSpec

        critic = self.critic
        spec = CriticSpec(
            observations=layout.observations,
            actions=layout.steps * layout.actions,
            hidden=critic.hidden,
            activation=critic.activation,
            lr=rate_at(self.critic_lr, Clock()),
            tau=self.tau,
            gamma=self.gamma,
            rng=rng,
            device=device,
            precision=precision,
        )
        seed = seeds.derive(self.seed, seeds.Purpose.INIT, 2)
        return CriticFactory(CRITICS.get(critic.kind, critic.kind), spec, critic.kwargs, seed)

    def learner_memory(self, layout: Windows, actor_outputs: int) -> dict[str, int]:
        """Bytes of the networks, their optimisers and one update's activations, by the setting that sizes them."""
        widths = layout.width + sum(self.policy.hidden) + 4 * sum(self.critic.hidden)
        return {
            "policy.hidden": 48 * count_parameters(layout.observations, *self.policy.hidden, actor_outputs),
            "critic.hidden": 56 * count_parameters(layout.inputs, *self.critic.hidden, 1),
            "batch_size": 16 * self.batch_size * widths,
        }


class StepwiseExperiment(OffPolicyExperiment):
    """For an algorithm that learns after each real step."""

    random_steps: Count = 5000
    """Steps of the warm-up, which acts at random."""
    critic_updates: Updates = 1
    """Critic updates in a round."""
    update_every: Updates = 1
    """Real steps between rounds of updates. More than 1 saves time where the environment is cheap."""
    train_steps: Length | None = None
    """Steps after which a training episode is cut short. Validation plays whole episodes. Default: no cut."""
    survival_bonus: float = 0.0
    """Taken off each reward that is learned from, so that standing still does not pay. Logged returns keep it."""


class BaselineExperiment(StepwiseExperiment):
    """What SAC and TD3 add to that."""

    iteration_steps: PositiveInt = 500
    """Real steps in an iteration, which is one row of metrics."""

    eval_every: ClassVar[int] = 4
    structural: ClassVar[tuple[str, ...]] = (
        "env",
        "policy",
        "critic",
        "replay_size",
        "precision",
        "random_steps",
        "survival_bonus",
        "train_steps",
    )

    def replay_width(self, layout: Windows) -> int:
        """The numbers that are kept for each real step."""
        return layout.width

    def memory(self, layout: Windows, actor_outputs: int) -> int:
        buffers = {
            "replay_size": 4 * self.replay_size * self.replay_width(layout),
            "critic_updates": 16 * self.critic_updates * self.batch_size * layout.width,
        }
        return total_memory(buffers | self.learner_memory(layout, actor_outputs))


def total_memory(parts: dict[str, int]) -> int:
    """The sum of the bytes. If the machine lacks them, the setting behind the largest part is blamed."""
    total = sum(parts.values())
    require_memory(total, "the buffers and the networks", max(parts, key=lambda key: parts[key]))
    return total


def _leaves(space: gym.Space) -> Iterator[gym.Space]:
    children = spaces.parts(space)
    if not children:
        yield space
    for _, child in children:
        yield from _leaves(child)


def _looks_like_pixels(space: gym.Space) -> bool:
    shape = space.shape or ()
    has_two_long_sides = len(shape) > 1 and sorted(shape)[-2] >= 8
    return has_two_long_sides and (len(shape) > 2 or space.dtype == np.uint8)
