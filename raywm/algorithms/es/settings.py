"""Settings of `algorithm: es`, and the part of them that other evolving algorithms share."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self, get_args

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from raywm import seeds, spaces, user_code
from raywm.algorithms.base import Algorithm, Host
from raywm.algorithms.es.attempts import COSTLY_LAG, COSTLY_STEP, HIDDEN_LAYERS, Attempt
from raywm.algorithms.es.notes import network_notes
from raywm.algorithms.es.small_steps import small_steps
from raywm.algorithms.experiment import Sizing
from raywm.algorithms.resources import require_memory
from raywm.algorithms.training_world import WithIntegrator, WithTasks
from raywm.algorithms.warm_start import InitSettings, WarmStartable, network_settings
from raywm.errors import InputError
from raywm.policies.choice import Chooser
from raywm.policies.network import Network, NetworkSettings
from raywm.policies.policy import Policy
from raywm.rollouts.fitness import Fitness, FitnessSettings
from raywm.rollouts.scoring import Arena, any_width, block_rows, count_blocks, member_bytes
from raywm.schedules import Clock, Length, length_at
from raywm.search.settings import AutoSettings, Choosable, OpenESSettings, SearchSettings
from raywm.settings import Decay
from raywm.stored import Tree
from raywm.worlds.base import WorldSpec
from raywm.worlds.clipped import Clipped
from raywm.worlds.real.description import EnvDescription
from raywm.worlds.real.mujoco.entry import with_suggested_search
from raywm.worlds.settings import EnvSettings, named
from raywm.worlds.shortened import Shortened

MAX_PARAMETERS = 50_000_000
MAX_EPISODES = 10_000_000


class PolicySettings(InitSettings, NetworkSettings):
    normalise: bool = True
    """Standardise inputs by running statistics, which are frozen during an iteration."""
    initial_bias: tuple[float, ...] | None = None
    """The last layer's bias at the start, one number for each output. Default: zeros."""
    sample: bool | Literal["auto"] = "auto"
    """Draw discrete actions from the logits, by the episode's seed. `auto` starts to if no member finds any reward."""
    mask: bool | str = "auto"
    """The key of an action mask in the observation or in `info`, or false. `auto` obeys one named `action_mask`."""


