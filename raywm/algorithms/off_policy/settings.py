"""The settings and checks that the off-policy algorithms share. Importing this loads no torch."""

import math
import os
from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple

import gymnasium as gym
import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt, field_validator

from raywm import seeds
from raywm.algorithms.base import Host
from raywm.algorithms.experiment import Sizing
from raywm.algorithms.resources import require_memory
from raywm.algorithms.training_world import WithTasks
from raywm.algorithms.warm_start import KEY, InitSettings, WarmStartable
from raywm.data.log_settings import LogSettings, with_path
from raywm.data.logs import Log
from raywm.data.store import Store
from raywm.data.windows import Windows
from raywm.errors import InputError, nearest
from raywm.models.layout import count_parameters
from raywm.models.precision import Precision
from raywm.policies.inputs import leaves
from raywm.policies.network import Network, NetworkSettings
from raywm.policies.policy import Policy
from raywm.rollouts.pool import LocalPool, one_thread
from raywm.rollouts.streams import count_blocks, natural_envs
from raywm.schedules import Clock, Length, Rate, rate_at
from raywm.settings import Decay, Fraction, Settings, Width, Widths
from raywm.stored import Tree
from raywm.worlds.real.absent import lacks_env
from raywm.worlds.real.description import EnvDescription

if TYPE_CHECKING:
    from raywm.algorithms.off_policy.critics import CriticFactory
    from raywm.data.log_files import LogFile

Count = Annotated[int, Field(ge=0, le=10**12)]
BatchSize = Annotated[int, Field(ge=1, le=65_536)]
Updates = Annotated[int, Field(ge=1, le=1000)]
ActorWidths = Annotated[tuple[Width, ...], Field(max_length=32)]
ActorActivation = Literal["tanh", "relu", "elu"]
ACTOR_RISES = (2, 10)  # Under `policy.init`, its rate rises from 0 between these multiples of the warm-up.
CRITICS = {
    "mlp": "raywm.models.twin_critic:TwinCritic",
    "categorical": "raywm.models.categorical_critic:CategoricalCritic",
}


class ActorSettings(InitSettings):
    hidden: ActorWidths = (256, 256)
    """Widths of the hidden layers. A linear policy has none."""
    activation: ActorActivation = "relu"
    """Activation of the hidden layers that are not recurrent."""
    squash: Literal["tanh", "clip"] = "tanh"
    """How its outputs are brought into [-1, 1]. `clip` is for a `policy.init` that was trained so."""

    anchor: NonNegativeFloat = 0.2
    """With `init`, how strongly training holds the actions near that policy's, as a critic may mislead. 0 is off."""

    def network(self, inputs: int, outputs: int) -> Network:
        layers: Tree = {"kind": "mlp", "hidden": self.hidden} if self.hidden else {"kind": "linear"}
        settings = NetworkSettings(**layers, activation=self.activation, squash=self.squash)
        return Network(settings, inputs, np.ones(outputs, bool))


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


