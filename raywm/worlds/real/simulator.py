"""The Simulator seam: a way to run a real environment as a batch of episodes."""

from dataclasses import dataclass, field
from typing import Protocol

import gymnasium as gym

from raywm.policies.frames import FrameSettings
from raywm.worlds.base import World
from raywm.worlds.real.instances import Instances, instances
from raywm.worlds.settings import EnvSettings, TaskSettings

# The obstacle of a simulator that was never meant for the environment. Under `auto`, it is not worth a mention.
UNKNOWN_ENV = "it does not know this environment"


@dataclass(frozen=True)
class EnvRequest:
    """The environment that a simulator is asked to run."""

    env: EnvSettings
    tasks: TaskSettings | None
    frames: FrameSettings | None  # If this is set, observations are prepared frames in place of vectors.
    max_steps: int | None
    # For a world that outlives its job: the instances to use in place of those that the process's jobs share.
    lasting: Instances | None = field(default=None, kw_only=True, compare=False)

    @property
    def renders(self) -> bool:
        return self.frames is not None and self.frames.source == "render"

    @property
    def instances(self) -> Instances:
        return self.lasting or instances(self.env, self.tasks, self.renders)

    @property
    def plain_env(self) -> gym.Env:
        """One instance of the Gymnasium environment, which this process builds once."""
        return self.instances.take(1)[0]


class Simulator(Protocol):
    """Built with no arguments. `env.simulator` names a built-in one, or a user's as `file.py:Name`."""

    @property
    def width(self) -> int:
        """The most episodes that it runs at once."""

    @property
    def exact(self) -> bool:
        """Whether a seed gives the episode that Gymnasium gives. If not, validation runs on Gymnasium."""

    def obstacle(self, request: EnvRequest) -> str | None:
        """Why it cannot run this environment, as a clause that follows "because". None if it can."""

    def open(self, request: EnvRequest) -> World:
        """A world for one job. Costly parts can be kept in `request.instances.cache`."""
