"""The one real episode that a stepwise algorithm is in."""

from typing import NamedTuple

import numpy as np

from raywm import seeds
from raywm.algorithms.off_policy.settings import StepwiseExperiment
from raywm.data.episode import Episode
from raywm.data.replay import Replay
from raywm.data.windows import Windows
from raywm.errors import RunError
from raywm.infos import numbers_in
from raywm.models.inference import LocalModels
from raywm.rollouts.pool import Guard
from raywm.stored import Tree
from raywm.worlds.base import World, latest_info
from raywm.worlds.real.description import RealWorld


class Outcome(NamedTuple):
    """Of one step. The last two are given only if it ended the episode."""

    reward: float
    episode: Episode | None = None
    info: dict[str, float] | None = None


class _Running:
    """An episode in a world of one row."""

    def __init__(self, world: World, seed: int) -> None:
        self._world = world
        self.observations = [world.reset(np.array([seed]), np.array([seed]))[0].copy()]
        self.rewards: list[float] = []
        self.terminated = False
        self.ended = False
        self.info: dict[str, float] = {}

    def step(self, action: np.ndarray) -> None:
        observations, rewards, terminated, truncated = self._world.step(action[None])
        self.observations.append(observations[0].copy())
        self.rewards.append(float(rewards[0]))
        self.terminated = bool(terminated[0])
        # No action can be chosen from an observation that is not finite.
        self.ended = bool(terminated[0] or truncated[0] or not np.isfinite(observations).all())
        if self.ended:
            self.info = numbers_in(latest_info(self._world, np.array([0]))[0])


class Collector:
    """Steps the environment into a replay, in the learner's process but under the guard that every rollout has.

    An episode in progress is its seed and its actions, from which the simulator's state can always be found again:
    after a resume, after a failure, and after a validation in this process has used the same instances.
    """

    def __init__(self, world: RealWorld, settings: StepwiseExperiment, layout: Windows) -> None:
        self._real = world
        self.step_limit: int | None = None
        self._seed = settings.seed
        self._survival_bonus = settings.survival_bonus
        self._guard = Guard(settings.resources.deadline)
        self.single = Windows(layout.observations, layout.actions)
        self.transitions = Replay(settings.replay_size, self.single.width)
        self.steps = 0
        self.episodes = 0
        self._actions: list[np.ndarray] = []
        self._running: _Running | None = None
        self._opened: tuple[object, int] | None = None

    def observe(self) -> np.ndarray:
        return self._guard.run(self._current).observations[-1]

    def act(self, action: np.ndarray) -> Outcome:
        running = self._guard.run(lambda: self._step(action))
        self._actions.append(action)
        self.steps += 1
        self._store()
        cut = self.step_limit is not None and len(self._actions) >= self.step_limit
        if not (running.ended or cut):
            return Outcome(running.rewards[-1])
        episode = self._latest(len(self._actions))
        self._next_episode()
        return Outcome(running.rewards[-1], episode, running.info)

    def _store(self) -> None:
        self.transitions.add(self.single.cut(self._to_learn(1)))

    def _to_learn(self, steps: int) -> Episode:
        return self._latest(steps).without_bonus(self._survival_bonus)

    def _latest(self, steps: int) -> Episode:
        running = self._running
        assert running is not None
        observations = np.array(running.observations[-steps - 1 :])
        return Episode(
            observations, np.array(self._actions[-steps:]), np.array(running.rewards[-steps:]), running.terminated
        )

    def _step(self, action: np.ndarray) -> _Running:
        running = self._current()
        self._running = None  # If the step fails, the guard's next attempt must not find this world again.
        running.step(action)
        self._running = running
        return running

    def _current(self) -> _Running:
        if self._opened != self._openings():
            self._running = None
        while self._running is None:
            self._running = self._replay_actions()
            # Only an environment that ignores its seed can end sooner than it did before.
            if self._running.ended:
                self._next_episode()
        return self._running

    def _replay_actions(self) -> _Running:
        seed = seeds.episode(self._seed, seeds.Purpose.TRAIN, self.episodes)
        running = _Running(self._real.open(LocalModels()), seed)
        self._opened = self._openings()
        for action in self._actions:
            if not running.ended:
                running.step(action)
        return running

    def _openings(self) -> tuple[object, int]:
        """This changes whenever another world takes this process's instances of the environment."""
        instances = self._real.instances
        return instances, instances.opened

    def _next_episode(self) -> None:
        self.episodes += 1
        self._actions = []
        self._running = None

    def state(self) -> Tree:
        return {
            "counts": [self.steps, self.episodes],
            "actions": np.array(self._actions, np.float32),
            "transitions": self.transitions.state(),
        }

    def load(self, state: Tree) -> None:
        self.steps, self.episodes = state["counts"]
        self._actions = list(state["actions"])
        self._running = None
        self.transitions.load(state["transitions"])


class WindowCollector(Collector):
    """Also keeps the real steps as windows of `layout`, of which `spare` stay readable after they leave the replay."""

    def __init__(self, world: RealWorld, settings: StepwiseExperiment, layout: Windows, spare: int = 0) -> None:
        super().__init__(world, settings, layout)
        self._layout = layout
        self.windows = Replay(settings.replay_size, layout.traced_width, spare)

    def _store(self) -> None:
        super()._store()
        self.windows.add(self._layout.cut(self._to_learn(self._layout.steps), traced=True))

    def require_windows(self, key: str) -> None:
        if not len(self.windows):
            raise RunError(
                f"The warm-up gave no {self._layout.steps} finite steps in a row to learn from. Check the "
                f"environment's rewards and observations, or lower {key}."
            )

    def state(self) -> Tree:
        return super().state() | {"windows": self.windows.state()}

    def load(self, state: Tree) -> None:
        super().load(state)
        self.windows.load(state["windows"])
