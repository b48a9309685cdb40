"""`algorithm: world-models`: collect, train V, encode, train M, train C. An iteration is a slice of one stage.

This is the procedure of Ha and Schmidhuber 2018, "World Models", section 3.2, with the rounds of their section 5.
"""

import copy
import math
import time
from dataclasses import asdict, replace

import numpy as np

from raywm import seeds
from raywm.algorithms.base import Algorithm, Evaluation, Host, Iteration
from raywm.algorithms.world_models import reuse, symptoms
from raywm.algorithms.world_models.arenas import Arenas
from raywm.algorithms.world_models.budget import EpisodeCost, explain_cuts, fit_to_budget
from raywm.algorithms.world_models.controllers import Reinforced, Searched
from raywm.algorithms.world_models.dataset import Dataset, latents_name
from raywm.algorithms.world_models.fitting import Fitter, finite
from raywm.algorithms.world_models.jobs import Collected, EncodeJob, collect
from raywm.algorithms.world_models.measures import measure_m, measure_v, recall
from raywm.algorithms.world_models.peers import Peers
from raywm.algorithms.world_models.settings import DREAM_BLOCK, WorldModelsExperiment
from raywm.algorithms.world_models.stages import (
    SHARD_EPISODES,
    SLICE_BATCHES,
    Cursor,
    Frozen,
    StageLengths,
    shards_a_slice,
)
from raywm.data.episode import Episode
from raywm.data.shards import Shard
from raywm.errors import InputError
from raywm.models import torch_state
from raywm.models.precision import has_bf16, resolve_precision
from raywm.models.world_model import WorldModel
from raywm.policies.frames import FrameSettings
from raywm.policies.policy import Policy
from raywm.rollouts.pool import Future
from raywm.rollouts.scoring import Arena
from raywm.seeds import Purpose
from raywm.stored import Tree

MOST_STARTS = 1024
PPO_STARTS = 8192  # A critic could learn fewer by heart.
BEST_COMPRESSION = 0.05  # Of frames by zstd, for the estimate of disk space that is made before any exist.


