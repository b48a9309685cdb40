"""Settings of `algorithm: ppo`. Importing this loads no torch."""

from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from gymnasium import Space
from gymnasium import spaces as gym
from pydantic import Field, NonNegativeFloat, PositiveFloat

from raywm import spaces
from raywm.algorithms.base import Host
from raywm.algorithms.experiment import Sizing
from raywm.algorithms.resources import require_memory
from raywm.algorithms.timing import seconds_each
from raywm.algorithms.training_world import WithIntegrator, WithTasks
from raywm.algorithms.warm_start import InitSettings, WarmStartable, network_settings
from raywm.errors import InputError, nearest
from raywm.policies.choice import Chooser
from raywm.policies.inputs import leaves
from raywm.policies.network import Network, NetworkSettings
from raywm.policies.policy import Policy
from raywm.rollouts.pool import LocalPool, one_thread
from raywm.rollouts.streams import count_blocks
from raywm.schedules import Length, Rate
from raywm.settings import Fraction, Settings, Widths
from raywm.stored import Tree
from raywm.worlds.real.description import EnvDescription
from raywm.worlds.real.simulators import allows_several_worlds

COSTLY_STEP = 0.002  # Seconds. Few simulators are near it, so a busy machine does not change the choice.
PRIVILEGED = "privileged"
WARM: Tree = {"std": 0.15, "actor_lr": 3e-5}  # Noise and steps that leave a saved policy whole.
Size = Annotated[int, Field(ge=1, le=1_000_000)]
Activation = Literal["tanh", "relu", "elu"]


class PPOPolicySettings(InitSettings, NetworkSettings):
    hidden: Widths = (64, 64)
    """Widths of the hidden layers. A linear policy has none."""
    activation: Activation = "elu"
    """Activation of the hidden layers that are not recurrent."""
    squash: Literal["tanh", "clip"] = "clip"
    """How outputs for bounded actions are brought into [-1, 1]."""
    normalise: bool = True
    """Standardise inputs by running statistics, which are frozen during an iteration."""
    sample: bool = False
    """Draw discrete actions in validation and in the saved policy too, in place of taking the likeliest."""
    mask: bool | str = "auto"
    """The key of an action mask in the observation or in `info`, or false. `auto` obeys one named `action_mask`."""


class PPOCriticSettings(Settings):
    hidden: Widths = (128, 128)
    """Widths of its hidden layers, after convolutions if the actor takes images."""
    activation: Activation = "elu"
    """Activation of those layers."""
    privileged: tuple[str, ...] | Literal["auto"] = "auto"
    """Keys of a Dict observation that only the critic sees. `auto` is one named `privileged`, if there is one."""


class PPOUpdates(Settings):
    """How PPO learns from steps, wherever they come from."""

    epochs: int = Field(4, ge=1, le=1000)
    """Passes over an iteration's steps."""
    batch_size: Size = 512
    """Transitions in an update."""
    gamma: Fraction = 0.99
    """The discount."""
    gae_lambda: Fraction = 0.95
    """How far an advantage trusts later rewards over the critic."""
    clip: PositiveFloat = 0.2
    """How far from 1 a probability ratio still counts."""
    entropy: NonNegativeFloat = 0.0
    """The weight of the entropy bonus."""
    std: PositiveFloat = 0.6
    """The first noise of a continuous action, on the scale of [-1, 1]. It is then learned. 0.15 with `policy.init`."""
    actor_lr: Rate = 3e-4
    """The actor's learning rate."""
    critic_lr: Rate = 1e-3
    """The critic's learning rate."""
    target_kl: NonNegativeFloat = 0.015
    """The actor's rate falls after an epoch with over twice this KL divergence, and rises under half. 0 is off."""
    average: float = Field(0.0, ge=0, lt=1)
    """The saved policy is a running mean of the actor's weights, which keeps this share at each iteration."""


