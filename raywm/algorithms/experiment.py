"""The settings that every algorithm shares."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Protocol, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from raywm.algorithms.resources import ResourceSettings
from raywm.data.store import Store
from raywm.errors import InputError
from raywm.schedules import Clock
from raywm.settings import Settings
from raywm.stored import Tree
from raywm.worlds.real.description import EnvDescription, describe
from raywm.worlds.settings import EnvSettings, laid_over, named

if TYPE_CHECKING:
    from raywm.algorithms.base import Algorithm, Host

SLOW_STEP = 0.005  # Seconds. From here on, a real step costs as much as an update.
EPISODES_BETWEEN_VALIDATIONS = 16  # For each worker, on a slow simulator.
USUAL_EPISODE = 1000  # Steps, where no time limit can be seen.

Seed = Annotated[int, Field(ge=0, lt=2**63)]
Budget = Annotated[int, Field(gt=0, lt=2**63)]
EnvChanges = Annotated[dict[str, Any], BeforeValidator(named)]


class Achieved(Protocol):
    """The part of a trial's status that its limits are held against."""

    iteration: int
    env_steps: int
    imagined_steps: int
    seconds: float
    eval_return: float | None
    best_return: float | None
    eval_info: dict[str, float]


class StopSettings(Settings):
    iterations: Budget | None = None
    """Stop after this many iterations."""
    env_steps: Budget | None = None
    """Stop after the iteration that reaches this many real training steps."""
    imagined_steps: Budget | None = None
    """The same, for steps in a learned model."""
    minutes: PositiveFloat | None = None
    """Stop after this much time in training and validation, over all resumes. A long iteration is given up."""
    reward: float | None = None
    """Stop when a validation return reaches this."""
    info: Annotated[dict[str, float], Field(min_length=1)] | None = None
    """Stop when a validation's mean of each of these numbers in `info` reaches its value: `{is_success: 0.95}`."""

    @model_validator(mode="after")
    def _some_limit(self) -> Self:
        if all(value is None for value in self.dump().values()):
            raise InputError(f"needs at least one of {', '.join(type(self).model_fields)}, as in {{env_steps: 1e6}}.")
        return self

    @property
    def reads_validations(self) -> bool:
        return self.reward is not None or self.info is not None

    def shares(self, done: Achieved) -> dict[str, float]:
        """How much of each budget a trial has used."""
        budgets = {
            "iterations": (done.iteration, self.iterations),
            "env_steps": (done.env_steps, self.env_steps),
            "imagined_steps": (done.imagined_steps, self.imagined_steps),
            "minutes": (done.seconds / 60, self.minutes),
        }
        return {name: used / limit for name, (used, limit) in budgets.items() if limit}

    def reached(self, done: Achieved) -> str | None:
        """The name of a limit that ends the trial."""
        returns = [each for each in (done.best_return, done.eval_return) if each is not None]
        if self.reward is not None and returns and max(returns) >= self.reward:
            return "reward"
        if self.info and all(done.eval_info.get(name, -math.inf) >= least for name, least in self.info.items()):
            return "info"
        return next((name for name, share in self.shares(done).items() if share >= 1), None)


class TestSettings(Settings):
    env: EnvChanges = Field(default_factory=dict)
    """Merged over `env` for `raywm eval`, `video` and `report`, as in `{kwargs: {months: [6]}}`."""


class EvalSettings(Settings):
    env: EnvChanges = Field(default_factory=dict)
    """Merged over `env` for validation, which chooses `best` and drives a search."""
    every: PositiveInt | None = None
    """Iterations between validations; the last iteration is always validated. The default depends on the algorithm."""
    every_steps: Budget | None = None
    """Real steps between validations, in place of `every`. Default in a grid of algorithms: `stop.env_steps` / 20."""
    episodes: int = Field(10, ge=1, le=100_000)
    """Episodes in a validation, on the same seeds each time."""
    metric: str | None = None
    """A number in `info`, such as `is_success`, whose mean chooses `best` and drives a search. Default: the return."""


class WatcherSettings(Settings):
    id: str
    """`wandb`, `mlflow`, or `file.py:Name` for your own."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Its arguments."""


class CheckpointSettings(Settings):
    every: NonNegativeFloat = 30.0
    """Seconds between checkpoints; 0 writes one after every iteration."""
    keep: int = Field(2, ge=2, le=10_000)
    """Checkpoints kept, so that a damaged one has a fallback."""


