"""Live episodes that stay on the workers, and advance by a fixed number of steps a job."""

from raywm.rollouts.streams.actors import Actor, Decision, Noise, RandomActor
from raywm.rollouts.streams.segment import Finished, Segment
from raywm.rollouts.streams.streams import PendingSegment, Streams, count_blocks, natural_envs

__all__ = [
    "Actor",
    "Decision",
    "Finished",
    "Noise",
    "PendingSegment",
    "RandomActor",
    "Segment",
    "Streams",
    "count_blocks",
    "natural_envs",
]