class PPOExperiment(PPOUpdates, WithIntegrator, WithTasks, WarmStartable):
    policy: PPOPolicySettings = PPOPolicySettings()
    """The network that acts."""
    critic: PPOCriticSettings = PPOCriticSettings()
    """The critic."""
    envs: Size = 64
    """Live episodes. [The sizes](ppo.md#sizes) follow a step's cost."""
    segment_steps: Size = 64
    """Steps that each takes in an iteration."""
    block: Size = 32
    """Live episodes in one job."""
    lag: Literal[0, 1] = 0
    """With 1, the next segment is played while the learner works, by the policy from before that update."""
    survival_bonus: float = 0.0
    """Taken off each reward that is learned from, so that standing still does not pay. Logged returns keep it."""
    train_steps: Length | None = None
    """Steps after which a training episode is cut short. Validation plays whole episodes. Default: no cut."""

    learns_with_torch: ClassVar[bool] = True
    hides_privileged: ClassVar[bool] = True
    eval_every: ClassVar[int] = 25
    structural: ClassVar[tuple[str, ...]] = ("env", "policy", "critic", "tasks", "envs", "block", "lag", "std")

    def fitted_to(self, step_seconds: float | None) -> Self:
        """Cheap steps are spent freely, in wide batches. Costly ones are spread over workers, and learned from more."""
        world = self.described.world
        shares_processes = allows_several_worlds(world, world.simulator)
        is_vector = world.simulator_name == "vector"
        costly = step_seconds is not None and step_seconds > COSTLY_STEP
        chosen: dict[str, Any] = {"envs": 64, "block": 32}
        if costly or not (shares_processes or is_vector):
            chosen = {"envs": 16, "block": 16 if is_vector else 1}
        if costly:
            chosen |= {"epochs": 10, "batch_size": 128, "lag": 1}
        steps = 512 if costly else 4096
        envs = self.envs if "envs" in self.model_fields_set else chosen["envs"]
        chosen["segment_steps"] = max(16, steps // envs)
        sized = self.model_copy(update={key: chosen[key] for key in chosen.keys() - self.model_fields_set})
        return super(PPOExperiment, sized).fitted_to(step_seconds)

    def episodes_in_turn(self) -> float | None:
        return self.segment_steps / self.episode_steps

    def completed(self, threads: int) -> Self:
        """Under a lag the workers need the other cores, and threads that wait for a busy core slow each other down."""
        return super().completed(1 if self.lag else threads)

    @classmethod
    def defaults_for(cls, saved: Policy, given: Tree) -> Tree:
        policy = network_settings(saved, given) | {"sample": saved.choice.sample}
        return {"policy": policy, **WARM}

    def policy_network(self, described: EnvDescription) -> Network:
        return self.actor_network()

    def privileged_keys(self) -> tuple[str, ...]:
        space = self.described.observation_space
        keys = list(space.keys()) if isinstance(space, gym.Dict) else []
        if self.critic.privileged == "auto":
            return (PRIVILEGED,) if PRIVILEGED in keys and len(keys) > 1 else ()
        for key in self.critic.privileged:
            if key not in keys:
                hint = nearest(key, keys) or "It is not a Dict."
                raise InputError(f"the observation has no key {key!r}. {hint}", "critic.privileged")
        if keys and set(keys) <= set(self.critic.privileged):
            raise InputError("leaves the actor nothing to see.", "critic.privileged")
        return self.critic.privileged

    def actor_space(self) -> Space:
        space = self.described.observation_space
        hidden = self.privileged_keys()
        return gym.Dict([(key, part) for key, part in space.items() if key not in hidden]) if hidden else space  # type: ignore[attr-defined]

    def actor_columns(self) -> np.ndarray | None:
        """Those of a flat observation that the actor sees, if it does not see all."""
        hidden = self.privileged_keys()
        if not hidden:
            return None
        seen = [leaf for leaf in leaves(self.described.observation_space) if leaf.path[0] not in hidden]
        return np.concatenate([leaf.columns.reshape(-1) for leaf in seen])

    def actor_network(self) -> Network:
        space = self.actor_space()
        return Network(self.policy, spaces.flat_size(space), self.described.actions.squashed, space)

    def critic_network(self) -> Network:
        images = {name: getattr(self.policy, name) for name in ("filters", "images", "channels")}
        layers = {"hidden": self.critic.hidden, "activation": self.critic.activation}
        settings = NetworkSettings(kind="cnn" if self.actor_network().images else "mlp", **layers, **images)
        return Network(settings, self.described.inputs, np.zeros(1, bool), self.described.observation_space)

    def chooser(self) -> Chooser | None:
        described = self.described
        return Chooser.find(described.observation_space, described.action_space, self.policy.sample, self.policy.mask)

    def time_learning(self) -> float:
        rows = min(self.batch_size, self.envs * self.segment_steps)
        with one_thread():
            algorithm: Any = self.build(Host(LocalPool(), None))  # type: ignore[arg-type]
            update = seconds_each(lambda: algorithm.learner.rehearse(rows))
        return update * self.epochs / rows

    def size(self, described: EnvDescription) -> Sizing:
        world = self.integrated_world(described)
        chooser = self.chooser()
        if chooser and chooser.rule.observation_mask in self.privileged_keys():
            raise InputError("holds the action mask, which the policy needs in order to act.", "critic.privileged")
        actor = self.actor_network()
        if actor.recurrent:
            raise InputError(
                "ppo trains no recurrent network. Add the wrapper FrameStackObservation, or use algorithm: es.",
                "policy.kind",
            )
        steps = self.envs * self.segment_steps
        memory = 40 * steps * (described.inputs + actor.outputs) + 16 * (actor.size + self.critic_network().size)
        require_memory(memory, f"an iteration of {steps:,} steps", "envs")
        jobs = count_blocks(world, self.envs, self.block)
        notes = [f"An iteration is {self.segment_steps} steps of {self.envs} live episodes, in {jobs} jobs."]
        notes += [f"Only the critic sees the observation's {key}." for key in self.privileged_keys()]
        return Sizing(
            parameters=actor.size,
            jobs=jobs,
            episodes=self.envs,
            memory=memory,
            notes=(*notes, *getattr(actor.kind, "notes", ())),
            steps=steps,
            overlaps=self.lag > 0,
            limit="more `envs` or a smaller `block`",
        )
