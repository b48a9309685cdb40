"""The one episode loop."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple, Protocol

import numpy as np

from raywm.data.episode import Episode
from raywm.infos import numbers_in
from raywm.policies.policy import ENDLESS, never_ended
from raywm.worlds.base import Step, World, latest_info

# Sees each step: the live rows, what they saw, what they did, and what followed.
StepObserver = Callable[[np.ndarray, np.ndarray, np.ndarray, Step], None]
# Is called after each step, so that a caller in this process can give a long episode up.
PULSE: ContextVar[Callable[[], None] | None] = ContextVar("pulse", default=None)


class Agent(Protocol):
    def act(self, observations: np.ndarray) -> np.ndarray: ...

    def keep(self, live: np.ndarray) -> None: ...


class Played(NamedTuple):
    returns: np.ndarray
    lengths: np.ndarray
    infos: list[dict[str, float]]  # The numbers in each episode's last `info`.


def play(
    world: World,
    agent: Agent,
    seeds: np.ndarray,
    tasks: np.ndarray | None = None,
    watch: StepObserver | None = None,
    limited: bool = True,
) -> Played:
    """Play one episode for each seed, in lockstep.

    `limited` is False for a world with no time limit, which is then not trusted to end.
    """
    returns = np.zeros(len(seeds))
    lengths = np.zeros(len(seeds), np.int64)
    infos: list[dict[str, float]] = [{} for _ in seeds]
    rows = np.arange(len(seeds))  # The episodes that are still live.
    running = np.zeros(len(seeds))  # Their returns so far.
    time = 0
    pulse = PULSE.get()
    observations = world.reset(seeds, seeds if tasks is None else tasks)
    while True:
        actions = agent.act(observations)
        step = world.step(actions)
        if watch:
            watch(rows, observations, actions, step)
        observations, rewards, terminated, truncated = step
        running += rewards
        time += 1
        if pulse:
            pulse()
        done = terminated | truncated
        if np.count_nonzero(done):
            for row, info in zip(rows[done], latest_info(world, np.flatnonzero(done)), strict=True):
                infos[row] = numbers_in(info)
            returns[rows[done]] = running[done]
            lengths[rows[done]] = time
            if done.all():
                return Played(returns, lengths, infos)
            live = ~done
            rows = rows[live]
            running = running[live]
            observations = observations[live]
            world.keep(live)
            agent.keep(live)
        if time == ENDLESS and not limited:
            raise never_ended()


class Recorder:
    """An observer that keeps whole episodes."""

    def __init__(self) -> None:
        self._steps: list[tuple[np.ndarray, ...]] = []
        self._first: np.ndarray | None = None

    def __call__(self, rows: np.ndarray, observations: np.ndarray, actions: np.ndarray, step: Step) -> None:
        if self._first is None:
            self._first = observations
        self._steps.append((rows, actions, *step))

    def episodes(self) -> list[Episode]:
        assert self._first is not None
        rows, actions, shown, rewards, terminated, _ = (np.concatenate(part) for part in zip(*self._steps, strict=True))
        episodes = []
        for row, first in enumerate(self._first):
            own = np.flatnonzero(rows == row)
            observations = np.concatenate([first[None], shown[own]])
            episodes.append(Episode(observations, actions[own], rewards[own], bool(terminated[own[-1]])))
        return episodes
