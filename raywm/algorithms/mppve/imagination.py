"""Imagined windows: the jobs that make them, and the buffer that holds the latest few fits' worth."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from raywm import seeds
from raywm.algorithms.mppve.settings import BLOCK
from raywm.algorithms.mppve.termination import Termination
from raywm.data.replay import Replay
from raywm.data.windows import Steps, Windows
from raywm.models.inference import ModelRef, Models, Shared, version_of
from raywm.policies.network import Network
from raywm.rollouts.exploration import tanh_gaussian
from raywm.rollouts.pool import Pool
from raywm.stored import Tree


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


@dataclass(frozen=True)
class ImagineJob:
    scene: Shared[Scene]
    model: ModelRef
    starts: np.ndarray  # Traced real windows.
    seed: int

    def run(self, models: Models) -> tuple[np.ndarray, int]:
        """Windows, and the number of predictions that were thrown away.

        A rollout starts from k − 1 real steps. Each model step completes a window, which then slides on by one step.
        """
        scene = self.scene.get()
        layout = scene.layout
        rule = scene.termination.rule()
        rng = np.random.default_rng(self.seed)
        layers = scene.network.unpack(np.array(scene.actor[None]))
        history = layout.beginnings(self.starts)
        windows = [np.empty((0, layout.width), np.float32)]
        dropped = 0
        for _ in range(scene.length):
            observations = np.ascontiguousarray(history.observations[:, -1])
            count = len(observations)
            if not count:
                break
            outputs = scene.network.forward(layers, observations[None], [])[0][0]
            actions = tanh_gaussian(outputs, rng.standard_normal((count, layout.actions), np.float32))
            noise = rng.standard_normal((count, layout.observations + 1), np.float32)
            elite = rng.integers(scene.elites, size=count)
            prediction = models.call(self.model, "step", observations, actions, noise, elite)
            next_observations, rewards, terminated, usable = prediction
            if rule:
                terminated = rule(next_observations)

            steps = history.extended(next_observations, actions, rewards)
            rows = layout.join(steps, terminated)
            usable = usable & np.isfinite(rows).all(1)
            windows.append(rows[usable])
            dropped += count - int(usable.sum())
            history = Steps(*(column[usable & ~terminated, 1:] for column in steps))
        return np.concatenate(windows), dropped


class Imagination:
    """One slot of a single array for each kept fit. A checkpoint holds the fits, and not their rows."""

    def __init__(
        self, layout: Windows, network: Network, termination: Termination, slots: int, starts: int, longest: int
    ) -> None:
        self._layout = layout
        self._network = network
        self._termination = termination
        self._starts = starts
        self._slot_size = starts * longest
        self._rows = np.empty((slots * self._slot_size, layout.width), np.float32)
        self._counts = np.zeros(slots, np.int64)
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
        slot = fit.number % len(self._counts)
        kept = 0
        dropped = 0
        for rows, lost in pool.map(self._jobs(pool, real, fit)):
            start = slot * self._slot_size + kept
            self._rows[start : start + len(rows)] = rows
            kept += len(rows)
            dropped += lost
        self._counts[slot] = kept
        self._imagined.add(fit.number)
        return kept, dropped

    def _jobs(self, pool: Pool, real: Replay, fit: Fit) -> Iterator[ImagineJob]:
        model = ModelRef(version_of(fit.model), pool.share(fit.model), fit.precision)
        elites = len(fit.model["parameters"])
        scene = pool.share(Scene(self._layout, self._network, self._termination, fit.actor, elites, fit.length))
        oldest, end = fit.span
        for first in range(0, self._starts, BLOCK):
            rng = seeds.rng(fit.seed, seeds.Purpose.IMAGINE, fit.number, first)
            starts = real.at(rng.integers(oldest, end, size=min(BLOCK, self._starts - first)))
            yield ImagineJob(scene, model, starts, int(rng.integers(2**63)))

    def sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        ends = self._counts.cumsum()
        picks = rng.integers(ends[-1], size=shape)
        slots = ends.searchsorted(picks, "right")
        within_slot = picks - (ends - self._counts)[slots]
        return self._rows.take(slots * self._slot_size + within_slot, 0)

    def load(self, fits: list[Fit]) -> None:
        self.fits = fits
        self._counts[:] = 0
        self._imagined = set()