class OffPolicyExperiment(WithTasks, WarmStartable):
    policy: ActorSettings = ActorSettings()
    """The network that acts."""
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
    """The actor's learning rate."""
    critic_lr: Rate = 3e-4
    """The critic's learning rate."""

    learns_with_torch: ClassVar[bool] = True

    @classmethod
    def defaults_for(cls, saved: Policy, given: Tree) -> Tree:
        network = saved.network.settings
        if network.kind not in ("linear", "mlp") or not network.bias:
            held = f"{network.kind} network" + ("" if network.bias else " without biases")
            message = f"holds a {held}, and {given.get('algorithm')} trains linear and mlp networks with biases."
            raise InputError(f"{message} Use algorithm: es, or ppo if it is not recurrent.", KEY)
        policy = {"hidden": list(saved.network.hidden), "activation": network.activation, "squash": network.squash}
        return {"policy": policy, "actor_lr": 3e-5}

    def policy_network(self, described: EnvDescription) -> Network:
        return self.policy.network(described.inputs, described.actions.size)

    @property
    @abstractmethod
    def warm_up_steps(self) -> int:
        """The real steps before the first update."""

    def actor_rate(self, rate: Rate, clock: Clock) -> float:
        """One of the actor's rates. A new critic would mislead a given actor, so that waits, and then starts slowly."""
        share = 1.0
        if self.starts_from_policy and self.warm_up_steps:
            share = float(np.interp(clock.env_steps / self.warm_up_steps, ACTOR_RISES, (0, 1)))
        return share * rate_at(rate, clock)

    def time_learning(self) -> float:
        cold = self.model_copy(update={"policy": self.policy.model_copy(update={"init": None})})
        with one_thread():
            algorithm: Any = cold.build(Host(LocalPool(), None))  # type: ignore[arg-type]
            return algorithm.time_learning()

    def layout(self, described: EnvDescription) -> Windows:
        """Of the rows that the critic learns from."""
        return Windows(described.inputs, described.actions.size)

    def check_spaces(self, described: EnvDescription) -> None:
        if not described.actions.bounded_box:
            boxed = isinstance(described.action_space, gym.spaces.Box) and not described.actions.squashed.all()
            advice = "give the space finite bounds" if boxed else "wrap the environment"
            raise InputError(
                f"{self.algorithm} needs continuous actions in a bounded Box, not {described.action_space}. "
                f"Use algorithm: ppo, or {advice}.",
                "env.id",
            )
        for part in (leaf.space for leaf in leaves(described.observation_space)):
            if _looks_like_pixels(part):
                raise InputError(
                    f"{self.algorithm} learns from vectors, and the observation holds pixels of shape {part.shape}. "
                    "Use algorithm: ppo with policy.kind: cnn, or algorithm: world-models. "
                    "If they are not pixels, add env.wrappers: [FlattenObservation].",
                    "env.id",
                )

    def check_inputs(self, described: EnvDescription) -> None:
        super().check_inputs(described)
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

    def learner_memory(self, layout: Windows) -> dict[str, int]:
        """Bytes of the networks, their optimisers and one update's activations, by the setting that sizes them."""
        widths = layout.width + sum(self.policy.hidden) + 4 * sum(self.critic.hidden)
        return {
            "policy.hidden": 48 * count_parameters(layout.observations, *self.policy.hidden, 2 * layout.actions),
            "critic.hidden": 56 * count_parameters(layout.inputs, *self.critic.hidden, 1),
            "batch_size": 16 * self.batch_size * widths,
        }


class Pacing(NamedTuple):
    """An iteration is `segments` turns, in which each of `envs` live episodes takes `segment_steps`."""

    envs: int
    segment_steps: int
    segments: int

    @property
    def steps(self) -> int:
        return self.envs * self.segment_steps * self.segments


_LOGS = BeforeValidator(with_path, json_schema_input_type=LogSettings | str | None)


def open_log(settings: LogSettings) -> "LogFile":
    from raywm.data import log_files

    return log_files.open_log(settings)


