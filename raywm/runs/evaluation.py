"""Scoring a saved policy on test seeds, in the plain environment."""

import contextlib
import os
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from raywm import secrets, seeds, spaces, user_code
from raywm.errors import InputError, RunError
from raywm.experiments import Source
from raywm.experiments.document import Document
from raywm.experiments.overrides import Overrides, apply_overrides
from raywm.infos import as_json, mean_info, numbers_in
from raywm.policies.policy import Policy, names_code, with_network, with_network_of
from raywm.rollouts.pool import one_thread
from raywm.runs.environment import Recipe
from raywm.runs.run import Run, TrialFolder, open_run
from raywm.runs.saved_policies import read_saved
from raywm.search.shaping import lower_tail
from raywm.stored import Tree, leaves, map_leaves
from raywm.user_code import Code, generators, guards
from raywm.worlds import ABSENT
from raywm.worlds.real import instances
from raywm.worlds.real.absent import no_environment
from raywm.worlds.real.make import go_headless, make_env
from raywm.worlds.real.mujoco import entry
from raywm.worlds.real.tasks import Tasks
from raywm.worlds.settings import EnvSettings, TaskSettings, named


@dataclass(frozen=True)
class Subject:
    """A policy, and the environment to show it in."""

    policy: Policy
    env: EnvSettings
    tasks: TaskSettings | None
    code: Code = field(default_factory=Code)
    deadline: float = guards.DEFAULT_DEADLINE
    changes: Tree = field(default_factory=dict)  # By dotted key, where `env` differs from training's. It is masked.

    @property
    def env_name(self) -> str:
        changes = {key: value for key, value in self.changes.items() if key != "env.id"}
        return f"{self.env.id} with {as_overrides(changes)}" if changes else self.env.id

    def prepare(self, env: gym.Env, start: int) -> tuple[Policy, Any]:
        """The policy that plays this seed's episode, having adapted if it can, and the episode's task."""
        task = env.task(start) if isinstance(env, Tasks) else None
        return replace(self.policy).adapt(env, task, start) if self.policy.adaptation else self.policy, task

    @contextlib.contextmanager
    def open_env(self, render: bool = False) -> Iterator[gym.Env]:
        """Within the block, a call of the environment that exits or hangs raises an error, as in training."""
        if self.env.is_absent:
            raise no_environment()
        render = render or self.policy.needs_render
        if render:
            go_headless()
        instances.close_all()
        self.code.activate()
        with (
            guards.supervised(self.deadline),
            generators.preserved(),
            contextlib.closing(make_env(self.env, self.tasks, render)) as env,
        ):
            self._require_fit(env)
            yield env

    def _require_fit(self, env: gym.Env) -> None:
        pairs = {"action": (self.policy.action_space, env.action_space)}
        if not self.policy.needs_render:
            pairs["observation"] = (self.policy.observation_space, env.observation_space)
        for name, (trained, offered) in pairs.items():
            difference = spaces.difference(trained, offered, spare_keys=name == "observation")
            if difference and not (difference == "bounds" and self._may_differ_in_bounds(name, trained, offered)):
                raise InputError(
                    f"the policy does not fit {self.env.id}: their {name} spaces differ in {difference}. "
                    f"The policy has {trained}, and the environment {offered}."
                )

    def _may_differ_in_bounds(self, name: str, trained: Any, offered: Any) -> bool:
        """Logs tell nothing of an observation's bounds, and may never have reached an action's."""
        if self.policy.trained_on.get("env", {}).get("id") != ABSENT:
            return False
        is_box = isinstance(trained, gym.spaces.Box)
        return name == "observation" or (
            is_box and (trained.low >= offered.low).all() and (trained.high <= offered.high).all()
        )


def changes_between(trained: EnvSettings, played: EnvSettings) -> Tree:
    """By dotted key, and without credentials, the settings that make `played` another environment."""

    def by_key(env: EnvSettings) -> Tree:
        settings = env.dump()
        kwargs = {f"env.kwargs.{name}": value for name, value in settings["kwargs"].items()}
        return {f"env.{key}": settings[key] for key in ("id", "wrappers", "max_steps")} | kwargs

    if trained.is_absent:
        return {}
    before = by_key(trained)
    after = dict.fromkeys(before, "default") | by_key(played)
    return secrets.masked({key: value for key, value in after.items() if (key, value) not in before.items()})


def as_overrides(changes: Tree) -> str:
    return ", ".join(f"{key}={textwrap.shorten(str(value), 200)}" for key, value in changes.items())


def needs_users_files(env: EnvSettings, policy: Policy) -> bool:
    """False only if Gymnasium and raywm alone can play this policy here, and no argument names a file or an object."""
    spec = gym.registry.get(env.id)
    from_gymnasium = spec is not None and str(spec.entry_point).startswith("gymnasium.")
    if policy.network.settings.own or not (from_gymnasium or env.id in entry.shipped_robots()):
        return True
    # RecordVideo writes to a folder that its arguments choose.
    if any(names_code(wrapper.id) or wrapper.id == "RecordVideo" for wrapper in env.wrappers):
        return True
    arguments = leaves([env.kwargs, *(wrapper.kwargs for wrapper in env.wrappers)])
    return not all(map(_is_number_or_word, arguments.values()))


def _is_number_or_word(value: object) -> bool:
    if isinstance(value, str):
        return bool(re.fullmatch(r"[\w -]*", value))
    return isinstance(value, int | float | None)


