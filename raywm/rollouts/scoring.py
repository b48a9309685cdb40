"""Scoring a population: its episodes are cut into jobs, and the results joined, to the same bits for any cut."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from raywm.data.episode import Episode
from raywm.models.inference import LocalModels, Models, Shared
from raywm.policies.adaptation import AdaptSettings, adapt, query_seed
from raywm.policies.choice import Chooser
from raywm.policies.network import Network
from raywm.policies.normaliser import Normaliser
from raywm.policies.team import Team
from raywm.rollouts.choosing import Choosing
from raywm.rollouts.cutting import Cost, blocks, count_jobs, even_spans
from raywm.rollouts.episodes import Agent, Recorder, play
from raywm.rollouts.exploration import Exploration
from raywm.rollouts.fitness import Fitness
from raywm.rollouts.pool import Future, Pool
from raywm.rollouts.statistics import Statistics, Tally, merge_moments
from raywm.search.low_rank import LowRank, Members, noise_size
from raywm.search.population import Population
from raywm.worlds.base import WorldSpec
from raywm.worlds.clipped import Clipped
from raywm.worlds.learned.latent import Dream
from raywm.worlds.real.description import RealWorld
from raywm.worlds.real.mujoco.entry import names_model
from raywm.worlds.real.mujoco.rules import RULES
from raywm.worlds.shortened import Shortened

BLOCK_BYTES = 32 * 2**20  # The most parameters that one job holds.
USUAL_ROWS = 16  # Of a fixed block. These spread Python's cost for a step thinly.
MANY_ROWS = 64  # For a step that costs more however few rows it has: a call into torch, or a large shared product.
WIDEST = 256  # More rows at once save nothing.
IMAGE_STRIDE = 8  # An image has so many pixels that one step in this many gives their statistics.


@dataclass(frozen=True)
class Arena:
    """All that the members of a generation have in common."""

    world: WorldSpec
    network: Network
    normaliser: Normaliser | None = None
    gather_statistics: bool = False
    record: bool = False
    exploration: Exploration | None = None
    adaptation: AdaptSettings | None = None
    survival_bonus: float = 0.0  # Taken off each step of an adaptation's queries.
    chooser: Chooser | None = None
    fitness: Fitness | None = None

    @property
    def is_whole_dream(self) -> bool:
        """Whether its episodes need only M and a built-in network, so that they can be played where M is."""
        extras = (self.record, self.exploration, self.adaptation, self.chooser, self.fitness, self.network.settings.own)
        return isinstance(self.world, Dream) and not any(extras)


@dataclass
class Scores:
    returns: np.ndarray  # [P, E]
    lengths: np.ndarray  # [P, E]
    steps: int = 0  # Of the world, an adaptation's queries included.
    statistics: Normaliser | None = None
    episodes: list[Episode] = field(default_factory=list)  # The scored ones, if the arena records.
    infos: list[dict[str, float]] = field(default_factory=list)  # The numbers in each scored episode's last `info`.
    fitness: np.ndarray | None = None  # [P, E], if the arena has one.
    info_masked: bool = False  # Whether `info` held an action mask.


@dataclass
class Part:
    """The results of some episodes, in the order of their `numbers`."""

    numbers: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray
    fitness: np.ndarray | None
    infos: list[dict[str, float]]
    episodes: list[Episode]
    steps: int
    info_masked: bool
    tally: Tally | None = None
    seconds: float = 0.0


def join(parts: Sequence[Part]) -> Part:
    """Any parts of one generation, in any order."""
    numbers = np.concatenate([part.numbers for part in parts])
    order = np.argsort(numbers, kind="stable")
    fitness = [part.fitness for part in parts if part.fitness is not None]
    tallies = [part.tally for part in parts if part.tally]
    infos = [info for part in parts for info in part.infos]
    episodes = [episode for part in parts for episode in part.episodes]
    return Part(
        numbers=numbers[order],
        returns=np.concatenate([part.returns for part in parts])[order],
        lengths=np.concatenate([part.lengths for part in parts])[order],
        fitness=np.concatenate(fitness)[order] if fitness else None,
        infos=[infos[index] for index in order.tolist()],
        episodes=[episodes[index] for index in order.tolist()] if episodes else [],
        steps=sum(part.steps for part in parts),
        info_masked=any(part.info_masked for part in parts),
        tally=Tally.join(tallies) if tallies else None,
        seconds=sum(part.seconds for part in parts),
    )


@dataclass(frozen=True)
class ScoreJob:
    shared: Shared[tuple[Arena, Population, np.ndarray]]  # With the seeds [P, E]. Each also picks its episode's task.
    start: int
    stop: int

    def run(self, models: Models) -> Part:
        arena, population, all_seeds = self.shared.get()
        player = _Player(arena, models, any_width(arena, _rank_of(population)))
        began = time.perf_counter()
        numbers = np.arange(self.start, self.stop)
        seeds = all_seeds.reshape(-1)[numbers]
        owners = numbers // all_seeds.shape[1]
        span = int(owners[0]), int(owners[-1]) + 1
        owners -= span[0]
        if arena.adaptation:
            part, moments = player.adapt_and_play(arena.adaptation, population.members(*span)[owners], seeds)
        else:
            members = population.block(*span) if isinstance(population, LowRank) else population.members(*span)
            part, moments = player.play(members, owners, seeds, seeds, arena.fitness)
        tally = Tally.of(numbers, moments) if arena.gather_statistics else None
        return replace(part, numbers=numbers, tally=tally, seconds=time.perf_counter() - began)


@dataclass(frozen=True)
class DreamJob(ScoreJob):
    """It is played in the process that holds M, and on a GPU its controllers run there too."""

    place: float  # Of its episodes among the generation's, from 0 to 1.

    def run(self, models: Models) -> Part:
        return models.run_beside(self._play, self.place)

    def _play(self, models: LocalModels) -> Part:
        if models.device == "cpu":
            return super().run(models)
        from raywm.rollouts.device_dream import play_dreams  # It loads torch.

        arena, population, all_seeds = self.shared.get()
        assert isinstance(arena.world, Dream)
        began = time.perf_counter()
        numbers = np.arange(self.start, self.stop)
        members = population.members(self.start // all_seeds.shape[1], (self.stop - 1) // all_seeds.shape[1] + 1)
        seeds = all_seeds.reshape(-1)[numbers]
        played, moments = play_dreams(arena.world, models, arena.network, arena.normaliser, members, seeds)
        return Part(
            numbers=numbers,
            returns=played.returns,
            lengths=played.lengths,
            fitness=None,
            infos=played.infos,
            episodes=[],
            steps=int(played.lengths.sum()),
            info_masked=False,
            tally=Tally(numbers[:1], np.array([len(numbers)]), moments[:, None]) if arena.gather_statistics else None,
            seconds=time.perf_counter() - began,
        )


class _Player:
    """Plays a job's episodes. Beside their results it gives their statistics [3, B, O], where O is 0 for none."""

    def __init__(self, arena: Arena, models: Models, any_width: bool) -> None:
        self._arena = arena
        self._world = arena.world.open(models)
        self._any_width = any_width

    def play(
        self, members: Members, owners: np.ndarray, seeds: np.ndarray, tasks: np.ndarray, fitness: Fitness | None
    ) -> tuple[Part, np.ndarray]:
        """`members[owners[i]]` plays the episode `seeds[i]`."""
        width = self._arena.world.width
        if self._any_width:
            spans = blocks(len(seeds), 1, min(width, WIDEST))
        else:
            spans = blocks(len(members), len(seeds) // len(members), width)
        parts, moments = [], []
        for span in spans:
            part, seen = self._play_at_once(self._team(members, owners[span]), seeds[span], tasks[span], fitness)
            part.numbers += span.start
            parts.append(part)
            moments.append(seen)
        return join(parts), np.concatenate(moments, axis=1)

    def _team(self, members: Members, owners: np.ndarray) -> Team:
        playing = members[owners[0] : owners[-1] + 1]
        if self._any_width and len(owners) > len(playing):
            # A product with several rows rounds unlike one with a single row, so each episode gets its own.
            assert isinstance(members, np.ndarray)
            if len(playing) == 1:
                playing = np.broadcast_to(members[owners[0]], (len(owners), members.shape[1]))
            else:
                playing = members[owners]
        return Team(self._arena.network, self._arena.normaliser, playing, len(owners) // len(playing))

    def _play_at_once(
        self, team: Team, seeds: np.ndarray, tasks: np.ndarray, fitness: Fitness | None
    ) -> tuple[Part, np.ndarray]:
        arena = self._arena
        agent: Agent = team
        if arena.exploration:
            agent = arena.exploration.wrap(team, seeds, arena.network.outputs)
        if arena.chooser:
            agent = Choosing(agent, arena.chooser, self._world, seeds)
        recorder = Recorder() if arena.record or fitness else None
        stride = IMAGE_STRIDE if arena.network.images else 1
        statistics = Statistics(len(seeds), arena.network.inputs, stride) if arena.gather_statistics else None
        observers = [each for each in (recorder, statistics) if each]

        def watch(*step: Any) -> None:
            for observer in observers:
                observer(*step)

        played = play(self._world, agent, seeds, tasks, watch, limited=arena.world.max_steps is not None)
        episodes = recorder.episodes() if recorder else []
        part = Part(
            numbers=np.arange(len(seeds)),
            returns=played.returns,
            lengths=played.lengths,
            fitness=fitness.of(episodes, played.infos) if fitness else None,
            infos=played.infos,
            episodes=episodes if arena.record else [],
            steps=self._world.steps,
            info_masked=isinstance(agent, Choosing) and agent.info_masked,
        )
        return part, statistics.moments() if statistics else np.zeros((3, len(seeds), 0))

    def adapt_and_play(
        self, settings: AdaptSettings, members: np.ndarray, tasks: np.ndarray
    ) -> tuple[Part, np.ndarray]:
        """Member i adapts to `tasks[i]`, and then plays it."""
        steps = 0
        moments: list[np.ndarray] = []

        def query(candidates: np.ndarray, step: int) -> np.ndarray:
            """All of a job's queries are one batch."""
            nonlocal steps
            starts = np.repeat([query_seed(task, step) for task in tasks], settings.queries)
            posed = np.repeat(tasks, settings.queries)
            played, seen = self.play(candidates.reshape(len(starts), -1), np.arange(len(starts)), starts, posed, None)
            steps += played.steps
            moments.append(
                reduce(merge_moments, (seen[:, each :: settings.queries] for each in range(settings.queries)))
            )
            return (played.returns - self._arena.survival_bonus * played.lengths).reshape(len(tasks), -1)

        adapted = adapt(settings, members, tasks, query)
        part, seen = self.play(adapted, np.arange(len(tasks)), tasks, tasks, self._arena.fitness)
        part.steps += steps
        return part, reduce(merge_moments, [*moments, seen])


def any_width(arena: Arena, rank: int | None = None) -> bool:
    """Whether an episode has the same bits whichever others are played beside it. If not, its block is fixed."""
    world = _unwrapped(arena.world)
    if world.width == 1:
        return True
    # A shared product rounds by its size, and the user's code may too, or may draw from a generator for all rows.
    if rank or arena.network.settings.own or not isinstance(world, RealWorld):
        return False
    if world.simulator_name == "mujoco.batch":
        return world.env.id in RULES or names_model(world.env.id)
    return world.simulator_name == "gymnasium" and world.env.lockstep == "auto"


def _unwrapped(world: WorldSpec) -> WorldSpec:
    """Without the wrappers that work row by row."""
    if isinstance(world, Clipped):
        return _unwrapped(world.inner)
    return _unwrapped(world.whole) if isinstance(world, Shortened) else world


def _rank_of(population: Population) -> int | None:
    return population.rank if isinstance(population, LowRank) else None


def member_bytes(arena: Arena, rank: int | None = None) -> int:
    """What a job holds for each member, or under adaptation for each episode."""
    network = arena.network
    if arena.adaptation:
        return 4 * network.size * arena.adaptation.queries
    return 4 * (noise_size(network.shapes, rank) if rank else network.size)


def block_rows(arena: Arena, members: int, episodes: int, wanted: int | None = None, rank: int | None = None) -> int:
    """The most episodes in a job. It follows from the experiment alone, never from the number of workers."""
    if wanted:
        return wanted
    total = members * episodes
    fitting = max(1, BLOCK_BYTES // member_bytes(arena, rank))
    if any_width(arena, rank):
        return min(total, fitting)
    if arena.adaptation:
        return min(max(1, 2 * USUAL_ROWS // arena.adaptation.queries), math.ceil(total / 2), fitting)
    rows = MANY_ROWS if rank or arena.network.settings.own else USUAL_ROWS
    return min(rows, math.ceil(total / 2), fitting * episodes)


def count_blocks(arena: Arena, members: int, episodes: int, wanted: int | None = None, rank: int | None = None) -> int:
    """The most jobs that the episodes can be cut into, and so the most workers that they can keep busy."""
    if any_width(arena, rank):
        return members * episodes
    return len(blocks(members, episodes, block_rows(arena, members, episodes, wanted, rank)))


def cut(
    arena: Arena, shape: tuple[int, ...], workers: int, cost: Cost | None, block: int | None, rank: int | None
) -> list[slice]:
    """The episodes of each job."""
    members, episodes = shape
    rows = block_rows(arena, members, episodes, block, rank)
    if not any_width(arena, rank):
        return blocks(members, episodes, rows)
    if cost and arena.adaptation:
        cost = replace(cost, step_seconds=cost.step_seconds * arena.adaptation.queries)
    total = members * episodes
    return even_spans(total, count_jobs(total, workers, arena.world.width, rows, cost))


def start_scoring(
    pool: Pool,
    arena: Arena,
    population: Population,
    seeds: np.ndarray,
    block: int | None = None,
    background: bool = False,
) -> Future[Scores]:
    """Have member i play the episodes `seeds[i]`, without waiting. In the `background` they fill idle workers."""
    # This tells apart the kinds of episode that one trial plays. A mix-up would cost only time.
    kind = type(arena.world), arena.world.width, member_bytes(arena), background
    spans = cut(arena, seeds.shape, pool.workers, pool.costs.get(kind), block, _rank_of(population))
    shared = pool.share((arena, population, seeds))

    def finish(parts: list[Part]) -> Scores:
        whole = join(parts)
        pool.costs[kind] = Cost(whole.seconds / max(1, whole.steps), whole.seconds / seeds.size)
        return Scores(
            returns=whole.returns.reshape(seeds.shape),
            lengths=whole.lengths.reshape(seeds.shape),
            steps=whole.steps,
            statistics=whole.tally.total() if whole.tally else None,
            episodes=whole.episodes,
            infos=whole.infos,
            fitness=None if whole.fitness is None else whole.fitness.reshape(seeds.shape),
            info_masked=whole.info_masked,
        )

    jobs = [ScoreJob(shared, span.start, span.stop) for span in spans]
    if arena.is_whole_dream:
        jobs = [DreamJob(shared, job.start, job.stop, job.start / seeds.size) for job in jobs]
    return pool.submit_all(jobs, join, background).then(finish)


def score(pool: Pool, arena: Arena, population: Population, seeds: np.ndarray, block: int | None = None) -> Scores:
    """Play member i on the episodes `seeds[i]`."""
    return start_scoring(pool, arena, population, seeds, block).result()
