"""Actors climbing fixed critics: one on a rollout actor's core, or all at once on a GPU."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raywm.algorithms.off_policy.actor import Actor
from raywm.algorithms.off_policy.critics import CriticFactory, restore, snapshot
from raywm.algorithms.off_policy.settings import ActorSettings
from raywm.algorithms.td3.losses import actor_loss
from raywm.algorithms.td3.settings import DRAWN
from raywm.devices import take
from raywm.models.critic import Critic
from raywm.models.graphs import Graphs
from raywm.models.inference import Models, Shared
from raywm.models.optimiser import adam, minimise
from raywm.models.precision import usable_precision
from raywm.models.torch_state import keep_freed_memory, seeded
from raywm.models.twin_critic import TwinCritic, value_of_networks
from raywm.stored import Tree

Value = Callable[[Tensor, Tensor], Tensor]  # Of observations [B, O] and actions [B, A], or a stack [P, B, ·] of them.


@dataclass(frozen=True)
class ActorPhase:
    """What the actor phases of a generation have in common."""

    widths: tuple[int, ...]
    policy: ActorSettings
    critic: CriticFactory  # It also gives the device and the precision.
    observations: np.ndarray | Tensor  # [N, O]: all those in the replay. On a GPU they are a tensor.
    updates: int
    batch_size: int
    lr: float
    saturation_penalty: float

    def train(self, members: np.ndarray, value: Value, seeds: Sequence[int]) -> Tensor:
        """Steps on −Q with a fresh Adam, for one member [D] or a stack [P, D], each with its own seed."""
        device = self.critic.spec.device
        actors = Actor(self.policy, self.widths, self.widths[-1], members, device, self.critic.spec.precision)
        optimiser = adam(actors.parameters, lr=self.lr)

        def update(observations: Tensor) -> None:
            outputs = actors.outputs(observations)
            loss = actor_loss(value(observations, outputs.tanh()), outputs, self.saturation_penalty)
            minimise(optimiser, len(seeds) * loss)  # This is the sum of the members' own losses.

        graphs = Graphs()
        generators = [np.random.default_rng(seed) for seed in seeds]
        with seeded(seeds[0], device):
            for done in range(0, self.updates, DRAWN):
                shape = (min(DRAWN, self.updates - done), self.batch_size)
                picks = np.stack([rng.integers(len(self.observations), size=shape) for rng in generators], 1)
                for observations in take(self.observations, picks if members.ndim == 2 else picks[:, 0]):
                    graphs.run(update, observations)
        return actors.parameters.detach()

    def value_of_stack(self, critics: Iterable[Critic]) -> Value:
        """Each member's value by its own critic, which is copied as it comes, and may then train on."""
        copies: list[Any] = [
            critic.first_parameters() if type(critic) is TwinCritic else self.critic_from(snapshot(critic))
            for critic in critics
        ]
        if isinstance(copies[0], Tensor):
            return value_of_networks(self.critic.spec, torch.stack(copies))

        def one_by_one(observations: Tensor, actions: Tensor) -> Tensor:
            each = zip(copies, observations, actions, strict=True)
            return torch.stack([critic.value(seen, taken, True) for critic, seen, taken in each])

        return one_by_one

    def critic_from(self, state: Tree) -> Critic:
        critic = self.critic.build()
        restore(critic, state)
        return critic


@dataclass(frozen=True)
class ActorJob:
    phase: Shared[ActorPhase]
    member: np.ndarray
    snapshot: Tree  # Of the critic, as this member's critic phase left it.
    seed: int

    def run(self, models: Models) -> np.ndarray:
        keep_freed_memory()
        phase = self.phase.get()
        # This worker's processor may lack the learner's bf16.
        spec = replace(phase.critic.spec, precision=usable_precision(phase.critic.spec.precision, "cpu"))
        phase = replace(phase, critic=replace(phase.critic, spec=spec))
        critic = phase.critic_from(self.snapshot)
        return phase.train(self.member, lambda seen, taken: critic.value(seen, taken, True), [self.seed]).numpy()