def locate_policy(
    source: str | os.PathLike[str], trial: str | int | None = None, which: str | int = "best"
) -> tuple[Path, TrialFolder | None]:
    """The policy file or checkpoint that a command is asked for, and the trial that it lies in, if any."""
    path = Path(source).expanduser().absolute()
    if path.is_dir():
        folder = open_run(path).trial(trial)
        return folder.find_policy(which), folder
    home = path.parent.parent if path.parent.name == "checkpoints" else path.parent
    in_run = (home / "trial.json").is_file() and (home.parent.parent / "run.json").is_file()
    return path, TrialFolder(home) if in_run else None


def open_subject(
    source: str | os.PathLike[str],
    trial: str | int | None = None,
    which: str | int = "best",
    experiment: Source | None = None,
    overrides: Overrides = None,
) -> Subject:
    """From a run folder, a policy file or a checkpoint. The environment has `test.env`, and then the overrides.

    `experiment` names a file whose environment is used instead.
    """
    path, folder = locate_policy(source, trial, which)
    trained = Recipe.of_run(Run(folder.path.parents[1]), folder.id) if folder else None
    policy = read_saved(path, trained.experiment, trained.code) if trained else read_saved(path, {})
    recipe = Recipe.of_experiment(experiment) if experiment else trained
    if recipe:
        # The other experiment may describe only an environment, so a run that is named supplies its own network.
        owner = trained if trained and Path(source).expanduser().is_dir() else recipe
        with_network_of(policy, owner.experiment, owner.code)
    else:
        recipe = _recipe_in(with_network(policy, path), source)
    env = _overridden(recipe.test_env, overrides, recipe.code)
    # A run's files are put on the import path, where one of them could stand in for a library.
    code = recipe.code if experiment or needs_users_files(env, policy) else Code()
    return Subject(policy, env, recipe.tasks, code, recipe.deadline, changes_between((trained or recipe).env, env))


def _overridden(env: EnvSettings, overrides: Overrides, code: Code) -> EnvSettings:
    if not overrides:
        return env
    overrides = overrides if isinstance(overrides, Mapping) else list(overrides)
    document = Document({"env": {} if env.is_absent else env.dump()})
    for key in apply_overrides(document, overrides):
        if key.split(".")[0] != "env":
            raise InputError("only the environment can be overridden here, as in env.kwargs.NAME=VALUE.", key)
        if key == "env.files":
            raise InputError("a run's files are fixed. Give --env EXPERIMENT.yaml.", key)
    recorded = leaves(env.dump()).values()

    def anchored(_: str, leaf: Any) -> Any:
        """The environment runs among the run's copies, so any other file that is typed needs its whole path."""
        is_file = isinstance(leaf, str) and leaf not in recorded and Path(leaf).suffix and os.path.isfile(leaf)
        return os.path.abspath(leaf) if is_file and leaf not in code.files else leaf

    return EnvSettings.parse(map_leaves(named(document.values.get("env")), anchored), "env")


def _recipe_in(policy: Policy, source: object) -> Recipe:
    env = EnvSettings.parse(policy.trained_on.get("env"))
    advice = "Give the run folder, or add --env EXPERIMENT.yaml."
    if entry.names_model(env.id) and env.id not in entry.shipped_robots():
        raise InputError(f"{source} does not hold its model {env.id}. {advice}")
    if any(names_code(name) for name in (env.id, *(wrapper.id for wrapper in env.wrappers))):
        raise InputError(
            f"{source} was trained on {env.id}, and raywm imports no code that a policy file names. {advice}"
        )
    if secrets.is_masked(env.dump()):
        raise InputError(f"{source} leaves out an argument of {env.id} that may be a credential. {advice}")
    tasks = policy.trained_on.get("tasks")
    return Recipe(env, None if tasks is None else TaskSettings.parse(tasks), Code())


@contextlib.contextmanager
def episode_errors() -> Iterator[None]:
    """Report a fault in the user's environment as a failed episode, with its traceback."""
    try:
        yield
    except (InputError, RunError):
        raise
    except Exception as error:
        raise RunError(f"An episode failed:\n{guards.explain(error)}") from None


def evaluate(
    source: str | os.PathLike[str] | Subject,
    episodes: int = 10,
    seed: int = 0,
    wrap: Callable[[gym.Env], gym.Env] = lambda env: env,
) -> Tree:
    """What `raywm eval --json` prints. A number that is not finite is None.

    The scored episodes, and not those of an adaptation, are played through what `wrap` gives.
    """
    if episodes < 1:
        raise InputError(f"must be 1 or more; got {episodes}.", "episodes")
    subject = source if isinstance(source, Subject) else open_subject(source)
    starts = seeds.episodes(seed, seeds.Purpose.TEST, episodes).tolist()
    played = []
    infos = []
    unadapted = []
    with episode_errors(), subject.open_env() as env, user_code.inside(), one_thread():
        scored = wrap(env)
        for start in starts:
            policy, task = subject.prepare(env, start)
            if policy.adaptation:
                unadapted.append(subject.policy.play(env, start, task)[0])
            played.append(policy.play(scored, start, task))
            infos.append(numbers_in(policy.last_info))
    returns = np.array([total for total, _ in played])
    non_finite = int(np.count_nonzero(~np.isfinite(returns)))
    with np.errstate(invalid="ignore"):
        result: Tree = {
            "env": subject.env.id,
            "changes": subject.changes,
            "mean": returns.mean(),
            "std": returns.std(),
            "worst_tenth": None if non_finite else lower_tail(returns, 0.1),
            "returns": returns,
            "lengths": [length for _, length in played],
            "seeds": starts,
            "non_finite": non_finite,
            "info": mean_info(infos),
        }
        if unadapted:
            result |= {"mean_before_adaptation": np.mean(unadapted), "returns_before_adaptation": unadapted}
    return as_json(result)
