"""Settings of `algorithm: world-models`."""

import math
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveInt,
    model_validator,
)

from raywm.algorithms.es.settings import Evolving, PolicySettings
from raywm.algorithms.experiment import Sizing
from raywm.algorithms.ppo.settings import WARM
from raywm.algorithms.resources import require_memory
from raywm.algorithms.world_models import recipe, reuse, symptoms
from raywm.algorithms.world_models.groups import (
    CollectSettings,
    DreamPPOSettings,
    DreamSettings,
    ModelSettings,
    PatienceSettings,
    RoundSettings,
)
from raywm.algorithms.world_models.stages import SHARD_EPISODES, StageLengths, shards_a_slice
from raywm.data.store import Store
from raywm.errors import InputError
from raywm.models.world_model_sizes import Sizes
from raywm.policies.frames import FrameSettings
from raywm.policies.network import Network
from raywm.policies.perception import Feature
from raywm.policies.policy import Policy
from raywm.rollouts.scoring import Arena
from raywm.schedules import END, Clock, length_at
from raywm.search.settings import CMASettings, SearchSettings
from raywm.stored import Tree
from raywm.worlds.real.absent import lacks_env
from raywm.worlds.real.description import EnvDescription, describe
from raywm.worlds.real.finding_frames import frames_note

DEFAULT_DREAM_STEPS = 1000
DREAM_BLOCK = 256
GPU_DREAM_BLOCK = 16_384
BYTES_A_WEIGHT = 40  # The weight, its gradient and two moments, and the copies in a policy and a checkpoint.
WINDOW_MEMORY = 2**29  # For the episodes that are being trained on.


def _patience(given: Any) -> Any:
    return given if isinstance(given, dict | PatienceSettings | None) else {"steps": given}


_PATIENCE = BeforeValidator(_patience, json_schema_input_type=PatienceSettings | PositiveInt | None)


def _controller(given: Any) -> Any:
    return {"kind": "linear", "normalise": False, **given} if isinstance(given, dict) else given


