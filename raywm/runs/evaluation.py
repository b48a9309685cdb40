"""Scoring a saved policy on test seeds, in the plain environment."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import gymnasium as gym
import numpy as np

from raywm import secrets, seeds, spaces, user_code
from raywm.errors import InputError, RunError
from raywm.infos import as_json, mean_info, numbers_in
from raywm.policies.policy import Policy, load_policy, load_policy_of, names_code
from raywm.rollouts.pool import one_thread
from raywm.runs.environment import DEFAULT_DEADLINE, Recipe
from raywm.runs.run import Run, open_run
from raywm.search.shaping import lower_tail
from raywm.stored import Tree, map_leaves
from raywm.user_code import Code, generators, guards
from raywm.worlds.real import instances
from raywm.worlds.real.make import go_headless, make_env
from raywm.worlds.real.mujoco import entry
from raywm.worlds.real.tasks import Tasks
from raywm.worlds.settings import EnvSettings, TaskSettings


@dataclass(frozen=True)
class Subject:
    """A policy, and the environment to show it in."""

    policy: Policy
    env: EnvSettings
    tasks: TaskSettings | None
    code: Code = field(default_factory=Code)
    deadline: float = DEFAULT_DEADLINE

    @contextlib.contextmanager
    def open_env(self, render: bool = False) -> Iterator[gym.Env]:
        """Within the block, a call of the environment that exits or hangs raises an error, as in training."""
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
            if difference:
                raise InputError(
                    f"the policy does not fit {self.env.id}: their {name} spaces differ in {difference}. "
                    f"The policy has {trained}, and the environment {offered}."
                )


def policy_file(run: Run, trial: str | int | None = None, which: str = "best") -> Path:
    """The file that `Run.policy` reads."""
    folder = run.trial(trial)
    for path in (folder.policy_path(which), folder.policy_path("last")):
        if path.exists():
            return path
    raise InputError(f"trial {folder.id} of {run.path} has no policy yet. See: raywm status {run.path}")


def needs_users_files(env: EnvSettings, policy: Policy) -> bool:
    """False only if Gymnasium and raywm alone can play this policy here, and no argument names a file or an object."""
    spec = gym.registry.get(env.id)
    from_gymnasium = spec is not None and str(spec.entry_point).startswith("gymnasium.")
    if policy.network.settings.own or not (from_gymnasium or env.id in entry.shipped_robots()):
        return True
    # RecordVideo writes to a folder that its arguments choose.
    if any(names_code(wrapper.id) or wrapper.id == "RecordVideo" for wrapper in env.wrappers):
        return True
    arguments: list[object] = []
    map_leaves([env.kwargs, *(wrapper.kwargs for wrapper in env.wrappers)], lambda _, leaf: arguments.append(leaf))
    return not all(map(_is_number_or_word, arguments))


def _is_number_or_word(value: object) -> bool:
    if isinstance(value, str):
        return bool(re.fullmatch(r"[\w -]*", value))
    return isinstance(value, int | float | None)


def open_subject(
    source: str | os.PathLike[str], trial: str | int | None = None, which: str = "best", experiment: str | None = None
) -> Subject:
    """From a run folder or a policy file. `experiment` names a file whose environment is used instead."""
    path = Path(source).expanduser().absolute()
    recipe = None
    if experiment:
        recipe = Recipe.of_experiment(experiment)
    elif path.is_dir():
        recipe = Recipe.of_run(open_run(path), trial)
    elif (path.parent / "trial.json").is_file() and (path.parent.parent.parent / "run.json").is_file():
        recipe = Recipe.of_run(open_run(path.parents[2]), path.parent.name)
    if path.is_dir():
        policy = open_run(path).policy(which, trial)
    elif recipe:
        policy = load_policy_of(path, recipe.experiment, recipe.code)
    else:
        policy = load_policy(path)
    recipe = recipe or _recipe_in(policy, source)
    # A run's files are put on the import path, where one of them could stand in for a library.
    code = recipe.code if experiment or needs_users_files(recipe.env, policy) else Code()
    return Subject(policy, recipe.env, recipe.tasks, code, recipe.deadline)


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
    *,
    trial: str | int | None = None,
    which: str = "best",
    env: str | None = None,
) -> Tree:
    """What `raywm eval --json` prints for a run or a policy file. A number that is not finite is None."""
    if episodes < 1:
        raise InputError(f"must be 1 or more; got {episodes}.", "episodes")
    subject = source if isinstance(source, Subject) else open_subject(source, trial, which, env)
    starts = seeds.episodes(seed, seeds.Purpose.TEST, episodes).tolist()
    with episode_errors(), subject.open_env() as opened, user_code.inside(), one_thread():
        played = [_play(subject.policy, opened, start) for start in starts]
        returns = np.array([each.total for each in played])
        non_finite = int(np.count_nonzero(~np.isfinite(returns)))
        result: Tree = {
            "env": subject.env.id,
            "mean": returns.mean(),
            "std": returns.std(),
            "worst_tenth": None if non_finite else lower_tail(returns, 0.1),
            "returns": returns,
        }
        if subject.policy.adaptation:
            before = np.array([each.total_before_adaptation for each in played])
            result["mean_before_adaptation"] = before.mean()
            result["returns_before_adaptation"] = before
    result["lengths"] = [each.length for each in played]
    result["seeds"] = starts
    result["non_finite"] = non_finite
    result["info"] = mean_info(each.info for each in played)
    return as_json(result)


@dataclass(frozen=True)
class _Played:
    total: float
    length: int
    info: dict[str, float]
    total_before_adaptation: float | None


def _play(policy: Policy, env: gym.Env, start: int) -> _Played:
    task = env.task(start) if isinstance(env, Tasks) else None
    before = None
    if policy.adaptation:
        before, _ = policy.play(env, start, task)
        policy = replace(policy).adapt(env, task, start)
    total, length = policy.play(env, start, task)
    return _Played(total, length, numbers_in(policy.last_info), before)
