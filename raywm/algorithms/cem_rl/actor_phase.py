"""Actors climbing fixed critics: one on a rollout actor's core, or all at once on a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from raywm.models.graphs import Graphs
from raywm.models.inference import Models, Shared
from raywm.models.kernels import Activation, Adam, through
from raywm.models.stack import Stack, Tape

DRAWN = 64  # batches gathered at a time


class Ascent:
    """Steps on −Q for each of P actors, each with a critic of its own and a fresh Adam."""

    def __init__(self, actors: Stack, critics: Stack, rate: float) -> None:
        self._actors, self._critics, self._graphs = actors, critics, Graphs()
        self.adam = Adam(actors.parameters, rate)

    def step(self, observations: Tensor) -> None:  # [P, B, O]
        self._graphs.run(self._step, observations)

    def _step(self, observations: Tensor) -> None:
        actors, critics, (_, rows, size) = self._actors, self._critics, observations.shape
        acting: Tape = []
        judging: Tape = []
        actions = actors(observations, acting).tanh()
        values = critics(torch.cat([observations, actions], -1), judging)
        slope = critics.input_gradient(judging, torch.full_like(values, -1 / rows), size)
        self.adam.step(actors.backward(acting, through("tanh", slope, actions)))
        actors.changed()


@dataclass(frozen=True)
class ActorPhase:
    """What the actor phases of a generation have in common."""

    actor: tuple[tuple[int, ...], Activation]
    critic: tuple[tuple[int, ...], Activation]
    observations: np.ndarray  # [N, O]: the replay's
    updates: int
    batch_size: int
    rate: float
    precision: str

    def train(
        self,
        members: np.ndarray,
        snapshots: np.ndarray,
        seeds: Sequence[int],
        device: str = "cpu",
        batched: bool | None = None,
    ) -> Tensor:  # [P, D]
        actors = Stack(self.actor[0], members, self.actor[1], device, self.precision, batched)
        critics = Stack(self.critic[0], snapshots, self.critic[1], device, self.precision, batched)
        ascent, generators = Ascent(actors, critics, self.rate), [np.random.default_rng(seed) for seed in seeds]
        for done in range(0, self.updates, DRAWN):
            shape = min(DRAWN, self.updates - done), self.batch_size
            picks = np.stack([rng.integers(len(self.observations), size=shape) for rng in generators], 1)
            for batch in torch.tensor(self.observations.take(picks, 0), device=device):
                ascent.step(batch)
        return actors.parameters


@dataclass(frozen=True)
class ActorJob:
    phase: Shared[ActorPhase]
    member: np.ndarray
    snapshot: np.ndarray  # of the first critic, as this member's critic phase left it
    seed: int

    def run(self, models: Models) -> np.ndarray:
        return self.phase.get().train(self.member[None], self.snapshot[None], [self.seed])[0].numpy()
