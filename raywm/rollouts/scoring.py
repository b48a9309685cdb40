"""Scoring a population: cut into blocks, one job each, merged in order."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from raywm.data.episode import Episode
from raywm.models.inference import Models, Shared
from raywm.policies.adaptation import AdaptSettings, adapt, query_seed
from raywm.policies.choice import Chooser
from raywm.policies.network import Network
from raywm.policies.normaliser import Normaliser
from raywm.policies.team import Team
from raywm.rollouts.choosing import Choosing
from raywm.rollouts.episodes import Agent, Recorder, Statistics, play
from raywm.rollouts.exploration import Exploration
from raywm.rollouts.fitness import Fitness
from raywm.rollouts.pool import Future, Pool
from raywm.search.low_rank import LowRank, Members, noise_size
from raywm.search.population import Population
from raywm.worlds.base import WorldSpec

BLOCK_BYTES = 32 * 2**20  # The most parameters that one block holds.
USUAL_ROWS = 16  # These spread Python's cost for a step thinly.
MANY_ROWS = 64  # For a step that costs more however few rows it has: a call into torch, or a large shared product.
IMAGE_STRIDE = 8  # An image has so many pixels that one step in this many gives their statistics.
Tile = tuple[slice, slice]  # Some members, and some of their episodes.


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


@dataclass
class Scores:
    returns: np.ndarray  # [P, E]
    lengths: np.ndarray  # [P, E]
    steps: int = 0  # Of the world, an adaptation's queries included.
    statistics: Normaliser | None = None
    episodes: list[Episode] = field(default_factory=list)
    infos: list[dict[str, float]] = field(default_factory=list)  # The numbers in each scored episode's last `info`.
    fitness: np.ndarray | None = None  # [P, E], if the arena has one.
    info_masked: bool = False  # Whether `info` held an action mask.

    @classmethod
    def blank(cls, shape: tuple[int, ...]) -> Self:
        return cls(np.zeros(shape), np.zeros(shape, np.int64))

    def add(self, tile: Tile, part: "Scores") -> None:
        shape = self.returns[tile].shape
        self.returns[tile] = part.returns.reshape(shape)
        self.lengths[tile] = part.lengths.reshape(shape)
        if part.fitness is not None:
            if self.fitness is None:
                self.fitness = np.zeros(self.returns.shape)
            self.fitness[tile] = part.fitness.reshape(shape)
        self.steps += part.steps
        self.episodes += part.episodes
        self.infos += part.infos
        self.info_masked |= part.info_masked
        if part.statistics:
            self.statistics = self.statistics.merge(part.statistics) if self.statistics else part.statistics


@dataclass(frozen=True)
class ScoreJob:
    shared: Shared[tuple[Arena, Population]]
    first: int
    seeds: np.ndarray  # [P, E]. Each also picks its episode's task.

    def run(self, models: Models) -> Scores:
        arena, population = self.shared.get()
        block = _Block(arena, models)
        span = (self.first, self.first + len(self.seeds))
        if arena.adaptation:
            scores = block.adapt_and_play(arena.adaptation, population.members(*span), self.seeds)
        else:
            members = population.block(*span) if isinstance(population, LowRank) else population.members(*span)
            scores = block.play(members, self.seeds, self.seeds, arena.fitness)
        scores.statistics = block.statistics.total() if block.statistics else None
        return scores


class _Block:
    def __init__(self, arena: Arena, models: Models) -> None:
        self.arena = arena
        self.world = arena.world.open(models)
        stride = IMAGE_STRIDE if arena.network.images else 1
        self.statistics = Statistics(arena.network.inputs, stride) if arena.gather_statistics else None

    def play(self, members: Members, seeds: np.ndarray, tasks: np.ndarray, fitness: Fitness | None) -> Scores:
        scores = Scores.blank(seeds.shape)
        for tile in _tiles(len(seeds), seeds.shape[1], self.arena.world.width):
            team = Team(self.arena.network, self.arena.normaliser, members[tile[0]], seeds[tile].shape[1])
            scores.add(tile, self._play_at_once(team, seeds[tile].reshape(-1), tasks[tile].reshape(-1), fitness))
        return scores

    def _play_at_once(self, team: Team, seeds: np.ndarray, tasks: np.ndarray, fitness: Fitness | None) -> Scores:
        arena = self.arena
        agent: Agent = team
        if arena.exploration:
            agent = arena.exploration.wrap(team, seeds, arena.network.outputs)
        if arena.chooser:
            agent = Choosing(agent, arena.chooser, self.world, seeds)
        recorder = Recorder() if arena.record or fitness else None
        observers = [each for each in (recorder, self.statistics) if each]

        def watch(*step: Any) -> None:
            for observer in observers:
                observer(*step)

        played = play(self.world, agent, seeds, tasks, watch, limited=arena.world.max_steps is not None)
        scores = Scores(played.returns, played.lengths, self.world.steps, infos=played.infos)
        episodes = recorder.episodes() if recorder else []
        scores.episodes = episodes if arena.record else []
        scores.fitness = fitness.of(episodes, played.infos) if fitness else None
        scores.info_masked = isinstance(agent, Choosing) and agent.info_masked
        return scores

    def adapt_and_play(self, settings: AdaptSettings, members: np.ndarray, seeds: np.ndarray) -> Scores:
        tasks = seeds.reshape(-1)
        scores = Scores.blank(seeds.shape)

        def query(candidates: np.ndarray, step: int) -> np.ndarray:
            """All of a block's queries are one batch."""
            starts = np.repeat([query_seed(task, step) for task in tasks], settings.queries)[:, None]
            posed = np.repeat(tasks, settings.queries)[:, None]
            played = self.play(candidates.reshape(len(starts), -1), starts, posed, fitness=None)
            scores.steps += played.steps
            scores.episodes += played.episodes
            return (played.returns - self.arena.survival_bonus * played.lengths).reshape(len(tasks), -1)

        adapted = adapt(settings, np.repeat(members, seeds.shape[1], 0), tasks, query)
        scores.add(np.s_[:, :], self.play(adapted, tasks[:, None], tasks[:, None], self.arena.fitness))
        return scores


