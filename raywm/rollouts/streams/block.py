"""The live episodes that one job advances together."""

from dataclasses import dataclass

import numpy as np

from raywm import seeds
from raywm.data.episode import Episode
from raywm.infos import numbers_in
from raywm.policies.choice import Chooser
from raywm.rollouts.streams.actors import Actor, Noise
from raywm.rollouts.streams.record import Position, Recovery
from raywm.rollouts.streams.segment import Finished, Segment
from raywm.worlds.base import Step
from raywm.worlds.real.description import RealWorld
from raywm.worlds.real.lasting import LastingWorld


@dataclass(frozen=True)
class BlockSpec:
    world: RealWorld
    rows: range  # Among all the rows of the streams.
    seed: int
    action_size: int
    chooser: Chooser | None
    stagger: float = 0.0  # Row r's first episode is cut after r times this many steps.


class Block:
    """One world holds all its rows if it can restart some of them. Otherwise each row has a world of its own."""

    def __init__(self, spec: BlockSpec, recovery: Recovery, borrows: bool = False) -> None:
        self._spec = spec
        self._noise = Noise(spec.seed, spec.rows, spec.action_size)
        self._first_cuts = np.ceil(spec.stagger * np.array(spec.rows))
        position = recovery.position
        self.clock = position.clock
        self._episodes = position.episodes.copy()
        self._ages = position.ages.copy()
        self._returns = position.returns.copy()
        self._since_reset = position.since_reset.copy()
        self._reset_episodes = position.reset_episodes.copy()
        self._replayed: Episode | None = None
        self._earlier_steps = 0  # Those that the worlds took before their latest resets.

        first = LastingWorld(spec.world, borrows)
        self._width = len(spec.rows) if first.restarts_rows else 1
        self._worlds = [(first, slice(0, self._width))]
        try:
            for row in range(self._width, len(spec.rows)):
                self._worlds.append((LastingWorld(spec.world), slice(row, row + 1)))
            self._observations, self._reset_observations = self._recover(recovery)
        except BaseException:
            self.close()
            raise
        self._counted_steps = self._replayed_steps = self._real_steps()

    @property
    def is_intact(self) -> bool:
        return all(world.is_intact for world, _ in self._worlds)

    def close(self) -> None:
        for world, _ in self._worlds:
            world.close()

    def observe(self) -> np.ndarray:
        return self._observations

    def replayed(self) -> Episode | None:
        """The first row's live episode, as far as it was replayed when the block was opened."""
        return self._replayed

    def _position(self) -> Position:
        first, _ = self._worlds[0]
        return Position(
            clock=self.clock,
            episodes=self._episodes.copy(),
            ages=self._ages.copy(),
            returns=self._returns.copy(),
            observations=self._observations.copy(),
            saved=first.save() if len(self._worlds) == 1 else None,
            since_reset=self._since_reset.copy(),
            reset_episodes=self._reset_episodes.copy(),
            reset_observations=self._reset_observations.copy(),
        )

    def advance(self, actor: Actor, steps: int, max_steps: int | None) -> tuple[Segment, Position]:
        rows, *shape = self._observations.shape
        observations = np.empty((steps + 1, rows, *shape), self._observations.dtype)
        actions = np.empty((steps, rows, self._spec.action_size), np.float32)
        rewards = np.empty((steps, rows))
        terminated, truncated, valid = np.empty((3, steps, rows), bool)
        ages = np.empty((steps, rows), np.int64)
        masks = None
        notes: dict[str, list[np.ndarray]] = {}
        finished: list[Finished] = []
        last_observations: list[np.ndarray] = []

        for step in range(steps):
            observations[step] = self._observations
            ages[step] = self._ages
            valid[step] = self._worlds[0][0].playing  # A world of one row is reset at once, so it always plays.
            allowed = self._allowed()
            if allowed is not None:
                masks = np.ones(actions.shape, bool) if masks is None else masks
                masks[step] = allowed
            self._noise.step = self.clock
            decision = actor.act(self._observations, allowed, self._noise)
            actions[step] = decision.actions
            for name, note in decision.notes.items():
                notes.setdefault(name, []).append(np.array(note))
            outcome = self._step(actions[step], valid[step], max_steps)
            self._observations, rewards[step], terminated[step], truncated[step] = outcome
            ended = np.flatnonzero(terminated[step] | truncated[step])
            if len(ended):
                last_observations.extend(self._observations[ended])
                finished += self._finish(step, ended)
        observations[steps] = self._observations

        counted, self._counted_steps = self._counted_steps, self._real_steps()
        replayed, self._replayed_steps = self._replayed_steps, 0
        segment = Segment(
            observations=observations,
            actions=actions,
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
            valid=valid,
            ages=ages,
            allowed=masks,
            notes={name: np.array(column) for name, column in notes.items()},
            finished=finished,
            last_observations=np.array(last_observations, observations.dtype).reshape(-1, *shape),
            env_steps=self._counted_steps - counted,
            replayed_steps=replayed,
        )
        return segment, self._position()

    def _real_steps(self) -> int:
        return self._earlier_steps + sum(world.steps for world, _ in self._worlds)

    def _allowed(self) -> np.ndarray | None:
        if self._spec.chooser is None:
            return None
        infos = []
        if self._spec.chooser.info_key:
            infos = [info for world, _ in self._worlds for info in world.info(np.arange(self._width))]
        return self._spec.chooser.allowed(self._observations, infos)

    def _step(self, actions: np.ndarray, playing: np.ndarray, max_steps: int | None) -> Step:
        steps = [world.step(actions[rows].copy()) for world, rows in self._worlds]  # A world may write to them.
        observations, rewards, terminated, truncated = map(np.concatenate, zip(*steps, strict=True))
        self.clock += 1
        self._since_reset += 1
        self._ages += playing
        self._returns += rewards
        if max_steps:
            truncated |= self._ages >= max_steps
        truncated |= playing & self._at_first_cut()
        finite = np.isfinite(observations)
        if not finite.all():  # No action can be chosen from such an observation.
            truncated |= playing & ~terminated & ~finite.reshape(len(actions), -1).all(1)
        return observations, rewards, terminated, truncated

    def _at_first_cut(self) -> np.ndarray:
        return (self._episodes == 0) & (self._ages == self._first_cuts)

    def _finish(self, step: int, ended: np.ndarray) -> list[Finished]:
        """Report the episodes of these rows, and start their next ones."""
        finished = []
        is_whole = (~self._at_first_cut()).tolist()
        for index in dict.fromkeys((ended // self._width).tolist()):
            world, rows = self._worlds[index]
            own = ended[ended // self._width == index]
            for row, info in zip(own.tolist(), world.info(own - rows.start), strict=True):
                total, length = float(self._returns[row]), int(self._ages[row])
                finished.append(Finished(step, self._spec.rows[row], total, length, numbers_in(info), is_whole[row]))
            self._next_episodes(own)
            if len(own) == np.count_nonzero(world.playing):
                self._observations[rows] = self._reset_observations[rows] = self._reset(world, rows)
            else:
                self._observations[own] = world.restart(own - rows.start, self._seeds(own))
        return finished

    def _next_episodes(self, rows: np.ndarray | slice) -> None:
        self._episodes[rows] += 1
        self._ages[rows] = 0
        self._returns[rows] = 0

    def _seeds(self, rows: np.ndarray | slice) -> np.ndarray:
        spec = self._spec
        pairs = zip(self._episodes[rows].tolist(), np.array(spec.rows)[rows].tolist(), strict=True)
        return np.array([seeds.episode(spec.seed, seeds.Purpose.TRAIN, episode, row) for episode, row in pairs])

    def _reset(self, world: LastingWorld, rows: slice) -> np.ndarray:
        self._earlier_steps += world.steps
        self._since_reset[rows] = 0
        self._reset_episodes[rows] = self._episodes[rows]
        return world.reset(self._seeds(rows))

    def _recover(self, recovery: Recovery) -> tuple[np.ndarray, np.ndarray]:
        """Bring the worlds to the position. Gives the observations now, and those at the worlds' last resets."""
        position = recovery.position
        if position.saved:
            assert position.observations is not None and position.reset_observations is not None
            world, rows = self._worlds[0]
            world.load(self._seeds(rows), position.saved)
            return position.observations.copy(), position.reset_observations.copy()
        pairs = [
            self._replay(world, rows, recovery) or self._give_up(world, rows, position) for world, rows in self._worlds
        ]
        now, at_reset = map(np.concatenate, zip(*pairs, strict=True))
        return now, at_reset

    def _replay(self, world: LastingWorld, rows: slice, recovery: Recovery) -> tuple[np.ndarray, np.ndarray] | None:
        """None if the world goes another way this time, as its seed does not decide an episode."""
        position = recovery.position
        steps = int(position.since_reset[rows.start])
        self._episodes[rows] = position.reset_episodes[rows]
        self._returns[rows] = 0
        seen = [self._reset(world, rows)]
        if not steps:
            return seen[0], seen[0]
        if not _as_recorded(seen[0], position.reset_observations, rows):
            return None
        earned = []
        for actions, ended in zip(recovery.actions[-steps:, rows], recovery.ended[-steps:, rows], strict=True):
            observations, rewards, terminated, truncated = world.step(actions.copy())
            if ((terminated | truncated) & ~ended).any():
                return None
            self._returns[rows] += rewards
            if ended.any():
                own = np.flatnonzero(ended)
                self._episodes[own + rows.start] += 1
                self._returns[own + rows.start] = 0
                observations[own] = world.restart(own, self._seeds(own + rows.start))
            seen.append(observations)
            earned.append(rewards[0])
        if not _as_recorded(seen[-1], position.observations, rows):
            return None
        self._since_reset[rows] = steps
        if rows.start == 0 and self._width == 1:
            self._replayed = Episode(np.concatenate(seen), recovery.actions[-steps:, 0], np.array(earned), False)
        return seen[-1], seen[0]

    def _give_up(self, world: LastingWorld, rows: slice, position: Position) -> tuple[np.ndarray, np.ndarray]:
        self._episodes[rows] = position.episodes[rows]
        self._next_episodes(rows)
        observations = self._reset(world, rows)
        return observations, observations


def _as_recorded(observations: np.ndarray, recorded: np.ndarray | None, rows: slice) -> bool:
    return recorded is None or np.array_equal(observations, recorded[rows], equal_nan=True)