@dataclass(frozen=True)
class Sizing:
    """What a trial will take, known before it starts."""

    parameters: int  # of the policy
    jobs: int  # the most that run at once, and so the most workers of any use
    episodes: int  # played in an iteration, or 0 if iterations do different things
    memory: int  # bytes of the largest buffers
    notes: tuple[str, ...] = ()  # What was decided for the user, which `check` and `launch` say.
    steps: int | None = None  # Real steps in an iteration, where the settings fix them and the episodes do not.
    overlaps: bool = False  # Whether the learner works while the workers play.
    limit: str = ""  # The change that would give more workers something to do.


class Experiment(Settings):
    algorithm: str
    """`es`, `es-maml`, `world-models`, `cem-rl`, `mppve`, `ppo`, `sac`, `td3`, or `file.py:Class` for your own."""
    env: Annotated[EnvSettings, BeforeValidator(named)]
    """The environment. `mppve` and `world-models` can do without one if they have `data`."""
    stop: StopSettings
    """The first limit that is reached ends a trial."""
    seed: Seed = 0
    """The root of all randomness. `seeds: [0, 1, 2]` runs one trial for each."""
    workers: Annotated[NonNegativeInt, Field(le=100_000)] | Literal["auto"] = "auto"
    """Rollout actors for each trial. `auto` shares the free cores among trials; 0 runs here, without Ray."""
    eval: EvalSettings = EvalSettings()
    """Validation."""
    test: TestSettings = TestSettings()
    """Test episodes."""
    checkpoint: CheckpointSettings = CheckpointSettings()
    """Checkpoints."""
    resources: ResourceSettings = ResourceSettings()
    """Hardware and limits on workers."""
    inference: Literal["auto", "local", "server"] = "auto"
    """Where rollouts run their models. With GPUs, `auto` picks a model server or the worker's core, by throughput."""
    watchers: tuple[Annotated[WatcherSettings, BeforeValidator(named)], ...] = ()
    """Experiment trackers and other watchers of the metrics: each a name, or `{id, kwargs}`."""

    eval_every: ClassVar[int] = 10
    learns_with_torch: ClassVar[bool] = False
    hides_privileged: ClassVar[bool] = False  # Whether it keeps an observation's `privileged` part from the policy.
    # Settings that size the stored state, and which PBT therefore cannot mutate.
    structural: ClassVar[tuple[str, ...]] = ("env", "policy")

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.stop.imagined_steps and not self.imagines:
            raise InputError("can never be reached: these settings imagine no steps.", "stop.imagined_steps")
        if self.inference == "server" and not self.serves_models:
            raise InputError("these settings have no model to serve. Remove it.", "inference")
        if self.workers == 0 and self.inference == "server":
            raise InputError("model servers are Ray actors, so they need workers above 0.", "inference")
        if self.resources.gpus and not self.learns_with_torch:
            raise InputError(f"{self.algorithm} has nothing to run on a GPU. Remove it.", "resources.gpus")
        if self.resources.gpus > 1 and not self.uses_servers:
            message = "is above 1, and these settings use one GPU: only model servers can use more. Lower it."
            raise InputError(message, "resources.gpus")
        if self.resources.model_servers and not self.uses_servers:
            raise InputError("has no effect without inference: server, or GPUs.", "resources.model_servers")
        return self

    @model_validator(mode="after")
    def _needs_no_real_steps(self) -> Self:
        if not self.env.is_absent:
            return self
        if not getattr(self, "data", None) or not self.imagines:
            raise InputError("is required, unless mppve or world-models trains in a model of `data`.", "env.id")
        if self.stop.env_steps or self.stop.info:
            key = "stop.env_steps" if self.stop.env_steps else "stop.info"
            raise InputError("can never be reached with no environment. Use minutes or imagined_steps.", key)
        for key in ("env", "every_steps", "metric"):
            if getattr(self.eval, key):
                raise InputError("needs an environment to train in. For `raywm eval`, set test.env.", f"eval.{key}")
        return self

    @model_validator(mode="after")
    def _held_out_envs_are_whole(self) -> Self:
        for key, changes in (("eval.env", self.eval.env), ("test.env", self.test.env)):
            try:
                self.env.merged(changes)
            except InputError as error:
                raise error.below(key) from None
        return self

    @property
    def validation_env(self) -> EnvSettings:
        return self.env.merged(self.eval.env)

    @property
    def test_env(self) -> EnvSettings:
        return self.env.merged(self.test.env)

    @property
    def imagines(self) -> bool:
        return False

    @property
    def serves_models(self) -> bool:
        return False

    @property
    def uses_servers(self) -> bool:
        wanted = self.inference == "server" or (self.inference == "auto" and self.resources.gpus > 0)
        return wanted and self.serves_models and self.workers != 0

    def validation_is_due(self, before: Clock, now: Clock) -> bool:
        """After an iteration that took the trial from `before` to `now`."""
        steps = self.eval.every_steps
        if steps:
            return now.env_steps // steps > before.env_steps // steps
        return now.iterations % (self.eval.every or self.eval_every) == 0

    def describe(self) -> EnvDescription:
        return describe(self.env)

    @cached_property
    def described(self) -> EnvDescription:
        """What the check found. It travels with the settings, so that nothing below them has to look again."""
        described = self.describe()
        if self.eval.env:
            return replace(described, held_out=described.variant(self.validation_env, "eval.env"))
        return replace(described, held_out=described.world) if self.env.curriculum() else described

    @property
    def starts_from_policy(self) -> bool:
        """Whether there is a policy worth validating before the first iteration."""
        return False

    def completed(self, threads: int) -> Self:
        """With what this machine decides and a result depends on, so that a resume elsewhere keeps it."""
        changes: Tree = {}
        world = self.described.world
        if self.learns_with_torch and not self.resources.threads:
            changes["resources"] = self.resources.model_copy(update={"threads": threads})
        if world.frames and self.env.simulator == "auto":  # The choice follows the extras that are installed.
            changes["env"] = self.env.model_copy(update={"simulator": world.simulator_name})
        return self.model_copy(update=changes)

    def with_suggestions(self) -> Self:
        """With what the environment suggests for this algorithm, wherever the experiment says nothing itself."""
        suggested = self.described.suggested.get(self.algorithm)
        if not suggested:
            return self
        merged = self.parse(laid_over(suggested, self.model_dump(mode="json", exclude_unset=True)))
        return self.model_copy(update={key: getattr(merged, key) for key in suggested})

    def with_seed(self, seed: int) -> Self:
        return self.model_copy(update={"seed": seed})

    def time_learning(self) -> float:
        """Measure the seconds that the learner takes for each real step."""
        return 0.0

    @property
    def episode_steps(self) -> int:
        return self.described.world.max_steps or USUAL_EPISODE

    def episodes_in_turn(self) -> float | None:
        """How many episodes an iteration lasts, if the workers play while the learner trains."""
        return None

    def fitted_to(self, step_seconds: float | None) -> Self:
        """With the choices made that depend on a real step's cost. A run records them, so they are made once."""
        episodes = self.episodes_in_turn()
        if self.eval.every or not episodes or (step_seconds or 0) < SLOW_STEP:
            return self
        # A validation holds up the workers for a whole episode, so on a slow simulator it must be rare.
        every = max(self.eval_every, round(EPISODES_BETWEEN_VALIDATIONS / episodes))
        return self.model_copy(update={"eval": self.eval.model_copy(update={"every": every})})

    @abstractmethod
    def size(self, described: EnvDescription) -> Sizing:
        """Check these settings against the environment, raising InputError, and say what they will take."""

    @abstractmethod
    def build(self, host: "Host") -> "Algorithm": ...

    @classmethod
    def with_defaults_from_inputs(cls, given: Tree) -> Tree:
        """Fill in what `given` leaves unsaid from the files that it names, so that no validator reads the disk."""
        return given

    def check_inputs(self, described: EnvDescription) -> None:
        """Check the files that the settings name. Not called on resume, when a run has its own copies."""
        if described.has_privileged and not self.hides_privileged:
            raise InputError(
                f"{self.algorithm} would show the policy the observation's privileged part. "
                "Use ppo, or leave that part out: a joystick task takes env.kwargs.privileged=false.",
                "algorithm",
            )
        if self.test.env and not self.env.is_absent:  # Logs do not tell all of a space, such as its bounds.
            described.variant(self.test_env, "test.env")
        for key, schedule in self.env.curriculum().items():
            times = [time for time, _ in schedule.points]
            # Between two points there are fractions, which the environment may refuse.
            for time in (*times[:-1], times[0] + (times[-1] - times[0]) * 37 // 100):
                described.variant(self.env.at(Clock(time, time)), f"env.{key}")

    def take_inputs(self, store: Store) -> None:
        """Copy files that the settings name into the trial's store, so that the run stands alone."""
