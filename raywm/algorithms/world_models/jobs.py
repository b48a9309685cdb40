"""What rollout workers do for World Models. Shards travel as bytes, so workers need no shared disk."""

import itertools
import math
import time
from dataclasses import dataclass, replace

import numpy as np

from raywm.data.episode import Episode
from raywm.data.shards import Shard, write_shard
from raywm.models.inference import ModelRef, Models
from raywm.policies.team import Team
from raywm.rollouts.episodes import Agent, Recorder, play
from raywm.rollouts.pool import Pool
from raywm.rollouts.scoring import Arena
from raywm.spaces import Actions
from raywm.stored import Tree
from raywm.worlds.learned.latent import PerceptionSpec

ENCODE_BATCH = 128


class _Seeing:
    """A controller that is shown frames, so that frames are what gets recorded."""

    def __init__(self, agent: Agent, perception: PerceptionSpec, models: Models, seeds: np.ndarray) -> None:
        self._agent = agent
        self._actions = perception.actions
        self._perception = perception.begin(models, seeds)
        self._last_effects: np.ndarray | None = None

    def act(self, observations: np.ndarray) -> np.ndarray:
        features = self._perception.see(observations, self._last_effects)
        actions = self._agent.act(features)
        self._last_effects = self._actions.effect(actions)
        return actions

    def keep(self, live: np.ndarray) -> None:
        if self._last_effects is not None:
            self._last_effects = self._last_effects[live]
        self._perception.keep(live)
        self._agent.keep(live)


@dataclass(frozen=True)
class Collected:
    shard: bytes
    returns: list[float]
    steps: int
    seconds: float


@dataclass(frozen=True)
class CollectJob:
    arena: Arena  # Its world shows frames.
    parameters: np.ndarray
    perception: PerceptionSpec | None  # None while actions are random.
    actions: Actions
    about: Tree  # For the shard's footer.
    seeds: np.ndarray

    def run(self, models: Models) -> Collected:
        spec = self.arena.world
        world = spec.open(models)
        began = time.perf_counter()
        episodes: list[Episode] = []
        steps = 0
        for seeds in self.batches():
            recorder = Recorder()
            play(world, self._agent(models, seeds), seeds, watch=recorder, limited=spec.max_steps is not None)
            episodes += [each._replace(actions=self.actions.effect(each.actions)) for each in recorder.episodes()]
            steps += world.steps
        shard = write_shard(episodes, self.about)
        returns = [float(episode.rewards.sum()) for episode in episodes]
        return Collected(shard, returns, steps, time.perf_counter() - began)

    def batches(self) -> list[np.ndarray]:
        """The seeds that play together."""
        width = self.arena.world.width
        return [self.seeds[start : start + width] for start in range(0, len(self.seeds), width)]

    def _agent(self, models: Models, seeds: np.ndarray) -> Agent:
        arena = self.arena
        assert arena.exploration
        team = Team(arena.network, arena.normaliser, self.parameters[None], len(seeds))
        agent = arena.exploration.wrap(team, seeds, arena.network.outputs)
        return _Seeing(agent, self.perception, models, seeds) if self.perception else agent


@dataclass(frozen=True)
class _JoinJob:
    parts: list[Collected]
    about: Tree

    def run(self, models: Models) -> Collected:
        episodes = [episode for part in self.parts for episode in Shard(part.shard, "in collection").episodes()]
        return Collected(
            write_shard(episodes, self.about),
            [each for part in self.parts for each in part.returns],
            sum(part.steps for part in self.parts),
            sum(part.seconds for part in self.parts),
        )


def collect(pool: Pool, jobs: list[CollectJob]) -> list[Collected]:
    """One shard for each job. Where they are too few for the workers, they are played in parts, to the same bytes."""
    cut = [[replace(job, seeds=seeds) for seeds in job.batches()] for job in jobs]
    if pool.workers == 1 or len(jobs) >= 2 * pool.workers or all(len(parts) == 1 for parts in cut):
        return list(pool.map(jobs))
    played = pool.map([part for parts in cut for part in parts])
    return list(pool.map([_JoinJob(list(itertools.islice(played, len(parts))), parts[0].about) for parts in cut]))


@dataclass(frozen=True)
class EncodeJob:
    model: ModelRef
    name: str
    shard: bytes

    def run(self, models: Models) -> bytes:
        """The same episodes, each frame replaced by the mean and log-variance of its z."""
        encoded = []
        for episode in Shard(self.shard, self.name).episodes():
            batches = np.array_split(episode.observations, math.ceil(len(episode.observations) / ENCODE_BATCH))
            latents = [np.stack(models.call(self.model, "encode", frames), 1) for frames in batches]
            encoded.append(episode._replace(observations=np.concatenate(latents)))
        return write_shard(encoded, {"model": self.model.version})
