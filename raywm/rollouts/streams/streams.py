"""The learner's side of the streams. It holds all that matters, so the live blocks are only a cache."""

import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from raywm import spaces
from raywm.data.episode import Episode
from raywm.errors import InputError
from raywm.models.inference import Held, Models, Shared
from raywm.policies.choice import Chooser
from raywm.rollouts.pool import Guard, LocalPool, Pool
from raywm.rollouts.streams.actors import Actor, Decision, Noise
from raywm.rollouts.streams.block import Block, BlockSpec
from raywm.rollouts.streams.hosting import ChildBlock, Lease
from raywm.rollouts.streams.record import Position, Record, Recovery
from raywm.rollouts.streams.segment import Segment, side_by_side
from raywm.stored import Tree
from raywm.worlds.real import instances
from raywm.worlds.real.description import RealWorld
from raywm.worlds.real.make import is_gymnasiums_own
from raywm.worlds.real.simulators import BatchedMujoco, Vector, allows_several_worlds

QUICK_BLOCK = 32  # The rows of a quick simulator that share a job. From here on it is most of the cost.


def natural_envs(world: RealWorld) -> int:
    """The rows of a VectorEnv whose size the user has set, and otherwise 1."""
    return world.width if isinstance(world.simulator, Vector) and world.simulator.is_sized else 1


def count_blocks(world: RealWorld, envs: int, block: int | None = None) -> int:
    """The jobs of a segment, and so the most workers that the streams can keep busy."""
    return math.ceil(envs / _block_rows(world, block))


def _block_rows(world: RealWorld, wanted: int | None) -> int:
    if isinstance(world.simulator, Vector):
        return min(wanted or world.width, world.width)
    if not allows_several_worlds(world, world.simulator):
        return 1
    is_quick = isinstance(world.simulator, BatchedMujoco) or is_gymnasiums_own(world.env)
    return wanted or (QUICK_BLOCK if is_quick else 1)


@dataclass(frozen=True)
class Advance:
    """A job. It gives None if it needs the recovery, which is large and so is seldom sent."""

    lease: Lease
    actor: Shared[Actor]
    steps: int
    max_steps: int | None
    recovery: Recovery | None

    def run(self, models: Models) -> tuple[Segment, Position] | None:
        block = self.lease.find()
        if block is None:
            if self.recovery is None:
                return None
            block = self.lease.rebuild(self.recovery)
        return self.lease.advance(block, self.actor.get(), self.steps, self.max_steps)


@dataclass(frozen=True)
class _Given:
    actions: np.ndarray

    def act(self, observations: np.ndarray, allowed: np.ndarray | None, noise: Noise) -> Decision:
        return Decision(self.actions)


class PendingSegment:
    def __init__(self, collect: Callable[[], Segment]) -> None:
        self._collect = collect
        self._segment: Segment | None = None

    def result(self) -> Segment:
        """Wait for the segment. Only now do the streams, and their state, move on."""
        if self._segment is None:
            self._segment = self._collect()
        return self._segment


