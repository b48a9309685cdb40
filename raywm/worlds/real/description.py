"""A real environment: what it is like, and which simulator runs it."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import gymnasium as gym

from raywm import spaces
from raywm.errors import InputError
from raywm.models.inference import Models
from raywm.policies.frames import FrameSettings
from raywm.stored import Tree
from raywm.worlds.base import World
from raywm.worlds.real.finding_frames import find_frames
from raywm.worlds.real.instances import instances
from raywm.worlds.real.make import time_limit
from raywm.worlds.real.mujoco import entry
from raywm.worlds.real.mujoco.rules import RULES
from raywm.worlds.real.simulator import EnvRequest, Simulator
from raywm.worlds.real.simulators import BatchedMujoco, choose_simulator
from raywm.worlds.settings import EnvSettings, TaskSettings


@dataclass(frozen=True)
class RealWorld(EnvRequest):
    """An environment with the simulator that was chosen for it."""

    simulator_name: str
    simulator: Simulator

    @property
    def width(self) -> int:
        return self.simulator.width

    @property
    def approximate(self) -> bool:
        return not self.simulator.exact

    def plain(self) -> Self:
        """The world in which scores may be reported."""
        if self.simulator.exact:
            return self
        if isinstance(self.simulator, BatchedMujoco):
            return replace(self, simulator=BatchedMujoco())
        choice = choose_simulator(replace(self, env=self.env.model_copy(update={"simulator": "gymnasium"})))
        return replace(self, simulator_name=choice.name, simulator=choice.simulator)

    def with_integrator(self, integrator: str) -> Self:
        """A world on the `mujoco.batch` simulator, with another of MuJoCo's integrators."""
        return replace(self, simulator=BatchedMujoco(integrator, cast(BatchedMujoco, self.simulator).trains))

    def open(self, models: Models) -> World:
        self.instances.opened += 1
        return self.simulator.open(self)


@dataclass(frozen=True)
class EnvDescription:
    world: RealWorld
    observation_space: gym.Space
    action_space: gym.Space
    survival_bonus: float
    note: str  # which path is used, and why not a faster one
    held_out: RealWorld | None = None  # For validation, where that differs from training.
    notes: tuple[str, ...] = ()  # What a task chose for the user.
    suggested: Tree = field(default_factory=dict)  # By algorithm, the settings that suit it.
    has_privileged: bool = False  # Whether a task's observation has a part that no policy should see.

    @property
    def validation_world(self) -> RealWorld:
        return replace(self.held_out or self.world, frames=self.world.frames).plain()

    def in_stage(self, env: EnvSettings) -> Self:
        """With the keywords of one stage of a curriculum."""
        return replace(self, world=replace(self.world, env=env))

    def variant(self, env: EnvSettings, key: str) -> RealWorld:
        """Another environment for the same policy, with the same tasks and frames. Its faults are blamed on `key`."""
        world = self.world
        try:
            built = instances(env, world.tasks, world.renders).take(1)[0]
            request = EnvRequest(env, world.tasks, world.frames, time_limit(built) or env.max_steps)
            if env.simulator == world.simulator_name and copy.copy(world.simulator).obstacle(request):
                request = replace(request, env=env.model_copy(update={"simulator": "auto"}))
            choice = choose_simulator(request)
        except InputError as error:
            raise InputError(str(error), key) from None
        for name in ("observation_space", "action_space"):
            needed, found = getattr(self, name), getattr(built, name)
            if differing := spaces.difference(needed, found):
                raise InputError(
                    f"changes the {differing} of the {name.replace('_', ' ')}, from {needed} to {found}. "
                    "One policy plays both, so their spaces must be the same.",
                    key,
                )
        return RealWorld(env, world.tasks, world.frames, request.max_steps, choice.name, choice.simulator)

    @property
    def inputs(self) -> int:
        return spaces.flat_size(self.observation_space)

    @property
    def actions(self) -> spaces.Actions:
        return spaces.Actions(self.action_space)


def describe(
    env: EnvSettings, tasks: TaskSettings | None = None, frames: FrameSettings | None = None
) -> EnvDescription:
    """A curriculum is described as it ends."""
    env = env.at()
    built = instances(env, tasks, bool(frames and frames.source == "render")).take(1)[0]
    for space in (built.observation_space, built.action_space):
        spaces.to_tree(space)  # refuses those with no fixed size
    if frames and not env.is_absent:  # Recorded frames have left nothing open.
        frames = find_frames(frames, lambda render: instances(env, tasks, render).take(1)[0], env.id)
        built = instances(env, tasks, frames.source == "render").take(1)[0]
    limit = time_limit(built) or env.max_steps
    sim: Any = built.unwrapped
    survives = env.id in RULES and not env.wrappers and getattr(sim, "_terminate_when_unhealthy", False)
    bonus = float(getattr(sim, "_healthy_reward", 0)) if survives else 0.0
    choice = choose_simulator(EnvRequest(env, tasks, frames, limit))
    world = RealWorld(env, tasks, frames, limit, choice.name, choice.simulator)
    note = "no simulator, so every score is imagined" if env.is_absent else choice.note
    described = EnvDescription(world, built.observation_space, built.action_space, bonus, note)
    task = entry.mujoco_task(built)
    return _with_task(described, task) if task else described


def _with_task(described: EnvDescription, task: Any) -> EnvDescription:
    """With what a MujocoTask says of itself, and with its training copy."""
    world = described.world
    notes = task.notes()
    has_copy = task.training_copy() is not task
    if has_copy and isinstance(world.simulator, BatchedMujoco):
        world = replace(world, simulator=BatchedMujoco(trains=True))
    elif has_copy:
        notes.append("Warning: the training copy needs the tuned path, so training plays the judged episodes.")
    space = described.observation_space
    has_privileged = isinstance(space, gym.spaces.Dict) and "privileged" in space.spaces
    return replace(described, world=world, notes=tuple(notes), suggested=task.suggested, has_privileged=has_privileged)
