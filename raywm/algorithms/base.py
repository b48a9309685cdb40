"""What the trial loop asks of an algorithm."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from raywm import seeds
from raywm.algorithms.curriculum import stage_metrics
from raywm.data.store import Store
from raywm.errors import TimeUp
from raywm.policies.network import Network
from raywm.policies.normaliser import Normaliser
from raywm.policies.policy import Policy
from raywm.rollouts.pool import Future, Pool
from raywm.rollouts.scoring import Arena, Scores, start_scoring
from raywm.schedules import Clock
from raywm.search.population import Dense
from raywm.stored import Tree


@dataclass(frozen=True)
class Host:
    """What an algorithm is handed."""

    pool: Pool
    store: Store
    device: str = "cpu"


@dataclass
class Iteration:
    """What one step of an algorithm did."""

    env_steps: int = 0
    imagined_steps: int = 0
    returns: np.ndarray | None = None  # Of its training episodes, or of its members.
    metrics: dict[str, float | None] = field(default_factory=dict)  # `seconds_*` say where the time went.
    stage: str | None = None  # For an algorithm whose iterations do different things.
    stage_progress: float | None = None  # The trial saves when this reaches 1.
    chosen: Tree = field(default_factory=dict)  # By dotted key, the settings that it chose for its policy.
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # The user is shown each of these once.

    @classmethod
    def from_row(cls, row: Tree) -> Self:
        """A user's algorithm may return its metrics as a dict, with these names among them."""
        named = {name: row[name] for name in ("env_steps", "imagined_steps", "stage", "stage_progress") if name in row}
        said: Tree = {f"{name}s": [row[name]] for name in ("note", "warning") if row.get(name)}
        metrics = {name: value for name, value in row.items() if name not in (*named, "note", "warning")}
        return cls(metrics=metrics, **named, **said)


@dataclass(frozen=True)
class Evaluation:
    returns: np.ndarray
    steps: int
    metrics: Tree = field(default_factory=dict)
    infos: list[dict[str, float]] = field(default_factory=list)  # The numbers in each episode's last `info`.


class Algorithm(ABC):
    """Owns its networks, optimisers and replay, and knows nothing of Ray or of the run folder."""

    # True if a step that raises leaves the state as it was, so that it can still be saved.
    atomic_step: ClassVar[bool] = False

    def __init__(self, settings: Any, host: Host) -> None:
        self.settings = settings
        self.host = host
        self.pool = host.pool
        self.described = settings.described
        self.clock = Clock()

    def start(self) -> None:  # noqa: B027
        """Called once in a trial's life, before its first step; never after `load`."""

    @abstractmethod
    def step(self) -> Iteration | Tree:
        """One iteration. A dict of numbers is short for an `Iteration` with those counts and metrics."""

    def iterate(self, clock: Clock) -> Iteration:
        """Take a step, at this point of the trial's schedules. `described.world` follows any curriculum."""
        self.clock = clock
        stage = stage_metrics(self.settings.env, clock)
        if stage:
            self.described = self.described.in_stage(self.settings.env.at(clock))
        done = self.step()
        if not isinstance(done, Iteration):
            done = Iteration.from_row(done)
        done.metrics = stage | done.metrics
        return done

    def finish(self) -> int:
        """Called before the last save. Gives the real steps that were played ahead, and that a resume plays again."""
        return 0

    @abstractmethod
    def policy(self) -> Policy | None:
        """The policy to report, or None while there is none yet."""

    @abstractmethod
    def state(self) -> Tree:
        """Everything that later steps depend on, as JSON values and NumPy arrays."""

    @abstractmethod
    def load(self, state: Tree) -> None: ...

    def evaluate(self) -> Evaluation | None:
        """Validate the policy. It must change nothing that training depends on."""
        pending = self.start_evaluation()
        return pending.result() if pending else None

    def start_evaluation(self) -> Future[Evaluation] | None:
        """The same without waiting. Training goes on meanwhile, so the result may read nothing that it changes."""
        policy = self.policy()
        if policy is None:
            return None
        arena = Arena(self.described.validation_world, policy.network, policy.normaliser)
        return self.start_validating(arena, policy.parameters)

    def start_validating(
        self,
        arena: Arena,
        parameters: np.ndarray,
        block: int | None = None,
        measure: Callable[[Scores], Tree] = lambda played: {},
    ) -> Future[Evaluation]:
        """The arena's world is built on `described.validation_world`. `measure` gives further metrics."""
        scoring = self.play_validation(arena, parameters, block)
        return scoring.then(lambda played: Evaluation(played.returns[0], played.steps, measure(played), played.infos))

    def play_validation(self, arena: Arena, parameters: np.ndarray, block: int | None = None) -> Future[Scores]:
        """Play the validation episodes on workers that training leaves idle."""
        episodes = seeds.episodes(self.settings.seed, seeds.Purpose.VALIDATION, self.settings.eval.episodes)
        return start_scoring(self.pool, arena, Dense(parameters[None].copy()), episodes[None], block, background=True)

    # The trial may be on another node than the algorithm, so the validation that is playing stays here.

    def start_validation(self) -> None:
        # An algorithm's own `evaluate` may read anything, so training waits for it.
        self._validation = self.start_evaluation() if type(self).evaluate is Algorithm.evaluate else None

    def validation_is_done(self) -> bool:
        return self._validation is None or self._validation.done()

    def finish_validation(self) -> Evaluation | None:
        return self._validation.result() if self._validation else self.evaluate()

    def limit_waits(self, seconds: float, show: Callable[[float], None] | None = None) -> None:
        """From now on, a wait for jobs shows the share that is done, and raises TimeUp after this long."""
        deadline = time.monotonic() + seconds

        def on_wait(done: int, total: int) -> None:
            if done < total and time.monotonic() > deadline:
                raise TimeUp
            if show:
                show(done / total)

        self.pool.on_wait = on_wait

    def make_policy(
        self, network: Network, parameters: np.ndarray, normaliser: Normaliser | None = None, **more: Any
    ) -> Policy:
        described, world = self.described, self.described.world
        origin = {
            "algorithm": self.settings.algorithm,
            "env": self.settings.env.dump(),
            "tasks": world.tasks and world.tasks.dump(),
        }
        return Policy(
            described.observation_space, described.action_space, network, parameters, normaliser, origin, **more
        )