class Streams:
    """`envs` live episodes. Either `advance` steps them on the pool, or `observe` and `step` do in this process."""

    def __init__(
        self,
        world: RealWorld,
        envs: int,
        seed: int,
        pool: Pool,
        deadline: float = 120.0,
        block: int | None = None,
        chooser: Chooser | None = None,
        staggered: bool = False,
    ) -> None:
        """`block` rows share a job and each call of the actor. That may change bits, so the experiment decides it.

        An environment that may allow one instance a process has one row a block, whatever `block` is.
        If `staggered`, the first episodes are cut at even distances, so that every segment holds all parts of an
        episode. A VectorEnv's rows cannot start again early, and so are never staggered.
        """
        self.envs = envs
        self._pool = pool
        self._guard = Guard(deadline)
        self._name = uuid.uuid4().hex
        self._loads = 0
        self._in_flight = False

        self._shares_process = self._guard.run(lambda: allows_several_worlds(world, world.simulator))
        block = _block_rows(world, block)
        action_size = spaces.Actions(self._guard.run(lambda: world.plain_env).action_space).size
        staggered &= not isinstance(world.simulator, Vector)
        stagger = (world.max_steps or 0) / envs if staggered else 0.0
        self._specs = [
            BlockSpec(world, range(envs)[first : first + block], seed, action_size, chooser, stagger)
            for first in range(0, envs, block)
        ]
        self._records = [Record.start(len(spec.rows)) for spec in self._specs]
        self._workers = list(range(len(self._specs)))  # Where each block last ran.

    def advance(self, actor: Actor, steps: int, max_steps: int | None = None) -> PendingSegment:
        """Start `steps` steps of every row, without waiting. An episode is truncated once it has `max_steps`."""
        if self._in_flight:
            raise RuntimeError("Take the result of the last segment before the streams advance again.")
        shared = self._pool.share(actor) if len(self._specs) > 1 else Held(actor)
        jobs = []
        futures = []
        for index, record in enumerate(self._records):
            to_replay = record.position.steps_to_replay
            jobs.append(Advance(self._lease(index), shared, steps, max_steps, None if to_replay else record.recovery()))
            # A block that a lost worker displaced goes back to its own once that costs less than a segment.
            futures.append(self._pool.submit(jobs[index], self._workers[index] if to_replay > steps else index))
        self._in_flight = True

        def collect() -> Segment:
            self._in_flight = False
            for index, job in enumerate(jobs):
                if futures[index].result() is None:
                    whole = replace(job, recovery=self._records[index].recovery())
                    futures[index] = self._pool.submit(whole, index)
            results = [future.result() for future in futures]
            self._workers = [future.worker for future in futures]
            return self._move_on(results)

        return PendingSegment(collect)

    def observe(self) -> np.ndarray:  # [N, O]
        """What the next `step` acts on."""
        return np.concatenate([self._block_here(index).observe() for index in range(len(self._specs))])

    def step(self, actions: np.ndarray, max_steps: int | None = None) -> Segment:
        """One step with the given actions [N, A]."""

        def step_block(index: int) -> tuple[Segment, Position]:
            lease = self._lease_here(index)
            block = lease.find() or lease.rebuild(self._records[index].recovery())
            rows = lease.spec.rows
            return lease.advance(block, _Given(actions[rows.start : rows.stop]), 1, max_steps)

        return self._move_on([self._guard.run(partial(step_block, index)) for index in range(len(self._specs))])

    @property
    def replayed(self) -> Episode | None:
        """The first row's live episode as far as it was replayed, if `observe` had to replay it."""
        block = self._lease_here(0).find()
        return block.replayed() if block else None

    def state(self) -> Tree:
        return {"blocks": [record.recovery().state() for record in self._records]}

    def load(self, state: Tree) -> None:
        records = [Record(Recovery.from_state(block)) for block in state["blocks"]]
        sizes = [len(record.position.episodes) for record in records]
        if sizes != [len(spec.rows) for spec in self._specs]:
            raise InputError(f"the checkpoint holds {sum(sizes)} live episodes in {len(sizes)} blocks.", "envs")
        self._records = records
        self._loads += 1
        self._in_flight = False

    def close(self) -> None:
        """End the blocks in this process. Those on workers end with their pool."""
        for index in range(len(self._specs)):
            instances.release(self._lease(index).key)

    def _lease(self, index: int, meets_other_jobs: bool = True) -> Lease:
        return Lease(
            key=f"{self._name}/{index}",
            spec=self._specs[index],
            loads=self._loads,
            clock=self._records[index].position.clock,
            shares_process=self._shares_process,
            is_only_block=len(self._specs) == 1,
            meets_other_jobs=meets_other_jobs,
        )

    def _lease_here(self, index: int) -> Lease:
        return self._lease(index, meets_other_jobs=isinstance(self._pool, LocalPool))

    def _block_here(self, index: int) -> Block | ChildBlock:
        lease = self._lease_here(index)
        return lease.find() or self._guard.run(lambda: lease.rebuild(self._records[index].recovery()))

    def _move_on(self, results: list[Any]) -> Segment:
        for record, (segment, position) in zip(self._records, results, strict=True):
            record.extend(segment, position)
        return side_by_side([segment for segment, _ in results])