class WorldModelsExperiment(Evolving):
    policy: Annotated[PolicySettings, BeforeValidator(_controller)] = PolicySettings(kind="linear", normalise=False)
    """The controller. Here it is linear by default, and unnormalised if the experiment gives `search.method`."""
    learner: Literal["search", "ppo"] = "search"
    """What trains the controller: a search, or [PPO in the dream](world-models.md#ppo-in-the-dream)."""
    search: SearchSettings = CMASettings()
    """The search, chosen by `method`."""
    ppo: DreamPPOSettings = DreamPPOSettings()
    """PPO in the dream."""
    frames: FrameSettings = FrameSettings()
    """How frames are taken and prepared."""
    collect: CollectSettings = CollectSettings()
    """Collecting episodes."""
    data: str | None = None
    """A run, or a folder from `raywm.write_episodes`, used in place of the first collection. It supplies `frames`."""
    world_model: ModelSettings = ModelSettings()
    """V and M."""
    features: tuple[Feature, ...] = Field(("z", "h"), min_length=1, max_length=3)
    """What the controller reads."""
    world: Literal["real", "dream"] = "real"
    """Where the controller evolves. [The usual recipe](world-models.md#the-usual-recipe) has `dream`."""
    dream: DreamSettings = DreamSettings()
    """The dream."""
    patience: Annotated[PatienceSettings | None, _PATIENCE] = None
    """In collection and training, cut an episode that has earned nothing for a while."""
    rounds: RoundSettings = RoundSettings()
    """Collecting and fitting again."""

    learns_with_torch: ClassVar[bool] = True
    structural: ClassVar[tuple[str, ...]] = (
        *Evolving.structural,
        *("frames", "collect", "data", "features", "world", "rounds", "world_model", "dream.start"),
        *("learner", "ppo.critic_hidden", "ppo.std"),
    )
    read_if: ClassVar[dict[str, tuple[str, Any]]] = {
        "ppo": ("learner", "ppo"),
        **dict.fromkeys(("search", "episodes", "same_episodes", "block"), ("learner", "search")),
    }

    @classmethod
    def defaults_for(cls, saved: Policy, given: Tree) -> Tree:
        defaults = super().defaults_for(saved, given)
        if recipe.reinforces(given):
            return {"policy": defaults["policy"], "ppo": WARM}
        return defaults

    @classmethod
    def with_defaults_from_inputs(cls, given: Tree) -> Tree:
        given = reuse.with_saved_settings(given)
        if lacks_env(given):
            given = recipe.offline(reuse.with_recorded_spaces(given))
        return recipe.usual(super().with_defaults_from_inputs(given))

    @model_validator(mode="after")
    def _can_do_without_env(self) -> Self:
        if not self.env.is_absent:
            if self.dream.penalty:
                raise InputError("has no effect beside an environment, where only one M is fitted.", "dream.penalty")
            return self
        if self.rounds.count > 1 or self.patience:
            raise InputError("needs an environment. Remove it.", "patience" if self.patience else "rounds.count")
        if self.dream.reward == "alive" and self.dream.penalty:
            raise InputError("alive leaves no room for a penalty. Use head, or set dream.penalty to 0.", "dream.reward")
        if "c" in self.features:
            raise InputError("can hold only z and h with no environment.", "features")
        return self

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        model = self.world_model
        if len(set(self.features)) < len(self.features):
            raise InputError("names a feature twice.", "features")
        if self.imagines and self.dream.reward == "head" and not model.memory.reward_head:
            raise InputError("this M has no reward head. Set it to alive, or train M with reward_head.", "dream.reward")
        if self.learner == "ppo" and not self.imagines:
            raise InputError("ppo trains only in the dream. Set world: dream, or learner: search.", "learner")
        limits = [name for name, limit in self.stop if limit is not None]
        if self.imagines and limits == ["env_steps"]:
            message = "may never be reached, as a dream takes no real steps. Use imagined_steps."
            raise InputError(message, "stop.env_steps")
        if model.source and self.data:
            raise InputError("has no effect beside world_model.from, which skips training. Keep one.", "data")
        if self.policy.init and not model.source:
            message = "a controller only fits the V and M it evolved with. Set world_model.from too."
            raise InputError(message, "policy.init")
        return self

    @property
    def imagines(self) -> bool:
        return self.world == "dream"

    @property
    def serves_models(self) -> bool:
        return True

    @property
    def peers(self) -> int:
        """The Ms that are fitted beside the controller's."""
        return 2 if self.env.is_absent else 0

    @property
    def reads_m(self) -> bool:
        return self.imagines or self.features != ("z",)

    @property
    def stages(self) -> list[str]:
        """Those of a round, in order."""
        if not self.reads_m:
            return ["collect", "train V", "evolve"]
        if self.world_model.memory.batches == 0:
            return ["collect", "train V", "encode", "evolve"]
        return ["collect", "train V", "encode", "train M", "evolve"]

    @property
    def lengths(self) -> StageLengths:
        """With each `auto` at its full length."""
        given = {
            "episodes": self.collect.episodes,
            "v_batches": self.world_model.vae.batches,
            "m_batches": self.world_model.memory.batches,
        }
        return StageLengths(**{name: value for name, value in given.items() if isinstance(value, int)})

    @property
    def follows_budget(self) -> bool:
        """Whether `stop` may shorten some stage."""
        model = self.world_model
        if model.source:
            return False
        if self.stop.minutes and "auto" in (model.vae.batches, model.memory.batches):
            return True
        return self.collect.episodes == "auto" and bool(self.stop.minutes or self.stop.env_steps)

    @property
    def evolution_block(self) -> int | None:
        if self.block or not self.imagines:
            return self.block
        members = self.search.population
        if self.dreams_on_gpu:  # A step takes a GPU hardly longer for all the members than for one.
            return min(GPU_DREAM_BLOCK, math.ceil(members / math.ceil(self.resources.gpus)) * self.episodes)
        return min(DREAM_BLOCK, math.ceil(members * self.episodes / 2))

    @property
    def dreams_on_gpu(self) -> bool:
        """Whether the controllers run there too."""
        return self.imagines and self._rollouts_reach_gpu and self.learner == "search" and not self.policy.own

    @property
    def _rollouts_reach_gpu(self) -> bool:
        return self.resources.gpus > 0 and (self.uses_servers or self.workers == 0)

    def describe(self) -> EnvDescription:
        return describe(self.env, frames=self.frames)

    def network(self, described: EnvDescription) -> Network:
        inputs = sum(self.world_model.latent if name == "z" else self.world_model.hidden for name in self.features)
        return Network(self.policy, inputs, described.actions.squashed)

    def model_sizes(self, described: EnvDescription) -> Sizes:
        assert described.world.frames
        size, _, channels = described.world.frames.shape
        model = self.world_model
        return Sizes(size, channels, model.width, model.latent, described.actions.size, model.hidden, model.mixtures)

    def size(self, described: EnvDescription) -> Sizing:
        self.collect.check_actions(described.actions.size)
        memory = self._model_memory(described)
        arena = Arena(described.world, self.network(described))
        sizing = self._size_ppo(arena) if self.learner == "ppo" else self.size_search(arena, self.evolution_block)
        assert described.world.frames
        source = frames_note(described.world.frames, described.observation_space)
        notes = (
            source,
            self._search_note(),
            None if self.env.is_absent else symptoms.of_random_play(described.world),
            self._too_short(),
            self._gpu_note(),
        )
        sizing = replace(sizing, jobs=max(sizing.jobs, self._collection_jobs(described)))
        # An iteration may collect, fit or dream, so the number of iterations says nothing of the real episodes.
        return replace(sizing, episodes=0, memory=sizing.memory + memory, notes=(*sizing.notes, *filter(None, notes)))

    def _size_ppo(self, arena: Arena) -> Sizing:
        self._check_policy(arena)
        network = arena.network
        if network.recurrent:
            raise InputError("ppo trains no recurrent network, and h is a memory already. Use mlp.", "policy.kind")
        steps = self.ppo.dreams * self.dream_decisions(arena.world.max_steps, END)
        memory = 24 * steps * network.inputs
        require_memory(memory, f"a generation of {steps:,} dreamt steps", "dream.max_steps")
        jobs = math.ceil(self.ppo.dreams / DREAM_BLOCK)
        return Sizing(network.size, jobs, episodes=0, memory=memory, limit="more `ppo.dreams`")

    def dream_decisions(self, time_limit: int | None, clock: Clock) -> int:
        real_steps = length_at(self.dream.max_steps or time_limit or DEFAULT_DREAM_STEPS, clock)
        return math.ceil(real_steps / self.frames.action_repeat)

    def _collection_jobs(self, described: EnvDescription) -> int:
        if (self.world_model.source or self.data) and self.rounds.count == 1:
            return 0
        shards = self.lengths.episodes / SHARD_EPISODES
        at_once = min(math.ceil(shards), shards_a_slice(shards))
        return min(self.lengths.episodes, at_once * math.ceil(SHARD_EPISODES / described.world.width))

    def _model_memory(self, described: EnvDescription) -> int:
        """The bytes that V and M take in training. Too many are refused under the setting that takes the most."""
        sizes = self.model_sizes(described)
        model = self.world_model
        sequence = min(model.memory.sequence, described.world.max_steps or 1000)
        needs = {
            "world_model.width": BYTES_A_WEIGHT * sizes.v_parameters,
            "world_model.hidden": BYTES_A_WEIGHT * sizes.m_parameters * (1 + self.peers),
        }
        # On a GPU, a batch takes none of this machine's memory.
        if not self.resources.gpus and not model.source:
            needs["world_model.vae.batch"] = 4 * sizes.v_activations * model.vae.batch
            if "train M" in self.stages:
                needs["world_model.memory.batch"] = 4 * sizes.m_activations * model.memory.batch * sequence
        total = WINDOW_MEMORY + sum(needs.values())
        what = f"V ({sizes.v_parameters:,} weights) and M ({sizes.m_parameters:,} weights) with their batches"
        require_memory(total, what, max(needs, key=needs.__getitem__))
        return total

    def _search_note(self) -> str:
        """Naming a method changes the defaults of both the search and the controller, so the user is shown them."""
        if self.learner == "ppo":
            return "The controller learns by PPO in the dream."
        search = self.search.dump()
        values = " ".join(f"search.{name}={search[name]}" for name in recipe.SEARCH if name in search)
        normalise = str(self.policy.normalise).lower()
        return f"The controller evolves with world={self.world} {values} policy.normalise={normalise}."

    def _gpu_note(self) -> str | None:
        if self.resources.gpus and not self._rollouts_reach_gpu:
            fitting = "is idle" if self.world_model.source and self.rounds.count == 1 else "only fits V and M"
            return f"The GPU {fitting}, since under inference: local the rollouts run them on the workers' cores."
        if self.resources.gpus and self.imagines and self.policy.own:
            return "A network of your own runs on a CPU, so each step of a dream travels to the GPU and back."
        return None

    def _too_short(self) -> str | None:
        if self.world_model.source or not self.stop.iterations:
            return None
        # With `data`, the shards to encode are not yet counted, so this is a lower bound.
        stages = [stage for stage in self.stages if not (self.data and stage in ("collect", "encode"))]
        before = self.lengths.iterations(stages)
        if self.follows_budget or self.stop.iterations > before:
            return None
        return (
            f"stop.iterations is {self.stop.iterations}, and the stages before evolution take {before}, so the "
            "controller will be untrained. Raise it, or lower collect.episodes and the batches under world_model."
        )

    def policy_network(self, described: EnvDescription) -> Network:
        return self.network(described)

    def check_inputs(self, described: EnvDescription) -> None:
        super().check_inputs(described)
        reuse.check(self, described)

    def take_inputs(self, store: Store) -> None:
        super().take_inputs(store)
        reuse.take(self, store)
