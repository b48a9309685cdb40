"""Where a block lives between jobs: in the process that runs them, or in a child of it.

It is a child wherever the environment may allow one instance a process, since other blocks and other jobs need theirs.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from raywm.data.episode import Episode
from raywm.errors import InputError
from raywm.rollouts.streams.actors import Actor
from raywm.rollouts.streams.block import Block, BlockSpec
from raywm.rollouts.streams.child import Child
from raywm.rollouts.streams.record import Position, Recovery
from raywm.rollouts.streams.segment import Segment
from raywm.worlds.real import instances
from raywm.worlds.real.lasting import LastingWorld

HANG_AFTER_FORK = ("jax", "tensorflow")
_cannot_have_child: set[str] = set()  # The blocks for which one was tried in vain.


class ChildBlock:
    is_intact = True

    def __init__(self, spec: BlockSpec, recovery: Recovery) -> None:
        for library in HANG_AFTER_FORK:
            if library in sys.modules:
                raise InputError(
                    f"each live episode of {spec.world.env.id} needs a process of its own, which {library} does not "
                    "allow. If several instances can share a process, set this to true. Otherwise set envs: 1.",
                    "env.lockstep",
                )
        instances.close_shared()  # The child would count them as its own.
        self._child = Child(lambda: Block(spec, recovery))
        self.clock = recovery.position.clock
        self._observations: np.ndarray | None = None

    def observe(self) -> np.ndarray:
        return self._child.call("observe") if self._observations is None else self._observations

    def replayed(self) -> Episode | None:
        return self._child.call("replayed")

    def advance(self, actor: Actor, steps: int, max_steps: int | None) -> tuple[Segment, Position]:
        segment, position = self._child.call("advance", actor, steps, max_steps)
        self.clock = position.clock
        self._observations = position.observations
        return segment, position

    def close(self) -> None:
        self._child.close()


@dataclass(frozen=True)
class Lease:
    """Names one state of one block in a process's cache."""

    key: str
    spec: BlockSpec
    loads: int  # A block from before a `load` may have the right clock, and still be another.
    clock: int
    shares_process: bool  # Whether its worlds may be beside others.
    is_only_block: bool
    meets_other_jobs: bool = True

    def find(self) -> Block | ChildBlock | None:
        loads, block = instances.kept.get(self.key, (None, None))
        if block is not None and (loads, block.clock) == (self.loads, self.clock) and block.is_intact:
            return block
        return None

    def rebuild(self, recovery: Recovery) -> Block | ChildBlock:
        instances.release(self.key)
        with self._in_use():
            block = self._open(recovery)
        instances.kept[self.key] = self.loads, block
        return block

    def advance(
        self, block: Block | ChildBlock, actor: Actor, steps: int, max_steps: int | None
    ) -> tuple[Segment, Position]:
        with self._in_use():
            return block.advance(actor, steps, max_steps)

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            instances.release(self.key)  # It has stopped in the middle of a step.
            raise
        finally:
            LastingWorld.end_turn()

    def _open(self, recovery: Recovery) -> Block | ChildBlock:
        if self.shares_process:
            return Block(self.spec, recovery)
        if not self.is_only_block:
            return ChildBlock(self.spec, recovery)
        child = self._child_if_possible(recovery) if self.meets_other_jobs else None
        return child or Block(self.spec, recovery, borrows=True)

    def _child_if_possible(self, recovery: Recovery) -> ChildBlock | None:
        """None for an environment, such as a rig, of which even two processes cannot have one each."""
        if self.key in _cannot_have_child:
            return None
        child = None
        try:
            child = ChildBlock(self.spec, recovery)
            self.spec.world.instances.take(1)
        except Exception:
            if child:
                child.close()
            _cannot_have_child.add(self.key)
            return None
        return child
