"""TD3's updates (Fujimoto et al. 2018), on twin critics that all members share."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from raywm import seeds
from raywm.algorithms.cem_rl.actor_phase import DRAWN, Ascent
from raywm.algorithms.cem_rl.settings import CEMRLExperiment
from raywm.data.replay import Replay
from raywm.data.windows import Windows
from raywm.models.critics import TwinCritics
from raywm.models.stack import Stack
from raywm.stored import Tree

DELAY = 2  # critic updates to an actor update


class Trainee:
    """An actor in training, with its target and a fresh Adam."""

    def __init__(self, td3: "TD3", member: np.ndarray) -> None:
        self.actor, self.target = td3.actor(member), td3.actor(member)
        self.ascent, self.updates = Ascent(self.actor, td3.critics.online.first(), td3.settings.actor_lr), 0

    def state(self) -> Tree:
        networks = {"actor": self.actor.numpy(), "target": self.target.numpy()}
        return {**networks, "adam": self.ascent.adam.state(), "updates": self.updates}

    def load(self, state: Tree) -> None:
        self.actor.assign(state["actor"])
        self.target.assign(state["target"])
        self.ascent.adam.load(state["adam"])
        self.updates = state["updates"]


class TD3:
    def __init__(self, settings: CEMRLExperiment, layout: Windows, device: str, precision: str) -> None:
        self.settings, self.layout, self.device, self.precision = settings, layout, device, precision
        self.widths = (layout.observations, *settings.policy.hidden, layout.actions)
        critic, rng = settings.critic, seeds.rng(settings.seed, seeds.Purpose.INIT, 1)
        self.critics = TwinCritics(
            layout.inputs, critic.hidden, critic.activation, settings.critic_lr, settings.tau, rng, device, precision
        )
        self._losses: list[Tensor] = []

    def actor(self, member: np.ndarray) -> Stack:
        return Stack(self.widths, member[None], self.settings.policy.activation, self.device, self.precision)

    def critic_phase(self, member: np.ndarray, replay: Replay, updates: int, rng: np.random.Generator) -> None:
        """Critic updates with a fixed target actor, whose actions are therefore found for many batches at once."""
        actor = self.actor(member)
        for rows, noise in self.batches(replay, updates, rng):
            following = self._following(actor, rows.flatten(0, 1), noise.flatten(0, 1)).unflatten(0, rows.shape[:2])
            errors = [self.critics.learn(*batch) for batch in zip(*self._terms(rows, following), strict=True)]
            self._losses.append(torch.stack(errors).square().mean((1, 2)))

    def interleave(self, trainee: Trainee, replay: Replay, updates: int, rng: np.random.Generator) -> None:
        """Plain TD3: the actor and all targets move at every second critic update."""
        for rows, noises in self.batches(replay, updates, rng):
            errors = []
            for batch, noise in zip(rows, noises, strict=True):
                trainee.updates += 1
                following, moving = self._following(trainee.target, batch, noise), trainee.updates % DELAY == 0
                errors.append(self.critics.learn(*self._terms(batch, following), moving))
                if moving:
                    trainee.ascent.step(batch[None, :, : self.layout.observations])
                    trainee.target.follow(trainee.actor, self.settings.tau)
            self._losses.append(torch.stack(errors).square().mean((1, 2)))

    def batches(self, replay: Replay, count: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """Transitions [N, B, W] and the clipped noise [N, B, A] for their target actions."""
        settings = self.settings
        for done in range(0, count, DRAWN):
            shape = min(DRAWN, count - done), settings.batch_size
            rows = replay.sample(shape, rng)
            noise = settings.target_noise * rng.standard_normal((*shape, self.layout.actions), np.float32)
            noise = noise.clip(-settings.target_noise_clip, settings.target_noise_clip)
            yield torch.tensor(rows, device=self.device), torch.tensor(noise, device=self.device)

    def metrics(self) -> Tree:
        """Of the critic updates since the last call."""
        losses, self._losses = self._losses, []
        return {"critic_loss": float(torch.cat(losses).mean()), "critic_updates": sum(map(len, losses))}

    def _following(self, actor: Stack, rows: Tensor, noise: Tensor) -> Tensor:
        observations = self.layout.split(rows).following
        return torch.cat([observations, (actor.member(0, observations).tanh() + noise).clamp(-1, 1)], 1)

    def _terms(self, rows: Tensor, following: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """What `TwinCritics.learn` takes."""
        inputs, rewards, terminated, _ = self.layout.split(rows)
        return inputs.contiguous(), following, rewards[..., 0], self.settings.gamma * (1 - terminated)
