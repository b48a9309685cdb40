"""Training on an environment whose keywords follow schedules."""

from dataclasses import astuple, replace
from typing import Any

import numpy as np

from raywm.rollouts.streams import Streams
from raywm.rollouts.streams.record import Position, Record, Recovery
from raywm.schedules import Clock
from raywm.stored import Tree
from raywm.worlds.real.description import RealWorld
from raywm.worlds.settings import EnvSettings


def stage_metrics(env: EnvSettings, clock: Clock) -> Tree:
    """The value of each keyword that follows a schedule: `kwargs.g` gives `curriculum_g`."""
    return {
        "curriculum_" + key.replace("kwargs.", "").replace(".", "_"): float(schedule.at(clock))
        for key, schedule in env.curriculum().items()
    }


class StagedStreams(Streams):
    """Live episodes that follow a curriculum. Each stage starts them anew, in environments built for it."""

    def __init__(self, env: EnvSettings, world: RealWorld, *arguments: Any, **options: Any) -> None:
        """`env` holds the schedules. The other arguments are those of `Streams`."""
        super().__init__(world, *arguments, **options)
        self._env = env
        self._is_staged = bool(env.curriculum())
        self._enter(Clock(), self._episodes())

    def metrics(self) -> Tree:
        return stage_metrics(self._env, self._stage)

    def follow(self, clock: Clock) -> None:
        """Call this between segments. A stage lasts until each row has ended an episode, or none might ever end."""
        if not self._is_staged or self._env.at(clock) == self._env.at(self._stage):
            return
        if (self._episodes() > self._first_episodes).all():
            self._records = [_next_episodes(record.position) for record in self._records]
            self._enter(clock, self._episodes())

    def _episodes(self) -> np.ndarray:
        return np.concatenate([record.position.episodes for record in self._records])

    def _enter(self, stage: Clock, first_episodes: np.ndarray) -> None:
        self._stage = stage
        self._first_episodes = first_episodes
        if self._is_staged:
            env = self._env.at(stage)
            self._specs = [replace(spec, world=replace(spec.world, env=env)) for spec in self._specs]
            self._loads += 1  # No block that is live may go on.

    def state(self) -> Tree:
        stage = {"stage": list(astuple(self._stage)), "first_episodes": self._first_episodes}
        return super().state() | (stage if self._is_staged else {})

    def load(self, state: Tree) -> None:
        super().load(state)
        if self._is_staged:
            self._enter(Clock(*state["stage"]), state["first_episodes"])


def _next_episodes(position: Position) -> Record:
    episodes = position.episodes + 1
    fresh = Position.start(len(episodes))._replace(clock=position.clock, episodes=episodes, reset_episodes=episodes)
    return Record(Recovery(fresh, np.zeros(0), np.zeros(0)))
