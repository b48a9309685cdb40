"""Where a controller plays: to collect episodes, to evolve, and to be validated."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from raywm import spaces
from raywm.algorithms.world_models.jobs import CollectJob
from raywm.algorithms.world_models.settings import DEFAULT_DREAM_STEPS, WorldModelsExperiment
from raywm.algorithms.world_models.stages import Frozen
from raywm.models.inference import ModelRef, version_of
from raywm.policies.frames import FrameSettings
from raywm.policies.network import Network
from raywm.policies.normaliser import Normaliser
from raywm.rollouts.exploration import Exploration
from raywm.rollouts.pool import Pool
from raywm.rollouts.scoring import Arena
from raywm.schedules import Clock
from raywm.stored import Tree
from raywm.worlds.base import WorldSpec
from raywm.worlds.clipped import Clipped
from raywm.worlds.learned.latent import Dream, Impatient, Perceived, PerceptionSpec
from raywm.worlds.real.description import EnvDescription


@dataclass
class Arenas:
    settings: WorldModelsExperiment
    described: EnvDescription
    pool: Pool
    frozen: Frozen | None  # None until V and M have first been trained.
    learner_precision: str

    def collect_job(
        self, parameters: np.ndarray, normaliser: Normaliser | None, seeds: np.ndarray, shard: int
    ) -> CollectJob:
        """Actions are random at first, and the controller's with noise once there is one."""
        how = self.settings.collect
        if self.frozen:
            exploration = Exploration("noise", how.noise_of(shard))
        else:
            exploration = Exploration("random", hold=how.hold, low=how.low, high=how.high)
        world = self._with_patience(self.described.world, charge=False)
        arena = Arena(world, self._network, normaliser, exploration=exploration)
        perception = self._perception if self.frozen else None
        about = {"env": self.settings.env.id, "frames": self._frames.dump()}
        about |= spaces.pair_to_json(self.described.observation_space, self.described.action_space)
        return CollectJob(arena, parameters, perception, self.described.actions, about, seeds)

    def training(self, clock: Clock) -> Arena:
        if self.settings.imagines:
            return Arena(self.dream(clock), self._network)
        world = self.described.world
        clipped = Clipped(world, self._reward_bounds) if self.settings.reward_clip else world
        return Arena(Perceived(self._with_patience(clipped, charge=True), self._perception), self._network)

    def validation(self, normaliser: Normaliser | None) -> Arena:
        """The plain environment seen in fp32, as the exported policy sees it."""
        exact = replace(self._perception, model=replace(self._perception.model, precision="fp32"))
        return Arena(Perceived(self.described.validation_world, exact), self._network, normaliser)

    def dream(self, clock: Clock) -> Dream:
        """The one that the controller trains in."""
        how = self.settings.dream
        decisions = self.settings.dream_decisions(self.described.world.max_steps, clock)
        return replace(
            self._training_dream, max_steps=decisions, dropout=how.dropout, reward_bounds=self._reward_bounds
        )

    @cached_property
    def _training_dream(self) -> Dream:
        assert self.frozen
        how = self.settings.dream
        return self._dream(how.start == "anywhere", self.frozen.peers[0] if self.frozen.peers else None, how.penalty)

    @cached_property
    def judged_dream(self) -> Dream:
        """Whole episodes, dreamt by the M that training never meets."""
        assert self.frozen
        return self._dream(False, self.frozen.peers[-1], 0.0)

    def _dream(self, anywhere: bool, peer: Tree | None, penalty: float) -> Dream:
        """Of the controller's own M, or of a peer."""
        assert self.frozen and self.frozen.starts is not None
        how = self.settings.dream
        repeat = self._frames.action_repeat
        perception = self._perception
        starts = self.frozen.starts
        memories = None
        if anywhere:
            assert self.frozen.recalled
            starts = self.frozen.recalled["latents"]
            memories = self.frozen.recalled["memories"]
        if peer:
            paired = {"kind": "paired", "model": self.frozen.model, "dreamer": peer["weights"], "penalty": penalty}
            perception = replace(perception, model=self.reference(paired))
            blank = np.zeros((len(starts), 4, perception.hidden), np.float32)
            memories = blank if memories is None else np.hstack([memories, peer["memories"]])
        return Dream(
            perception,
            self.pool.share(starts),
            how.temperature,
            math.ceil((self.described.world.max_steps or DEFAULT_DREAM_STEPS) / repeat),
            reward=float(repeat) if how.reward == "alive" else None,
            memories=None if memories is None else self.pool.share(memories),
            expected_endings=how.endings == "expected",
        )

    def reference(self, model: Tree) -> ModelRef:
        # A worker may lack the bf16 that the learner found, so under `auto` each looks at its own hardware.
        precision = self.settings.world_model.precision if self.learner_precision == "bf16" else "fp32"
        return ModelRef(version_of(model), self.pool.share(model), precision)

    @property
    def _frames(self) -> FrameSettings:
        assert self.described.world.frames
        return self.described.world.frames

    @cached_property
    def _network(self) -> Network:
        return self.settings.network(self.described)

    @cached_property
    def _perception(self) -> PerceptionSpec:
        assert self.frozen
        how = self.settings.world_model
        model = self.reference(self.frozen.model)
        return PerceptionSpec(model, how.latent, how.hidden, self.settings.features, how.sample, self.described.actions)

    @property
    def _reward_bounds(self) -> tuple[float, float]:
        return self.settings.reward_bounds(self._frames.action_repeat)

    def _with_patience(self, world: WorldSpec, charge: bool) -> WorldSpec:
        """With `charge`, an episode that runs out of patience pays for the steps that it skips."""
        patience = self.settings.patience
        if not patience:
            return world
        repeat = self._frames.action_repeat
        charged = (world.max_steps or 0) // repeat if charge else 0
        # Without an ending there, M may dream its way back from a state that it has hardly seen.
        ends = self.settings.imagines if patience.terminates == "auto" else patience.terminates
        return Impatient(world, math.ceil(patience.steps / repeat), charged, ends)