def _even_share(total: int, most: int) -> int:
    """The size of the parts, when `total` is cut as evenly as can be into the fewest parts of at most `most`."""
    return math.ceil(total / math.ceil(total / most))


def _tiles(members: int, episodes: int, rows: int) -> Iterator[Tile]:
    """Cut a members × episodes grid into even tiles of at most `rows` cells, in row order."""
    across = _even_share(episodes, rows)
    down = _even_share(members, max(1, rows // episodes))
    for member in range(0, members, down):
        for episode in range(0, episodes, across):
            yield slice(member, member + down), slice(episode, episode + across)


def member_bytes(arena: Arena, rank: int | None = None) -> int:
    """What a block holds for each member, or under adaptation for each episode."""
    network = arena.network
    if arena.adaptation:
        return 4 * network.size * arena.adaptation.queries
    return 4 * (noise_size(network.shapes, rank) if rank else network.size)


def block_rows(arena: Arena, members: int, episodes: int, wanted: int | None = None, rank: int | None = None) -> int:
    """Episodes in a job. It follows from the experiment alone, never from the number of workers."""
    if wanted:
        return wanted
    total = members * episodes
    if arena.world.width == 1:
        # Where rows run one by one, more jobs balance better.
        rows = min(USUAL_ROWS, math.ceil(total / 16))
    elif arena.adaptation:
        rows = min(max(1, 2 * USUAL_ROWS // arena.adaptation.queries), math.ceil(total / 2))
    else:
        rows = min(MANY_ROWS if rank or arena.network.settings.own else USUAL_ROWS, math.ceil(total / 2))
    fitting = max(1, BLOCK_BYTES // member_bytes(arena, rank))
    return min(rows, fitting if arena.adaptation else fitting * episodes)


def count_blocks(arena: Arena, members: int, episodes: int, wanted: int | None = None, rank: int | None = None) -> int:
    return sum(1 for _ in _tiles(members, episodes, block_rows(arena, members, episodes, wanted, rank)))


def start_scoring(
    pool: Pool,
    arena: Arena,
    population: Population,
    seeds: np.ndarray,
    block: int | None = None,
    background: bool = False,
) -> Future[Scores]:
    """Have member i play the episodes `seeds[i]`, without waiting. In the `background` they fill idle workers."""
    members, episodes = seeds.shape
    rank = population.rank if isinstance(population, LowRank) else None
    tiles = list(_tiles(members, episodes, block_rows(arena, members, episodes, block, rank)))
    shared = pool.share((arena, population))
    jobs = [ScoreJob(shared, tile[0].start, seeds[tile]) for tile in tiles]

    def join(parts: list[Scores]) -> Scores:
        total = Scores.blank(seeds.shape)
        for tile, part in zip(tiles, parts, strict=True):
            total.add(tile, part)
        return total

    return pool.submit_all(jobs, background=background).then(join)


def score(pool: Pool, arena: Arena, population: Population, seeds: np.ndarray, block: int | None = None) -> Scores:
    """Play member i on the episodes `seeds[i]`."""
    return start_scoring(pool, arena, population, seeds, block).result()
