"""`algorithm: world-models`: collect, train V, encode, train M, evolve C. An iteration is a slice of one stage.

This is the procedure of Ha and Schmidhuber 2018, "World Models", section 3.2, with the rounds of their section 5.
"""

import math
import time
from dataclasses import replace

import numpy as np

from raywm import seeds, stored
from raywm.algorithms.base import Algorithm, Evaluation, Host
from raywm.algorithms.es.evolution import Evolution
from raywm.algorithms.world_models import reuse, symptoms
from raywm.algorithms.world_models.arenas import Arenas
from raywm.algorithms.world_models.budget import EpisodeCost, explain_cuts, fit_to_budget
from raywm.algorithms.world_models.dataset import Dataset, latents_name
from raywm.algorithms.world_models.fitting import Fitter, finite
from raywm.algorithms.world_models.jobs import Collected, EncodeJob
from raywm.algorithms.world_models.measures import measure_m, measure_v, recall
from raywm.algorithms.world_models.progress import SHARD_EPISODES, SLICE_BATCHES, Effort, Frozen, Progress
from raywm.algorithms.world_models.settings import WorldModelsExperiment
from raywm.data.shards import Shard
from raywm.errors import InputError
from raywm.models import torch_state
from raywm.models.precision import has_bf16, resolve_precision
from raywm.models.world_model import WorldModel
from raywm.policies.frames import FrameSettings
from raywm.policies.policy import Policy
from raywm.seeds import Purpose
from raywm.stored import Tree

MOST_STARTS = 1024
BEST_COMPRESSION = 0.05  # Of frames by zstd, for the estimate of disk space that is made before any exist.