class WorldModels(Algorithm):
    settings: WorldModelsExperiment

    def __init__(self, settings: WorldModelsExperiment, host: Host) -> None:
        super().__init__(settings, host)
        precision = resolve_precision(settings.world_model.precision, host.device)
        seed = seeds.derive(settings.seed, Purpose.INIT, 1)
        self.model = WorldModel(settings.model_sizes(self.described), host.device, precision, seed)
        self.fitter = Fitter(self.model, settings.world_model)
        self.peers = Peers(settings, self.model)
        self.network = settings.network(self.described)
        self.controller = (Reinforced if settings.learner == "ppo" else Searched)(settings, host, self.network)
        self.cursor = Cursor()
        self.lengths = settings.lengths  # The first shard may show that the budget needs shorter ones.
        self.frozen: Frozen | None = None
        self._arenas: Arenas | None = None
        self._warnings: list[str | None] = []

    @property
    def frames(self) -> FrameSettings:
        assert self.described.world.frames
        return self.described.world.frames

    @property
    def arenas(self) -> Arenas:
        """Made once for each frozen model, so that its weights are sent to the workers once."""
        if self._arenas is None:
            self._arenas = Arenas(self.settings, self.described, self.pool, self.frozen, self.model.precision)
        self._arenas.described = self.described  # It follows a curriculum.
        return self._arenas

    def start(self) -> None:
        store = self.host.store
        if self.settings.world_model.source:
            saved = reuse.unpack_model(store.get(reuse.GIVEN_MODEL), reuse.GIVEN_MODEL)
            torch_state.load_module(self.model, saved["model"]["weights"])
            self._freeze(Frozen(self.model.tree(), saved["starts"], saved["recalled"]))
            self.controller.warm_start()
            self.cursor.stage = "evolve"
        elif self.settings.data:
            for name in store.names(f"{reuse.GIVEN_EPISODES}*"):
                self.cursor.add_shard(name, len(Shard(store.get(name), name).lengths))
            self.cursor.stage = "train V"

    def step(self) -> Iteration:
        cursor = self.cursor
        stage = cursor.stage
        self.fitter.clock = self.clock
        slices = {
            "collect": self._collect,
            "train V": self._train_v,
            "encode": self._encode,
            "train M": self._train_m,
            "evolve": self._evolve,
        }
        began = time.perf_counter()
        done = slices[stage]()
        done.stage = stage
        done.metrics["round"] = cursor.round
        if done.stage_progress == 1:
            cursor.next_stage(self.settings.stages)
            if cursor.stage == "evolve":
                self._freeze(self._as_fitted())
        if stage != "evolve":
            done.metrics[f"seconds_{stage.lower().replace(' ', '_')}"] = time.perf_counter() - began
        done.chosen = self._chosen()
        done.warnings += filter(None, self._warnings)
        self._warnings.clear()
        return done

    def _chosen(self) -> Tree:
        given = self.settings.frames.dump()
        chosen = {f"frames.{name}": value for name, value in self.frames.dump().items() if value != given[name]}
        if self.settings.world_model.source:
            return chosen
        lengths = replace(self.lengths, episodes=self.cursor.episodes) if self.settings.data else self.lengths
        return chosen | lengths.by_key()

    def _share_done(self, total: int) -> float:
        return min(1.0, self.cursor.position / total)

    def _collect(self) -> Iteration:
        cursor = self.cursor
        if cursor.position == 0:
            frames = self._episodes_due * (self.described.world.max_steps or 100) / self.frames.action_repeat
            self._require_disk(frames * math.prod(self.frames.shape) * BEST_COMPRESSION)
        start = cursor.position
        shards: list[Collected] = []
        is_first = not cursor.shards
        if is_first and self.settings.follows_budget:
            # One shard shows what an episode costs, before the budget is shared out.
            shards += self._collect_until(SHARD_EPISODES)
            self._fit_to_budget(EpisodeCost(shards[0].steps / cursor.position, shards[0].seconds / cursor.position))
        shards += self._collect_until(start + SHARD_EPISODES * shards_a_slice(self._episodes_due / SHARD_EPISODES))
        if is_first:
            self._warn_of_blank_frames()
        returns = np.concatenate([each.returns for each in shards])
        size = sum(len(each.shard) for each in shards)
        self._require_disk(size / len(returns) * (self._episodes_due - cursor.position))
        finite_returns = returns[np.isfinite(returns)]
        metrics: Tree = {
            "episodes": cursor.episodes,
            "non_finite": len(returns) - len(finite_returns),
            "collect_return": float(finite_returns.mean()) if len(finite_returns) else math.nan,
        }
        steps = sum(each.steps for each in shards)
        return Iteration(steps, metrics=metrics, stage_progress=self._share_done(self._episodes_due))

    @property
    def _episodes_due(self) -> int:
        return self._this_round(self.lengths.episodes)

    def _collect_until(self, episodes: int) -> list[Collected]:
        """Play and store shards until this round has so many episodes, or all that are due."""
        cursor = self.cursor
        firsts = range(cursor.position, min(episodes, self._episodes_due), SHARD_EPISODES)
        controller = self.controller.parameters, self.controller.normaliser
        jobs = [
            self.arenas.collect_job(*controller, self._collection_seeds(first), first // SHARD_EPISODES)
            for first in firsts
        ]
        shards = collect(self.pool, jobs)
        for first, collected in zip(firsts, shards, strict=True):
            name = f"episodes-{cursor.round:03}-{first:08}.parquet"
            self.host.store.put(name, collected.shard)
            cursor.add_shard(name, len(collected.returns))
            cursor.position += len(collected.returns)
        return shards

    def _first_episodes(self) -> list[Episode]:
        """Those of the first shard that is still there."""
        names = Dataset(self.host.store, self.cursor.shards).names
        return Shard(self.host.store.get(names[0]), f"data/{names[0]}").episodes() if names else []

    def _warn_of_blank_frames(self) -> None:
        episodes = self._first_episodes()
        frames = (frame for episode in episodes for frame in episode.observations)
        self._warnings.append(symptoms.of_frames(frames, f"The frames of the first {len(episodes)} episodes"))

    def _fit_to_budget(self, cost: EpisodeCost | None) -> None:
        episodes = self._first_episodes()
        if not episodes:
            return
        with torch_state.threads(self.settings.resources.threads or 1):
            self.lengths = fit_to_budget(self.settings, self.model, episodes, cost, max(1, self.pool.workers))
        if self.lengths != self.settings.lengths:
            self._warnings.append(explain_cuts(self.lengths))

    def _train_v(self) -> Iteration:
        if self.settings.data and self.cursor.round == self.cursor.position == 0:
            self._warn_of_blank_frames()
            self._fit_to_budget(None)
        dataset = Dataset(self.host.store, self.cursor.shards)
        total = self._this_round(self.lengths.v_batches)
        batches, rng = self._next_batches(total, stream=0)
        episodes = dataset.window(2 * len(batches) * self.settings.world_model.vae.batch, rng=rng)
        with torch_state.threads(self.settings.resources.threads or 1):
            loss = finite(self.fitter.fit_v(episodes, batches, total, rng), "V", "vae")
            errors = measure_v(self.model, dataset.window(1024, held_out=True))
        if dataset.missing:
            self._warnings.append(f"{dataset.missing} shards are missing; going on without them.")
        if batches.stop == total:
            self._warnings.append(symptoms.of_v(errors))
        return Iteration(metrics={"vae_loss": loss, **errors}, stage_progress=self._share_done(total))

    def _encode(self) -> Iteration:
        cursor = self.cursor
        store = self.host.store
        total = len(cursor.shards)
        due = list(cursor.shards)[cursor.position :][: 2 * shards_a_slice(total)]
        cursor.position += len(due)
        present = set(store.names())
        names = [name for name in due if name in present]
        model = self.arenas.reference(self.model.tree())
        jobs = (EncodeJob(model, f"data/{name}", store.get(name)) for name in names)
        for name, latents in zip(names, self.pool.map(jobs), strict=True):
            store.put(latents_name(name, cursor.round), latents)
        return Iteration(stage_progress=self._share_done(total))

    def _train_m(self) -> Iteration:
        how = self.settings.world_model
        dataset = self._latents()
        total = self._this_round(self.lengths.m_batches)
        batches, rng = self._next_batches(total, stream=1)
        episodes = dataset.window(len(batches) * how.memory.batch * how.memory.sequence // 2, rng=rng)
        with torch_state.threads(self.settings.resources.threads or 1):
            loss = finite(self.fitter.fit_m(episodes, batches, total, rng), "M", "memory")
            self.peers.fit(episodes, batches, total, self.clock)
            errors = measure_m(self.model, dataset.window(2048, held_out=True), how.sample)
        if batches.stop == total:
            self._warnings.append(symptoms.of_m(errors))
        return Iteration(metrics={"m_loss": loss, **errors}, stage_progress=self._share_done(total))

    def _evolve(self) -> Iteration:
        settings = self.settings
        done = self.controller.improve(self.arenas, self.clock)
        self.cursor.position += 1
        # The last round goes on until `stop`.
        if self.cursor.round + 1 < settings.rounds.count:
            done.stage_progress = self._share_done(settings.rounds.generations)
        return done

    def start_evaluation(self) -> Future[Evaluation] | None:
        """The real return, which chooses `best`; and beside it the dream's, which would flatter."""
        has_learned = self.controller.generation or self.settings.starts_from_policy
        if not has_learned or self.cursor.stage not in ("evolve", "collect"):
            return None
        mean = self.controller.parameters
        if self.settings.env.is_absent:
            judged = Arena(self.arenas.judged_dream, self.network, self.controller.normaliser)
            return self.start_validating(judged, mean, DREAM_BLOCK)
        arena = self.arenas.validation(self.controller.normaliser)
        real = self.start_validating(arena, mean, block=1 if self.described.world.approximate else None)
        if not self.settings.imagines:
            return real
        block = self.settings.evolution_block if self.settings.dreams_on_gpu else None
        dreamt = self.start_validating(replace(arena, world=self.arenas.dream(self.clock)), mean, block)
        return real.then(lambda done: replace(done, metrics={"dream_return": float(dreamt.result().returns.mean())}))

    def policy(self) -> Policy:
        """Before the first generation, this is the initial controller on V and M as they stand."""
        vision = {
            "frames": self.frames.dump(),
            "features": self.settings.features,
            "sample": self.settings.world_model.sample,
            "temperature": self.settings.dream.temperature,
            "model": self.frozen.model if self.frozen else self.model.tree(),
        }
        return self.make_policy(self.network, self.controller.parameters, self.controller.normaliser, vision=vision)

    def state(self) -> Tree:
        return {
            "cursor": asdict(self.cursor),
            "lengths": asdict(self.lengths),
            "frozen": self.frozen and vars(self.frozen),
            "frames": self.frames.dump(),
            "weights": torch_state.module_state(self.model),
            "optimisers": {name: torch_state.optimiser_state(each) for name, each in self.fitter.optimisers.items()},
            "peers": self.peers.state(),
            "precision": self.model.precision,
            "evolution": self.controller.state(),
        }

    def load(self, state: Tree) -> None:
        self.cursor = Cursor(**copy.deepcopy(state["cursor"]))
        self.lengths = StageLengths(**state["lengths"])
        self.frozen = state["frozen"] and Frozen(**state["frozen"])
        self._arenas = None
        # An environment that its seed does not decide might suggest another range today.
        frames = FrameSettings(**self.frames.dump() | state["frames"])
        self.described = replace(self.described, world=replace(self.described.world, frames=frames))
        torch_state.load_module(self.model, state["weights"])
        self.fitter = Fitter(self.model, self.settings.world_model)  # A CUDA graph would keep the old moments.
        for name, optimiser in self.fitter.optimisers.items():
            torch_state.load_optimiser(optimiser, state["optimisers"][name])
        self.model.precision = state["precision"]
        chose_bf16 = self.settings.world_model.precision == "auto" and state["precision"] == "bf16"
        if chose_bf16 and not has_bf16(self.model.device):
            self.model.precision = "fp32"
            self._warnings.append("This trial began in bf16, which this machine lacks, so it goes on in fp32.")
        self.peers = Peers(self.settings, self.model)
        self.peers.load(state["peers"])
        self.controller.load(state["evolution"])

    def _this_round(self, in_first_round: int) -> int:
        return math.ceil(in_first_round * (self.settings.rounds.share if self.cursor.round else 1))

    def _next_batches(self, total: int, stream: int) -> tuple[range, np.random.Generator]:
        cursor = self.cursor
        batches = range(cursor.position, min(total, cursor.position + SLICE_BATCHES))
        cursor.position = batches.stop
        return batches, seeds.rng(self.settings.seed, Purpose.FIT, stream, cursor.round, batches.start)

    def _collection_seeds(self, first: int) -> np.ndarray:
        count = min(SHARD_EPISODES, self._episodes_due - first)
        return seeds.episodes(self.settings.seed, Purpose.TRAIN, count, self.cursor.round, first, 1)

    def _require_disk(self, size: float) -> None:
        free = self.host.store.free_bytes()
        if size > free:
            message = f"the episodes need {size / 1e9:.3g} GB or more, and the run's disk has {free / 1e9:.3g} GB free."
            raise InputError(f"{message} Make room and resume, or collect fewer.", "collect.episodes")

    def _latents(self) -> Dataset:
        shards = self.cursor.shards
        return Dataset(self.host.store, {latents_name(name, self.cursor.round): shards[name] for name in shards})

    def _as_fitted(self) -> Frozen:
        """With the states that dreams start from."""
        if not self.settings.reads_m:
            return Frozen(self.model.tree(), None, None)
        starts = self._latents().first_observations(MOST_STARTS)
        recalled, *others = (self._recall(model) for model in (self.model, *self.peers.models))
        pairs = zip(self.peers.weights(), others, strict=True)
        peers = [{"weights": weights, "memories": theirs and theirs["memories"]} for weights, theirs in pairs]
        return Frozen(self.model.tree(), starts, recalled, peers)

    def _recall(self, model: WorldModel) -> Tree | None:
        """Every M recalls the same steps."""
        if self.settings.dream.start == "first":
            return None
        rng = seeds.rng(self.settings.seed, Purpose.FIT, 2, self.cursor.round)
        count, steps_for_each = (PPO_STARTS, 8) if self.settings.learner == "ppo" else (MOST_STARTS, 32)
        episodes = self._latents().window(count * steps_for_each, rng=rng)
        with torch_state.threads(1):
            return recall(model, episodes, self.settings.world_model.sample, count, rng)

    def _freeze(self, frozen: Frozen) -> None:
        self.frozen = frozen
        self._arenas = None
        self.host.store.put(reuse.MODEL, reuse.pack_model(frozen, self.frames, self.settings.world_model))
