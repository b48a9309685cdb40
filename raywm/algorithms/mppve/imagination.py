"""Imagined windows: the jobs that make them, and the buffer that holds the latest few fits' worth."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from raywm import seeds
from raywm.algorithms.mppve.settings import BLOCK
from raywm.algorithms.mppve.termination import Termination
from raywm.data.replay import Replay
from raywm.data.windows import Windows
from raywm.models.inference import ModelRef, Models, Shared, version_of
from raywm.policies.network import Network
from raywm.rollouts.exploration import tanh_gaussian
from raywm.rollouts.pool import Pool
from raywm.stored import Tree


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
    starts: np.ndarray  # traced real windows
    seed: int

    def run(self, models: Models) -> tuple[np.ndarray, int]:
        """Windows, and the number of predictions that were thrown away."""
        scene, rng = self.scene.get(), np.random.default_rng(self.seed)
        layout, rule = scene.layout, scene.termination.rule()
        layers = scene.network.unpack(np.array(scene.actor[None]))
        history = layout.beginnings(self.starts)
        made, dropped = [np.empty((0, layout.width), np.float32)], 0
        for _ in range(scene.length):
            if not (count := len(now := np.ascontiguousarray(history[0][:, -1]))):
                break
            outputs = scene.network.forward(layers, now[None], [])[0][0]
            actions = tanh_gaussian(outputs, rng.standard_normal((count, layout.actions), np.float32))
            noise = rng.standard_normal((count, layout.observations + 1), np.float32)
            elite = rng.integers(scene.elites, size=count)
            following, rewards, ended, usable = models.call(self.model, "step", now, actions, noise, elite)
            ended = rule(following) if rule else ended
            seen, plan, paid = (
                np.concatenate([past, new[:, None]], 1)
                for past, new in zip(history, (following, actions, rewards), strict=True)
            )
            rows = layout.join(seen, plan, paid, ended)
            usable = usable & np.isfinite(rows).all(1)
            made.append(rows[usable])
            dropped, live = dropped + count - len(made[-1]), usable & ~ended
            history = seen[live, 1:], plan[live, 1:], paid[live, 1:]
        return np.concatenate(made), dropped


class Imagination:
    """One slot of a single array for each kept fit. A checkpoint holds how each slot was made, not its rows."""

    def __init__(
        self, layout: Windows, network: Network, termination: Termination, slots: int, starts: int, longest: int
    ) -> None:
        self._fixed, self._starts, self._room = (layout, network, termination), starts, starts * longest
        self._rows = np.empty((slots * self._room, layout.width), np.float32)
        self._counts = np.zeros(slots, np.int64)
        self.recipes: list[Tree] = []  # oldest first

    def __len__(self) -> int:
        return int(self._counts.sum())

    def add(self, pool: Pool, real: Replay, recipe: Tree) -> tuple[int, int]:
        """Replace the oldest slot. Gives the numbers of windows kept and thrown away.

        A recipe has the fit's `number`, a `seed`, the `model` and its `precision`, the `actor`, the rollout `length`,
        and the `span` of the real replay to start from.
        """
        self.recipes = [*self.recipes, recipe][-len(self._counts) :]
        slot, kept, dropped = recipe["number"] % len(self._counts), 0, 0
        for rows, lost in pool.map(self._jobs(pool, real, recipe)):
            at = slot * self._room + kept
            self._rows[at : at + len(rows)] = rows
            kept, dropped = kept + len(rows), dropped + lost
        self._counts[slot] = kept
        return kept, dropped

    def _jobs(self, pool: Pool, real: Replay, recipe: Tree) -> Iterator[ImagineJob]:
        tree, (oldest, end) = recipe["model"], recipe["span"]
        model = ModelRef(version_of(tree), pool.share(tree), recipe["precision"])
        scene = pool.share(Scene(*self._fixed, recipe["actor"], len(tree["parameters"]), recipe["length"]))
        for first in range(0, self._starts, BLOCK):
            rng = seeds.rng(recipe["seed"], seeds.Purpose.IMAGINE, recipe["number"], first)
            starts = real.at(rng.integers(oldest, end, size=min(BLOCK, self._starts - first)))
            yield ImagineJob(scene, model, starts, int(rng.integers(2**63)))

    def sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        ends = self._counts.cumsum()
        picks = rng.integers(ends[-1], size=shape)
        slots = ends.searchsorted(picks, "right")
        return self._rows.take(slots * self._room + picks - (ends - self._counts)[slots], 0)

    def load(self, pool: Pool, real: Replay, recipes: list[Tree]) -> None:
        self.recipes = []
        self._counts[:] = 0
        for recipe in recipes:
            self.add(pool, real, recipe)
