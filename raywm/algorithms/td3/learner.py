"""TD3's updates, on a critic that any number of actors can share."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from raywm import seeds
from raywm.algorithms.off_policy.actor import Actor, standardiser_for
from raywm.algorithms.td3.losses import actor_loss, smoothed
from raywm.algorithms.td3.settings import DRAWN, DeterministicExperiment
from raywm.data.replay import Replay
from raywm.data.windows import Windows
from raywm.devices import normal
from raywm.models.critic import CriticBatch
from raywm.models.graphs import Graphs
from raywm.models.layout import initial
from raywm.models.optimiser import adam, minimise
from raywm.models.torch_state import load_optimiser, optimiser_state
from raywm.policies.policy import Policy
from raywm.schedules import Clock
from raywm.stored import Tree


class Trainee:
    """An actor in training, with its target and a fresh Adam."""

    def __init__(self, td3: "TD3Updates", parameters: np.ndarray, clock: Clock) -> None:
        self.actor = td3.make_actor(parameters)
        self.target = td3.make_actor(parameters).frozen()
        self.updates = 0  # Of the critic, while this actor was in training.
        self._critic = td3.critic
        self._anchor = td3.anchor
        self._settings = td3.settings
        self.adam = adam(self.actor.parameters, lr=td3.settings.actor_rate(td3.settings.actor_lr, clock))
        self._graphs = Graphs()

    def update(self, observations: Tensor) -> None:
        self._graphs.run(self._policy_gradient_step, observations)

    def _policy_gradient_step(self, observations: Tensor) -> None:
        outputs = self.actor.outputs(observations)
        values = self._critic.value(observations, outputs.tanh(), True)
        loss = actor_loss(values, outputs, self._settings.saturation_penalty)
        if self._anchor:
            loss = loss + self._settings.policy.anchor * self.actor.distance_loss(self._anchor, observations, values)
        minimise(self.adam, loss)

    def state(self) -> Tree:
        networks = {"actor": self.actor.numpy(), "target": self.target.numpy()}
        return {**networks, "adam": optimiser_state(self.adam), "updates": self.updates}

    def load(self, state: Tree) -> None:
        self.actor.assign(state["actor"])
        self.target.assign(state["target"])
        load_optimiser(self.adam, state["adam"])
        self.updates = state["updates"]


class TD3Updates:
    def __init__(
        self,
        settings: DeterministicExperiment,
        layout: Windows,
        device: str,
        precision: str,
        given: Policy | None = None,
    ) -> None:
        self.settings = settings
        self.layout = layout
        self.device = device
        self.precision = precision
        self._given = given
        self.normaliser = given.normaliser if given else None
        self.standardise = standardiser_for(self.normaliser, layout.observations, device)
        self.actor_widths = (layout.observations, *settings.policy.hidden, layout.actions)
        rng = seeds.rng(settings.seed, seeds.Purpose.INIT, 1)
        self.critic_factory = settings.critic_factory(layout, rng, device, precision)
        self.critic = self.critic_factory.build()
        self.anchor = self.make_actor(given.parameters) if given else None

    def first_actor(self) -> np.ndarray:
        if self._given:
            return self._given.parameters.copy()
        return initial(self.actor_widths, 1, seeds.rng(self.settings.seed, seeds.Purpose.INIT))[0]

    def make_actor(self, parameters: np.ndarray) -> Actor:
        return Actor(
            self.settings.policy, self.actor_widths, self.layout.actions, parameters, self.device, self.precision
        )

    def interleave(
        self, trainee: Trainee, replay: Replay, updates: int, delay: int, rng: np.random.Generator
    ) -> Tensor:
        """Algorithm 1: the actor and all targets move at every `delay`th critic update. Gives the critic's losses."""
        losses = []
        for batches, noises in self.draw(replay, updates, rng):
            for rows, noise in zip(batches, noises, strict=True):
                trainee.updates += 1
                actors_turn = trainee.updates % delay == 0
                batch = self._critic_batch(trainee.target, rows, noise)
                losses.append(self.critic.learn(batch, actors_turn).detach())
                if actors_turn:
                    trainee.update(batch.observations)
                    trainee.target.move_toward(trainee.actor, self.settings.tau)
        return torch.stack(losses)

    def critic_phase(self, actor: np.ndarray, replay: Replay, updates: int, rng: np.random.Generator) -> Tensor:
        """Critic updates alone. The target actor is fixed, so its actions are found for many batches at once."""
        target = self.make_actor(actor).frozen()
        losses = []
        for batches, noises in self.draw(replay, updates, rng):
            joined = self._critic_batch(target, batches.flatten(0, 1), noises.flatten(0, 1))
            for batch in zip(*(column.split(self.settings.batch_size) for column in joined), strict=True):
                losses.append(self.critic.learn(CriticBatch(*batch), True).detach())
        return torch.stack(losses)

    def draw(self, replay: Replay, count: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """`count` batches, some at a time: transitions [N, B, W], and the noise [N, B, A] for their target actions."""
        for done in range(0, count, DRAWN):
            shape = (min(DRAWN, count - done), self.settings.batch_size)
            rows = replay.sample(shape, rng, self.device)
            yield rows, self.settings.target_noise * normal(rng, (*shape, self.layout.actions), self.device)

    def _critic_batch(self, target: Actor, rows: Tensor, noise: Tensor) -> CriticBatch:
        parts = self.layout.split(rows)
        next_observations = self.standardise(parts.next_observations)
        return CriticBatch(
            observations=self.standardise(parts.observations),
            actions=parts.actions,
            rewards=parts.rewards[:, 0],
            discounts=self.settings.gamma * (1 - parts.terminated),
            next_observations=next_observations,
            next_actions=smoothed(target.outputs(next_observations).tanh(), noise, self.settings.target_noise_clip),
        )
