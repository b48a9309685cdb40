"""Actors climbing fixed critics: one on a rollout actor's core, or all at once on a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from raywm.algorithms.off_policy.actor import Actor
from raywm.algorithms.off_policy.critics import CriticFactory, restore
from raywm.algorithms.off_policy.settings import ActorSettings
from raywm.algorithms.td3.losses import actor_loss
from raywm.algorithms.td3.settings import DRAWN
from raywm.models.critic import Critic
from raywm.models.graphs import Graphs
from raywm.models.inference import Models, Shared
from raywm.models.optimiser import adam, minimise
from raywm.models.precision import usable_precision
from raywm.models.torch_state import keep_freed_memory, seeded
from raywm.stored import Tree


@dataclass(frozen=True)
class ActorPhase:
    """What the actor phases of a generation have in common."""

    widths: tuple[int, ...]
    policy: ActorSettings
    critic: CriticFactory  # It also gives the device and the precision.
    observations: np.ndarray  # [N, O]: all those in the replay.
    updates: int
    batch_size: int
    lr: float

    def train(self, members: np.ndarray, critics: Sequence[Critic], seeds: Sequence[int]) -> Tensor:
        """Steps on −Q with a fresh Adam, for one member [D] or a stack [P, D], each with its own critic and seed."""
        device = self.critic.spec.device
        actors = Actor(self.policy, self.widths, self.widths[-1], members, device, self.critic.spec.precision)
        optimiser = adam(actors.parameters, lr=self.lr)

        def loss(critic: Critic, observations: Tensor, actions: Tensor) -> Tensor:
            return actor_loss(critic.value(observations, actions, True))

        def update_one(observations: Tensor) -> None:
            minimise(optimiser, loss(critics[0], observations[0], actors.outputs(observations[0]).tanh()))

        def update_stack(observations: Tensor) -> None:
            each = zip(critics, observations, actors.outputs(observations).tanh(), strict=True)
            minimise(optimiser, torch.stack([loss(*arguments) for arguments in each]).sum())

        update = update_one if members.ndim == 1 else update_stack
        graphs = Graphs()
        generators = [np.random.default_rng(seed) for seed in seeds]
        with seeded(seeds[0], device):
            for done in range(0, self.updates, DRAWN):
                shape = (min(DRAWN, self.updates - done), self.batch_size)
                picks = np.stack([rng.integers(len(self.observations), size=shape) for rng in generators], 1)
                for observations in torch.tensor(self.observations.take(picks, 0), device=device):  # [P, B, O]
                    graphs.run(update, observations)
        return actors.parameters.detach()

    def critic_from(self, snapshot: Tree) -> Critic:
        critic = self.critic.build()
        restore(critic, snapshot)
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
        return phase.train(self.member, [phase.critic_from(self.snapshot)], [self.seed]).numpy()
