"""Imagined windows: the jobs that make them, and the buffer that holds the latest few fits' worth."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raywm import seeds
from raywm.algorithms.mppve.settings import BLOCK, MPPVEExperiment
from raywm.algorithms.mppve.termination import Termination
from raywm.algorithms.off_policy.actor import Actor, standardiser_for
from raywm.algorithms.off_policy.explorer import GaussianNetwork
from raywm.data.replay import Replay
from raywm.data.windows import Steps, Windows
from raywm.devices import normal, take, upload
from raywm.models import actors, dynamics
from raywm.models.inference import ModelRef, Models, Shared, version_of
from raywm.policies.network import Network
from raywm.rollouts.exploration import tanh_gaussian
from raywm.rollouts.pool import Pool
from raywm.stored import Tree

GPU_BLOCK = 2**17  # The rollouts that a GPU makes at once.


@dataclass(frozen=True)
class Fit:
    """A fit of the model, with all else that is needed to imagine its windows again."""

    number: int
    seed: int
    model: Tree
    precision: str
    actor: np.ndarray
    length: int  # Model steps in a rollout.
    span: tuple[int, int]  # The positions in the real replay from which rollouts start.


@dataclass(frozen=True)
class Scene:
    """All that the rollouts after one fit have in common."""

    layout: Windows
    network: Network
    termination: Termination
    actor: np.ndarray
    elites: int
    length: int

    def roll_out(self, starts: Any, step: Callable[[Any], tuple[Any, ...]]) -> tuple[list[Any], int]:
        """Windows, and the number of predictions that were thrown away. All are arrays, or all are tensors.

        A rollout starts from k − 1 real steps. Each model step completes a window, which then slides on by one step.
        `step` gives the actions for some observations, and then the parts of the model's `Prediction`.
        """
        rule = self.termination.rule()
        history = self.layout.beginnings(starts)
        windows = []
        dropped = 0
        for _ in range(self.length):
            if not len(history.observations):
                break
            actions, next_observations, rewards, terminated, usable = step(history.observations[:, -1])
            if rule:
                terminated = rule(next_observations)
            steps = history.extended(next_observations, actions, rewards)
            rows = self.layout.join(steps, terminated)
            usable = usable & (abs(rows) < np.inf).all(1)
            windows.append(rows[usable])
            dropped += len(rows) - len(windows[-1])
            history = Steps(*(column[usable & ~terminated, 1:] for column in steps))
        return windows, dropped


@dataclass(frozen=True)
class ImagineJob:
    scene: Shared[Scene]
    model: ModelRef
    starts: np.ndarray  # Traced real windows.
    seed: int

    def run(self, models: Models) -> tuple[list[np.ndarray], int]:
        scene = self.scene.get()
        layout = scene.layout
        rng = np.random.default_rng(self.seed)
        layers = scene.network.unpack(np.array(scene.actor[None]))

        def step(observations: np.ndarray) -> tuple[np.ndarray, ...]:
            observations = np.ascontiguousarray(observations)
            count = len(observations)
            outputs = scene.network.forward(layers, observations[None], [])[0][0]
            actions = tanh_gaussian(outputs, rng.standard_normal((count, layout.actions), np.float32))
            noise = rng.standard_normal((count, layout.observations + 1), np.float32)
            elite = rng.integers(scene.elites, size=count)
            return actions, *models.call(self.model, "step", observations, actions, noise, elite)

        return scene.roll_out(self.starts, step)


class Imagination:
    """One slot of a single tensor for each kept fit. A checkpoint holds the fits, and not their rows.

    Workers make the rollouts, unless the learner has a GPU and there are no model servers.
    """

    def __init__(self, settings: MPPVEExperiment, network: GaussianNetwork, device: str) -> None:
        self._settings = settings
        self._layout = settings.layout(settings.described)
        self._network = network
        self._device = device
        self._slot_size = settings.rollouts.starts * settings.rollouts.longest
        self._rows = torch.empty(settings.kept_fits * self._slot_size, self._layout.width, device=device)
        self._counts = np.zeros(settings.kept_fits, np.int64)
        self.fits: list[Fit] = []  # The oldest comes first.
        self._imagined: set[int] = set()  # The numbers of the fits whose slots are filled.

    def __len__(self) -> int:
        return int(self._counts.sum())

    def add(self, pool: Pool, real: Replay, fit: Fit) -> tuple[int, int]:
        """Replace the oldest slot. Gives the numbers of windows kept and thrown away."""
        self.fits = [*self.fits, fit][-len(self._counts) :]
        counts = self.imagine(pool, real, fit)
        self.restore(pool, real)
        return counts

    def restore(self, pool: Pool, real: Replay) -> None:
        """Fill the slots that a `load` left empty."""
        for fit in self.fits:
            if fit.number not in self._imagined:
                self.imagine(pool, real, fit)

    def imagine(self, pool: Pool, real: Replay, fit: Fit) -> tuple[int, int]:
        settings = self._settings
        termination = settings.termination(settings.described)
        scene = Scene(self._layout, self._network, termination, fit.actor, len(fit.model["parameters"]), fit.length)
        if self._device == "cpu" or settings.uses_servers:
            blocks = self._on_workers(pool, scene, real, fit)
        else:
            blocks = self._on_device(scene, real, fit)
        slot = fit.number % len(self._counts)
        kept = 0
        dropped = 0
        for windows, lost in blocks:
            for rows in windows:
                start = slot * self._slot_size + kept
                self._rows[start : start + len(rows)] = rows
                kept += len(rows)
            dropped += lost
        self._counts[slot] = kept
        self._imagined.add(fit.number)
        return kept, dropped

    def _blocks(self, fit: Fit, size: int) -> Iterator[tuple[np.ndarray, int]]:
        """The positions in the real replay from which each block's rollouts start, and its seed."""
        starts = self._settings.rollouts.starts
        for first in range(0, starts, size):
            rng = seeds.rng(fit.seed, seeds.Purpose.IMAGINE, fit.number, first)
            yield rng.integers(*fit.span, size=min(size, starts - first)), int(rng.integers(2**63))

    def _on_workers(self, pool: Pool, scene: Scene, real: Replay, fit: Fit) -> Iterator[tuple[list[Tensor], int]]:
        model = ModelRef(version_of(fit.model), pool.share(fit.model), fit.precision)
        shared = pool.share(scene)
        jobs = (ImagineJob(shared, model, real.at(positions), seed) for positions, seed in self._blocks(fit, BLOCK))
        for windows, lost in pool.map(jobs):
            yield [upload(rows, self._device) for rows in windows], lost

    def _on_device(self, scene: Scene, real: Replay, fit: Fit) -> Iterator[tuple[list[Tensor], int]]:
        layout = self._layout
        device = self._device
        policy = self._settings.policy
        widths = (layout.observations, *policy.hidden, 2 * layout.actions)
        actor = Actor(policy, widths, layout.actions, fit.actor, device, "fp32").frozen()
        standardise = standardiser_for(self._network.normaliser, layout.observations, device)
        model = dynamics.load(fit.model, device, fit.precision)

        def step(rng: np.random.Generator, observations: Tensor) -> tuple[Tensor, ...]:
            count = len(observations)
            outputs = actor.outputs(standardise(observations))
            actions, _ = actors.tanh_gaussian(outputs, normal(rng, (count, layout.actions), device))
            noise = normal(rng, (count, layout.observations + 1), device)
            elite = upload(rng.integers(scene.elites, size=count), device)
            return actions, *model.step(observations, actions, noise, elite)

        for positions, seed in self._blocks(fit, GPU_BLOCK):
            yield scene.roll_out(real.tensor_at(positions, device), partial(step, np.random.default_rng(seed)))

    def sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Tensor:
        ends = self._counts.cumsum()
        picks = rng.integers(ends[-1], size=shape)
        slots = ends.searchsorted(picks, "right")
        within_slot = picks - (ends - self._counts)[slots]
        return take(self._rows, slots * self._slot_size + within_slot)

    def load(self, fits: list[Fit]) -> None:
        self.fits = fits
        self._counts[:] = 0
        self._imagined = set()