class Evolving(WarmStartable):
    policy: PolicySettings = PolicySettings()
    """The network that acts."""
    search: SearchSettings = OpenESSettings()
    """The search, chosen by `method`."""
    episodes: int = Field(1, ge=1, le=100_000)
    """Episodes that each member plays in a generation."""
    block: int | None = Field(None, ge=1, le=100_000)
    """The most episodes in a job. Where a batch's width changes bits it is fixed, by default up to 16, or 64."""
    same_episodes: bool | Literal["auto"] = "auto"
    """Whether all members meet the same episodes, or only the two of a pair.

    `auto`: all, for `cem`, `cma` and your own search, and for `pgpe` on a family of tasks.
    """
    reward_clip: tuple[float | None, float | None] | None = None
    """The least and the most that a step pays in training, as in `[-1, 1]` or `[null, 0.7]`. Default: no limits."""

    structural: ClassVar[tuple[str, ...]] = (
        "env",
        "policy",
        "tasks",
        "lag",
        "search.method",
        "search.diagonal",
        "search.optimizer",
        "search.kwargs",
        "search.chooses",
    )

    @classmethod
    def has_auto(cls) -> bool:
        """Whether `search.method` may be `auto`."""
        return False

    @model_validator(mode="after")
    def _has_its_search(self) -> Self:
        if self.search.method == "auto" and not self.has_auto():
            raise InputError(
                f"auto is for algorithm: es. Give {self.algorithm} a method such as openes.", "search.method"
            )
        return self

    @model_validator(mode="after")
    def _clips_to_something(self) -> Self:
        low, high = self.reward_bounds()
        if low >= high:
            raise InputError("needs a low below a high, as in [-1, 1].", "reward_clip")
        return self

    def reward_bounds(self, action_repeat: int = 1) -> tuple[float, float]:
        """`reward_clip` for an action that is held this many steps."""
        low, high = self.reward_clip or (None, None)
        return -math.inf if low is None else low * action_repeat, math.inf if high is None else high * action_repeat

    def first_parameters(self, network: Network) -> np.ndarray:
        start = network.initial(seeds.rng(self.seed, seeds.Purpose.INIT))
        if self.policy.initial_bias:
            start[-network.outputs :] = self.policy.initial_bias
        return start

    def size_search(self, arena: Arena, block: int | None) -> Sizing:
        size = arena.network.size
        members = self.search.population
        if size > MAX_PARAMETERS:
            raise InputError(f"has {size:,} parameters; the limit is {MAX_PARAMETERS:,}. Use fewer units.", "policy")
        if members * self.episodes > MAX_EPISODES:
            raise InputError(f"a generation may hold {MAX_EPISODES:,} episodes. Use fewer.", "search.population")
        self.search.check(size)
        self._check_policy(arena)
        rank = getattr(self.search, "rank", None)
        queries = arena.adaptation.queries * arena.adaptation.steps if arena.adaptation else 0
        return Sizing(
            parameters=size,
            jobs=count_blocks(arena, members, self.episodes, block, rank),
            episodes=members * self.episodes * (1 + queries),
            memory=self._memory(arena, block, rank),
            notes=tuple(network_notes(arena, self.policy.normalise)),
            limit="a larger search.population" if any_width(arena, rank) else "a smaller block",
        )

    def _check_policy(self, arena: Arena) -> None:
        policy = self.policy
        outputs = arena.network.outputs
        if policy.initial_bias and policy.own:
            raise InputError("is for the built-in kinds. Set the bias in your network.", "policy.initial_bias")
        if policy.initial_bias and not (policy.bias and len(policy.initial_bias) == outputs):
            raise InputError(f"needs {outputs} numbers, and policy.bias on.", "policy.initial_bias")
        for name in ("sample", "mask"):
            if arena.chooser is None and getattr(policy, name) not in ("auto", False):
                raise InputError(f"{self.algorithm} cannot use it; es and es-maml can. Remove it.", f"policy.{name}")

    def _memory(self, arena: Arena, block: int | None, rank: int | None) -> int:
        """The bytes of the search and of one block. Raises InputError if this machine could not hold them."""
        members = self.search.population
        search = self.search.memory(arena.network.size)
        require_memory(search, f"a search over {arena.network.size:,} parameters", "policy")
        rows = min(block_rows(arena, members, self.episodes, block, rank), members * self.episodes)
        copies = rows if any_width(arena, rank) else max(1, rows // self.episodes)
        if arena.adaptation:
            copies = 3 * rows  # It holds its noise and its candidates, and a copy while it makes them.
        held = copies * member_bytes(arena, rank)
        key = "adapt.queries" if arena.adaptation and rows == 1 else "block"
        require_memory(search + held, f"the search and a block of {rows:,} episodes", key)
        return search + held

    @classmethod
    def defaults_for(cls, saved: Policy, given: Tree) -> Tree:
        return {"policy": network_settings(saved, given), "search": small_steps(saved, given.get("search"), "openes")}


class ESExperiment(WithIntegrator, WithTasks, Evolving):
    objective: Literal["mean", "cvar"] = "mean"
    """What a member's episodes come to: their mean, or the mean of their worst `tail`."""
    tail: Decay = 0.25
    """The share of episodes that `cvar` averages."""
    survival_bonus: float | Literal["auto"] = "auto"
    """Taken off each step's reward in training. `auto` is the healthy reward of Gymnasium's MuJoCo tasks."""
    fitness: Annotated[FitnessSettings | None, BeforeValidator(named)] = None
    """What an episode is worth in training, as `file.py:name` or `{id, kwargs}`. Default: its return."""
    train_steps: Length | None = None
    """Steps after which a training episode is cut short. Validation plays whole episodes. Default: no cut."""
    lag: Annotated[int, Field(ge=0, le=8)] | Literal["auto"] = "auto"
    """Generations that start before the present one has ended. `auto` is 3 under `search.costly`, and else 0."""

    read_if: ClassVar = {"tail": ("objective", "cvar")}

    @model_validator(mode="after")
    def _has_a_tail(self) -> Self:
        if self.objective == "cvar" and self.episodes * self.tail < 1 - 1e-9:
            raise InputError(f"a tail of {self.tail} needs at least {1 / self.tail:.0f} episodes a member.", "episodes")
        return self

    @model_validator(mode="after")
    def _can_lag(self) -> Self:
        if self.generations_ahead and not self.search.paired:
            message = f"{self.search.method} needs each generation's scores before the next. Use openes, or remove it."
            raise InputError(message, "lag")
        return self

    @property
    def costly(self) -> bool:
        return isinstance(self.search, AutoSettings) and self.search.costly is True

    @property
    def generations_ahead(self) -> int:
        if self.lag != "auto":
            return self.lag
        return COSTLY_LAG if self.costly else 0

    def fitted_to(self, step_seconds: float | None) -> Self:
        fitted = self
        if self.block is None and (step_seconds or 0) > COSTLY_STEP and self._has_fixed_blocks():
            fitted = self.model_copy(update={"block": 1})
        if isinstance(self.search, AutoSettings) and self.search.costly == "auto":
            costly = step_seconds is not None and step_seconds > COSTLY_STEP
            fitted = fitted.model_copy(update={"search": self.search.model_copy(update={"costly": costly})})
        return fitted.model_copy(update={"lag": fitted.generations_ahead})

    def _has_fixed_blocks(self) -> bool:
        """A VectorEnv's are fixed too, but it plays a whole block at the cost of one episode."""
        is_batched = self.described.world.simulator_name == "vector"
        return not is_batched and not any_width(self.arena(self.described), getattr(self.search, "rank", None))

    @classmethod
    def has_auto(cls) -> bool:
        """A subclass that builds another algorithm expects a plain search."""
        return cls.build is ESExperiment.build

    @classmethod
    def with_defaults_from_inputs(cls, given: Tree) -> Tree:
        given = with_suggested_search(super().with_defaults_from_inputs(given))
        return _with_open_choices(given) if cls.has_auto() else given

    def arena(self, described: EnvDescription) -> Arena:
        space = described.observation_space
        network = Network(self.policy, spaces.flat_size(space), described.actions.squashed, space)
        bonus = described.survival_bonus if self.survival_bonus == "auto" else self.survival_bonus
        chooser = Chooser.find(space, described.action_space, self.policy.sample is True, self.policy.mask)
        return Arena(described.world, network, survival_bonus=bonus, chooser=chooser)

    def training_world(self, described: EnvDescription, clock: Clock) -> WorldSpec:
        world = self.integrated_world(described)
        training = Clipped(world, self.reward_bounds()) if self.reward_clip else world
        return Shortened(training, length_at(self.train_steps, clock)) if self.train_steps else training

    def training_fitness(self, described: EnvDescription) -> Fitness | None:
        return Fitness(self.fitness, described.actions) if self.fitness else None

    def for_attempt(self, attempt: Attempt, described: EnvDescription) -> Self:
        """The plain settings with which `auto` trains at this point."""
        given = self.search
        assert isinstance(given, AutoSettings)
        policy = self.policy.model_copy(update=attempt.network(given))
        search = attempt.search(given, policy.kind == "linear", described.inputs)
        episodes = attempt.episodes(given, self.episodes)
        changes = {"policy": policy, "search": search, "episodes": episodes, "lag": self.generations_ahead}
        return self.model_copy(update=changes)

    def size(self, described: EnvDescription) -> Sizing:
        if self.search.method == "auto":
            # The second attempt has the larger network, and must not be refused in the middle of a run.
            self.for_attempt(Attempt(number=1), described).size(described)
            sizing = self.for_attempt(Attempt(), described).size(described)
            return replace(sizing, notes=(*self._costly_note(), *sizing.notes))
        arena = replace(self.arena(described), world=self.training_world(described, Clock()))
        fitness = self.training_fitness(described)
        if fitness:
            fitness.load()
        sizing = self.size_search(arena, self.block)
        jobs = sizing.jobs * (1 + self.generations_ahead)
        sizing = replace(sizing, jobs=jobs, notes=(*self._why_not_auto(), *sizing.notes))
        if not isinstance(self.train_steps, int):
            return sizing
        episode_steps = min(self.train_steps, described.world.max_steps or self.train_steps)
        return replace(sizing, steps=sizing.episodes * episode_steps)

    def _costly_note(self) -> Iterator[str]:
        if self.costly:
            yield (
                f"A step is costly, so generations stay small, and overlap with lag={self.generations_ahead}. "
                "To overrule this, set search.costly: false."
            )

    def _why_not_auto(self) -> Iterator[str]:
        given = self.model_dump(exclude_unset=True)
        keys = _keys_against_auto(given)
        if self.has_auto() and keys and "method" not in given.get("search", {}):
            yield (
                f"With {' and '.join(keys)} and no search.method, the search is openes in place of auto, "
                f"and the network stays policy.kind={self.policy.kind}."
            )

    def policy_network(self, described: EnvDescription) -> Network:
        return self.arena(described).network

    def build(self, host: Host) -> Algorithm:
        if self.search.method == "auto":
            return user_code.resolve("raywm.algorithms.es.auto:AutoES", "algorithm")(self, host)
        return super().build(host)


def _keys_against_auto(given: Tree) -> list[str]:
    """Those of an experiment's keys that make OpenES the default search."""
    policy = given.get("policy") or {}
    if policy.get("init"):
        return ["policy.init"]  # It also sets keys of the search.
    keys = [f"search.{name}" for name in given.get("search", {}) if name not in AutoSettings.model_fields]
    if policy.get("kind", "mlp") not in ("linear", "mlp", "cnn"):
        keys.append("policy.kind")
    if given.get("tasks") is not None:
        keys.append("tasks")
    with contextlib.suppress(InputError):  # Parsing the whole experiment reports it.
        if EnvSettings.parse(named(given.get("env"))).curriculum():
            keys.append("a curriculum")
    return keys


def _with_open_choices(given: Tree) -> Tree:
    """Make `auto` the search of a plain experiment that names none, and tell it what the user has left open."""
    policy = given.get("policy") or {}
    search = given.get("search", {})
    if not isinstance(policy, dict) or not isinstance(search, dict):
        return given
    method = search.get("method", "openes" if _keys_against_auto(given) else "auto")
    if str(method).strip().lower() != "auto":
        return given
    said = {*search, *given.keys() & {"episodes"}}
    if policy.keys() & {"kind", "hidden", "activation"}:
        said.add("policy")
    chooses = [name for name in get_args(Choosable) if name not in said]
    if policy.get("kind", "mlp") in ("mlp", "cnn") and "policy" in said:
        given = {**given, "policy": {"activation": HIDDEN_LAYERS["activation"], **policy}}
    return {**given, "search": {"method": "auto", "chooses": chooses, **search}}