class WorldModels(Algorithm):
    settings: WorldModelsExperiment

    def __init__(self, settings: WorldModelsExperiment, host: Host) -> None:
        super().__init__(settings, host)
        precision = resolve_precision(settings.world_model.precision, host.device)
        seed = seeds.derive(settings.seed, Purpose.INIT, 1)
        self.model = WorldModel(settings.model_sizes(self.described), host.device, precision, seed)
        self.fitter = Fitter(self.model, settings.world_model)
        self.network = settings.network(self.described)
        self.evolution = Evolution(settings, host, self.network)
        self.progress = Progress(effort=None if settings.follows_budget else settings.effort)
        self.frozen: Frozen | None = None
        self._arenas: Arenas | None = None
        self._warnings: list[str | None] = []

    @property
    def frames(self) -> FrameSettings:
        assert self.described.world.frames
        return self.described.world.frames

    @property
    def effort(self) -> Effort:
        return self.progress.effort or self.settings.effort

    @property
    def arenas(self) -> Arenas:
        """Made once for each frozen model, so that its weights are sent to the workers once."""
        if self._arenas is None:
            self._arenas = Arenas(self.settings, self.described, self.pool, self.frozen, self.model.precision)
        return self._arenas

    def start(self) -> None:
        store = self.host.store
        if self.settings.world_model.source:
            saved = stored.unpack(reuse.KIND, store.get(reuse.GIVEN_MODEL), reuse.GIVEN_MODEL)
            torch_state.load_module(self.model, saved["model"]["weights"])
            self._freeze(Frozen(self.model.tree(), saved["starts"], saved.get("recalled")))
            self.evolution.warm_start()
            self.progress.stage = "evolve"
        elif self.settings.data:
            for name in store.names(f"{reuse.GIVEN_EPISODES}*"):
                self.progress.add_shard(name, len(Shard(store.get(name), name).lengths))
            self.progress.stage = "train V"

    def step(self) -> Tree:
        progress = self.progress
        stage = progress.stage
        metrics: Tree = {"stage": stage, "round": progress.round, "stage_progress": None}
        # Each advances `position`, and gives the position at which its stage ends, if it does.
        slices = {
            "collect": self._collect,
            "train V": self._train_v,
            "encode": self._encode,
            "train M": self._train_m,
            "evolve": self._evolve,
        }
        began = time.perf_counter()
        total, measured = slices[stage]()
        metrics |= measured
        if total is not None:
            metrics["stage_progress"] = min(1.0, progress.position / total)
        if metrics["stage_progress"] == 1:
            progress.next_stage(self.settings.stages)
            if progress.stage == "evolve":
                self._freeze(Frozen(self.model.tree(), *self._dream_starts()))
        if stage != "evolve":
            metrics[f"seconds_{stage.lower().replace(' ', '_')}"] = time.perf_counter() - began
        warning = " ".join(filter(None, [*self._warnings, metrics.pop("warning", None)]))
        self._warnings.clear()
        return metrics | {"warning": warning} if warning else metrics

    def _collect(self) -> tuple[int, Tree]:
        progress = self.progress
        total = self._this_round(self.effort.episodes)
        if progress.position == 0:
            frames = total * (self.described.world.max_steps or 100) / self.frames.action_repeat
            self._require_disk(frames * math.prod(self.frames.shape) * BEST_COMPRESSION)
        # One shard shows what an episode costs, before the budget is shared out.
        shards = progress.shards_a_slice(total / SHARD_EPISODES) if progress.effort else 1
        firsts = range(progress.position, total, SHARD_EPISODES)[:shards]
        jobs = (
            self.arenas.collect_job(self.evolution, self._collection_seeds(first, total), first // SHARD_EPISODES)
            for first in firsts
        )
        steps = 0
        size = 0
        returns: list[float] = []
        for first, collected in zip(firsts, self.pool.map(jobs), strict=True):
            name = f"episodes-{progress.round:03}-{first:08}.parquet"
            self.host.store.put(name, collected.shard)
            progress.add_shard(name, len(collected.returns))
            if len(progress.shards) == 1:
                self._inspect_first_shard(collected)
            steps += collected.steps
            size += len(collected.shard)
            returns += collected.returns
        progress.position += len(returns)
        total = self._this_round(self.effort.episodes)
        self._require_disk(size / len(returns) * (total - progress.position))
        finite_returns = list(filter(math.isfinite, returns))
        metrics = {"env_steps": steps, "episodes": progress.episodes, "non_finite": len(returns) - len(finite_returns)}
        return total, metrics | {"collect_return": float(np.mean(finite_returns or math.nan))}

    def _inspect_first_shard(self, collected: Collected | None) -> None:
        """Warn of frames that show nothing, and share out the budget. `collected` is None for given episodes."""
        dataset = Dataset(self.host.store, self.progress.shards)
        name = next(iter(dataset.names), None)
        if name is None:
            return
        episodes = Shard(self.host.store.get(name), f"data/{name}").episodes()
        frames = (frame for episode in episodes for frame in episode.observations)
        self._warnings.append(symptoms.of_frames(frames, f"The frames of the first {len(episodes)} episodes"))
        if self.progress.effort is None:
            count = len(episodes)
            cost = EpisodeCost(collected.steps / count, collected.seconds / count) if collected else None
            with torch_state.threads(self.settings.resources.threads or 1):
                self.progress.effort = fit_to_budget(self.settings, self.model, episodes, cost)
            self._warnings.append(explain_cuts(self.settings.effort, self.effort))

    def _train_v(self) -> tuple[int, Tree]:
        if self.settings.data and self.progress.round == self.progress.position == 0:
            self._inspect_first_shard(None)
        dataset = Dataset(self.host.store, self.progress.shards)
        total = self._this_round(self.effort.v_batches)
        batches, rng = self._next_batches(total, stream=0)
        episodes = dataset.window(2 * len(batches) * self.settings.world_model.vae.batch, rng=rng)
        with torch_state.threads(self.settings.resources.threads or 1):
            loss = finite(self.fitter.fit_v(episodes, batches, total, rng), "V", "vae")
            errors = measure_v(self.model, dataset.window(1024, held_out=True))
        if dataset.missing:
            self._warnings.append(f"{dataset.missing} shards are missing; going on without them.")
        if batches.stop == total:
            self._warnings.append(symptoms.of_v(errors))
        return total, {"vae_loss": loss, **errors}

    def _encode(self) -> tuple[int, Tree]:
        progress = self.progress
        store = self.host.store
        total = len(progress.shards)
        due = list(progress.shards)[progress.position :][: 2 * progress.shards_a_slice(total)]
        progress.position += len(due)
        present = set(store.names())
        names = [name for name in due if name in present]
        model = self.arenas.reference(self.model.tree())
        jobs = (EncodeJob(model, f"data/{name}", store.get(name)) for name in names)
        for name, latents in zip(names, self.pool.map(jobs), strict=True):
            store.put(latents_name(name, progress.round), latents)
        return total, {}

    def _train_m(self) -> tuple[int, Tree]:
        how = self.settings.world_model
        dataset = self._latents()
        total = self._this_round(self.effort.m_batches)
        batches, rng = self._next_batches(total, stream=1)
        episodes = dataset.window(len(batches) * how.memory.batch * how.memory.sequence // 2, rng=rng)
        with torch_state.threads(self.settings.resources.threads or 1):
            loss = finite(self.fitter.fit_m(episodes, batches, total, rng), "M", "memory")
            errors = measure_m(self.model, dataset.window(2048, held_out=True), how.sample)
        if batches.stop == total:
            self._warnings.append(symptoms.of_m(errors))
        return total, {"m_loss": loss, **errors}

    def _evolve(self) -> tuple[int | None, Tree]:
        settings = self.settings
        steps, metrics = self.evolution.generation(self.arenas.training(), settings.evolution_block)
        self.progress.position += 1
        is_last_round = self.progress.round + 1 == settings.rounds.count
        total = None if is_last_round else settings.rounds.generations
        return total, {"imagined_steps" if settings.imagines else "env_steps": steps, **metrics}

    def evaluate(self) -> Evaluation | None:
        """The real return, which chooses `best`; and beside it the dream's, which would flatter."""
        if not self.evolution.search.generation or self.progress.stage not in ("evolve", "collect"):
            return None
        mean = self.evolution.search.mean
        arena = self.arenas.validation(self.evolution.normaliser)
        real = self.validate(arena, mean, block=1 if self.described.world.approximate else None)
        metrics = {}
        if self.settings.imagines:
            dreamt = self.validate(replace(arena, world=self.arenas.dream()), mean)
            metrics["dream_return"] = float(dreamt.returns.mean())
        return Evaluation(real.returns[0], real.steps, metrics, real.infos)

    def policy(self) -> Policy:
        """Before the first generation, this is the initial controller on V and M as they stand."""
        vision = {
            "frames": self.frames.dump(),
            "features": self.settings.features,
            "sample": self.settings.world_model.sample,
            "temperature": self.settings.dream.temperature,
            "model": self.frozen.model if self.frozen else self.model.tree(),
        }
        return self.make_policy(self.network, self.evolution.search.mean, self.evolution.normaliser, vision=vision)

    def state(self) -> Tree:
        return {
            **self.progress.state(),
            **Frozen.state_of(self.frozen),
            "frames": self.frames.dump(),
            "weights": torch_state.module_state(self.model),
            "optimisers": {name: torch_state.optimiser_state(each) for name, each in self.fitter.optimisers.items()},
            "precision": self.model.precision,
            "evolution": self.evolution.state(),
        }

    def load(self, state: Tree) -> None:
        self.progress = Progress.from_state(state, self.settings.effort)
        self.frozen = Frozen.from_state(state)
        self._arenas = None
        if "frames" in state:
            # An environment that its seed does not decide might suggest another range today.
            world = replace(self.described.world, frames=FrameSettings.parse(state["frames"]))
            self.described = replace(self.described, world=world)
        torch_state.load_module(self.model, state["weights"])
        for name, optimiser in self.fitter.optimisers.items():
            torch_state.load_optimiser(optimiser, state["optimisers"][name])
        self.model.precision = state["precision"]
        chose_bf16 = self.settings.world_model.precision == "auto" and state["precision"] == "bf16"
        if chose_bf16 and not has_bf16(self.model.device):
            self.model.precision = "fp32"
            self._warnings.append("This trial began in bf16, which this machine lacks, so it goes on in fp32.")
        self.evolution.load(state["evolution"])

    def _this_round(self, in_first_round: int) -> int:
        return math.ceil(in_first_round * (self.settings.rounds.share if self.progress.round else 1))

    def _next_batches(self, total: int, stream: int) -> tuple[range, np.random.Generator]:
        progress = self.progress
        batches = range(progress.position, min(total, progress.position + SLICE_BATCHES))
        progress.position = batches.stop
        return batches, seeds.rng(self.settings.seed, Purpose.FIT, stream, progress.round, batches.start)

    def _collection_seeds(self, first: int, total: int) -> np.ndarray:
        count = min(SHARD_EPISODES, total - first)
        return seeds.episodes(self.settings.seed, Purpose.TRAIN, count, self.progress.round, first, 1)

    def _require_disk(self, size: float) -> None:
        free = self.host.store.free_bytes()
        if size > free:
            message = f"the episodes need {size / 1e9:.3g} GB or more, and the run's disk has {free / 1e9:.3g} GB free."
            raise InputError(f"{message} Make room and resume, or collect fewer.", "collect.episodes")

    def _latents(self) -> Dataset:
        shards = self.progress.shards
        return Dataset(self.host.store, {latents_name(name, self.progress.round): shards[name] for name in shards})

    def _dream_starts(self) -> tuple[np.ndarray | None, Tree | None]:
        if not self.settings.reads_m:
            return None, None
        dataset = self._latents()
        starts = dataset.first_observations(MOST_STARTS)
        if self.settings.dream.start == "first":
            return starts, None
        rng = seeds.rng(self.settings.seed, Purpose.FIT, 2, self.progress.round)
        episodes = dataset.window(32 * MOST_STARTS, rng=rng)
        with torch_state.threads(1):
            return starts, recall(self.model, episodes, self.settings.world_model.sample, MOST_STARTS, rng)

    def _freeze(self, frozen: Frozen) -> None:
        self.frozen = frozen
        self._arenas = None
        self.host.store.put(reuse.MODEL, reuse.pack_model(frozen, self.frames, self.settings.world_model))
