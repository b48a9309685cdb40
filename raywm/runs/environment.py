"""The environment of a run or an experiment, for use outside raywm."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import gymnasium as gym

from raywm.errors import InputError
from raywm.experiments import Source
from raywm.runs.run import Run, open_run
from raywm.stored import Tree
from raywm.user_code import Code
from raywm.user_code.guards import DEFAULT_DEADLINE
from raywm.worlds.real import make
from raywm.worlds.real.absent import no_environment
from raywm.worlds.settings import EnvSettings, TaskSettings


@dataclass(frozen=True)
class Recipe:
    """All that it takes to build an environment."""

    env: EnvSettings
    tasks: TaskSettings | None
    code: Code
    deadline: float = DEFAULT_DEADLINE
    experiment: Tree = field(default_factory=dict)  # It names the code of a user's own network.

    @classmethod
    def of_run(cls, run: Run, trial: str | int | None = None) -> Self:
        """It comes from the trial's record, never from a policy file, which anyone may have put there."""
        return cls._of(run.trial(trial).record().experiment, run.code)

    @classmethod
    def of_experiment(cls, source: Source) -> Self:
        # These bring in the algorithms, which a run's own environment does not need.
        from raywm.runs.loading import load_plan
        from raywm.worlds.real.rehearsal import rehearse

        plan = load_plan(source)
        first = plan.first
        envs = [(env, getattr(first, "tasks", None)) for env in (first.env, first.test_env)]
        found = rehearse(envs, plan.code, first.resources.deadline, for_training=False)
        return cls._of(first.dump(), found.code or plan.code)

    @classmethod
    def _of(cls, experiment: Tree, code: Code) -> Self:
        tasks = None if experiment.get("tasks") is None else TaskSettings.parse(experiment["tasks"])
        deadline = experiment.get("resources", {}).get("deadline", DEFAULT_DEADLINE)
        return cls(EnvSettings.parse(experiment["env"]), tasks, code, deadline, experiment)

    @property
    def test_env(self) -> EnvSettings:
        return self.env.merged(self.experiment.get("test", {}).get("env", {}))


def make_env(
    source: Source, *, trial: str | int | None = None, render_mode: str | None = None, dream: bool = False
) -> gym.Env:
    """The environment that a run was trained in, or that an experiment describes, with its wrappers and time limit.

    `source` is a Run, a run folder, an experiment file, a shipped name or a dict. A run's environment is built from
    the run's own copy of its files. `trial` chooses among a search's trials; the default is the best.

    With `dream`, it is the run's learned model. MPPVE's has the real spaces. World Models' observes z and h, as
    `FrameModel.wrap` does, and renders what V decodes.
    """
    if dream:
        from raywm.runs.learned.dreaming import dream_env

        if isinstance(source, Mapping):
            raise InputError("a dream is a run's learned model. Give the run or its folder, not an experiment.")
        return dream_env(open_run(source), trial, render_mode)
    if render_mode == "rgb_array":
        make.go_headless()  # The back end must be chosen before the user's code can import MuJoCo.
    if not isinstance(source, Mapping) and Path(source).expanduser().is_dir():
        recipe = Recipe.of_run(open_run(os.fspath(source)), trial)
    else:
        recipe = Recipe.of_experiment(source)
    if recipe.env.is_absent:
        raise no_environment()
    recipe.code.activate()
    return make.make_env(recipe.env, recipe.tasks, render_mode or False)