class StepwiseExperiment(OffPolicyExperiment):
    """For an algorithm that learns after each real step."""

    envs: Annotated[int, Field(ge=1, le=65_536)] | Literal["auto"] = "auto"
    """Live episodes. Several run on the workers while the learner trains. `auto` is 1, or a VectorEnv's own number."""
    segment_steps: int = Field(4, ge=1, le=10_000)
    """With several `envs`, the most steps that each takes on one copy of the actor. The updates lag by that much."""
    random_steps: Count = 5000
    """Steps of the warm-up, which acts at random. With `policy.init`, that policy plays it; else 0 with `data`."""
    data: Annotated[LogSettings | None, _LOGS] = None
    """Logged steps, with which the replay starts. By default, `replay_size` grows to hold them all."""
    critic_updates: Updates = 1
    """Critic updates in a round."""
    update_every: Updates = 1
    """Real steps between rounds of updates. More than 1 saves time where the environment is cheap."""
    train_steps: Length | None = None
    """Steps after which a training episode is cut short. Validation plays whole episodes. Default: no cut."""
    survival_bonus: float = 0.0
    """Taken off each reward that is learned from, so that standing still does not pay. Logged returns keep it."""

    eval_every: ClassVar[int] = 4
    structural: ClassVar[tuple[str, ...]] = (
        *("env", "tasks", "envs", "segment_steps", "policy", "critic", "replay_size", "precision"),
        *("random_steps", "survival_bonus", "train_steps", "data"),
    )

    @classmethod
    def with_defaults_from_inputs(cls, given: Tree) -> Tree:
        given = super().with_defaults_from_inputs(given)
        if not given.get("data"):
            return given
        if lacks_env(given):
            raise InputError("is required. Only mppve and world-models learn from `data` alone.", "env.id")
        policy = given.get("policy")
        defaults = {} if isinstance(policy, dict) and policy.get("init") else {"random_steps": 0}
        logs = LogSettings.parse(with_path(given["data"]), "data")
        if "replay_size" not in given and os.path.isfile(logs.path):
            defaults["replay_size"] = max(cls.model_fields["replay_size"].default, open_log(logs).steps)
        return defaults | given

    def check_inputs(self, described: EnvDescription) -> None:
        super().check_inputs(described)
        if not self.data:
            return
        if (self.data.low or self.data.high) and not self.env.is_absent:
            key = "data.low" if self.data.low else "data.high"
            raise InputError("has no effect, as the environment gives the bounds. Remove it.", key)
        self.check_log(self.read_log(self.data))

    def check_log(self, log: Log) -> None:
        if len(log) > self.replay_size:
            raise InputError(
                f"is too small for the {len(log):,} steps in {self.data and self.data.path}.", "replay_size"
            )

    def read_log(self, logs: LogSettings) -> Log:
        return open_log(logs).log(self.described.observation_space, self.described.action_space)

    def take_inputs(self, store: Store) -> None:
        super().take_inputs(store)
        if self.data:
            self.read_log(self.data).put(store)

    @property
    @abstractmethod
    def least_iteration_steps(self) -> int: ...

    @abstractmethod
    def memory(self, layout: Windows) -> dict[str, int]:
        """Bytes, by the setting that sizes them."""

    @property
    def warm_up_steps(self) -> int:
        return self.random_steps

    def pacing(self, described: EnvDescription) -> Pacing:
        envs = natural_envs(described.world) if self.envs == "auto" else self.envs
        steps_each = math.ceil(self.least_iteration_steps / envs)
        segments = steps_each if envs == 1 else math.ceil(steps_each / self.segment_steps)
        return Pacing(envs, math.ceil(steps_each / segments), segments)

    def size(self, described: EnvDescription) -> Sizing:
        self.check_spaces(described)
        layout = self.layout(described)
        pacing = self.pacing(described)
        blocks = count_blocks(described.world, pacing.envs)
        return Sizing(
            parameters=count_parameters(layout.observations, *self.policy.hidden, layout.actions),
            jobs=max(2, blocks),  # Validation can always use two.
            episodes=pacing.envs,
            memory=total_memory(self.memory(layout)),
            steps=pacing.steps,
            overlaps=pacing.envs > 1,
            limit="a larger `envs`",
        )

    def episodes_in_turn(self) -> float | None:
        pacing = self.pacing(self.described)
        return pacing.steps / pacing.envs / self.episode_steps if pacing.envs > 1 else None


class BaselineExperiment(StepwiseExperiment):
    """What SAC and TD3 add to that."""

    iteration_steps: PositiveInt = 500
    """Real steps in an iteration, which is one row of metrics. It is rounded up to whole segments of all `envs`."""

    @property
    def least_iteration_steps(self) -> int:
        return self.iteration_steps

    def replay_width(self, layout: Windows) -> int:
        """The numbers that are kept for each real step."""
        return layout.width

    def memory(self, layout: Windows) -> dict[str, int]:
        return self.learner_memory(layout) | {
            "replay_size": 4 * self.replay_size * self.replay_width(layout),
            "critic_updates": 16 * self.critic_updates * self.batch_size * layout.width,
        }


def total_memory(parts: dict[str, int]) -> int:
    """The sum of the bytes. If the machine lacks them, the setting behind the largest part is blamed."""
    total = sum(parts.values())
    require_memory(total, "the buffers and the networks", max(parts, key=lambda key: parts[key]))
    return total


def _looks_like_pixels(space: gym.Space) -> bool:
    shape = space.shape or ()
    has_two_long_sides = len(shape) > 1 and sorted(shape)[-2] >= 8
    return has_two_long_sides and (len(shape) > 2 or space.dtype == np.uint8)
