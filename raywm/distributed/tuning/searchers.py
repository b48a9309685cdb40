"""Tune's searchers, made to start from what a run has already recorded."""

import math
from dataclasses import dataclass
from typing import Any

import cloudpickle
from ray import tune
from ray.tune.search import BasicVariantGenerator, Searcher

from raywm.distributed.tuning.capacity import Share
from raywm.errors import InputError
from raywm.experiments.plan import Plan
from raywm.runs.run import TrialFolder
from raywm.runs.session import Session
from raywm.stored import Tree

DRAWS = 100
LISTED = ("grid", "choice")  # The kinds of space that list their values.


@dataclass(frozen=True)
class Search:
    """Tune's `search_alg`, `param_space` and `num_samples`."""

    algorithm: Any
    space: Tree
    samples: int


def make_search(session: Session, share: Share) -> Search:
    settings = session.plan.tune
    if settings.searcher == "optuna":
        return Search(tune.search.ConcurrencyLimiter(Optuna(session), share.at_once), {}, -1)
    # PBT compares all its trials in each round, so none may be held back.
    limited = (settings.concurrent or share.short_of_memory) and settings.scheduler != "pbt"
    generator = BasicVariantGenerator(max_concurrent=share.at_once if limited else 0)
    # Tune is given only the names and the settings that go with them, and each trial reads its values from the run.
    settings_of = {config["raywm_group"]: config["raywm_settings"] for config in recorded_configs(session)}
    space = {
        "raywm_group": tune.grid_search(list(settings_of)),
        "raywm_settings": tune.sample_from(lambda config: settings_of[config["raywm_group"]]),
    }
    return Search(generator, space, 1)


def recorded_configs(session: Session) -> list[Tree]:
    """A Tune config for each group of trials that has work left."""
    groups = {trial.record().configuration or trial.id: trial for trial in session.unfinished()}
    return [_config(session, trial) for trial in groups.values()]


def _config(session: Session, trial: TrialFolder) -> Tree:
    record = trial.record()
    # The settings may hold the user's own classes, so they travel as bytes until the user's code is in place.
    settings = cloudpickle.dumps(session.settings(trial))
    return {"raywm_group": record.configuration or trial.id, "raywm_settings": settings, **record.values}


def require_valid(plan: Plan, values: Tree) -> None:
    """Values that are each allowed may not fit together, as `top` and `population`, or may not fit the environment."""
    with plan.located():
        settings = plan.resolve(values)
        settings.size(settings.described)


class Optuna(Searcher):
    """Offers the unfinished configurations first, then Optuna's, recording each in the run."""

    def __init__(self, session: Session) -> None:
        import optuna

        super().__init__(metric="score", mode="max")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._session = session
        self._spaces = session.plan.spaces
        self._waiting = recorded_configs(session)
        self._count = len({trial.record().configuration for trial in session.run.trials})
        # With the same seed, a resumed search would repeat its first draws.
        seed = (session.plan.seeds[0] + self._count) % 2**32
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=max(2, min(10, session.plan.count // 3)))
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._asked: dict[str, Any] = {}  # Optuna's trials, by Tune's id.
        unfinished = {config["raywm_group"] for config in self._waiting}
        for entry in session.run.ranking():
            if entry["configuration"] not in unfinished:
                trial, _ = self._ask(entry["values"])
                self._study.tell(trial, entry["score"])

    def suggest(self, trial_id: str) -> Any:
        if self._waiting:
            config = self._waiting.pop(0)
            self._asked[trial_id], _ = self._ask(config)
            return config
        if self._count >= self._session.plan.count or self._session.run.stop_request.exists():
            return Searcher.FINISHED
        self._asked[trial_id], values = self._draw()
        folders = self._session.record_configuration(self._count, values)
        self._count += 1
        return _config(self._session, folders[0])

    def on_trial_complete(self, trial_id: str, result: Tree | None = None, error: bool = False) -> None:
        self._study.tell(self._asked.pop(trial_id), (result or {}).get("score", -math.inf))

    def _ask(self, given: Tree | None = None) -> tuple[Any, Tree]:
        """A trial of Optuna's, and its values. Optuna sees the index of a choice, since a choice may be a list."""
        if given:
            fixed = {
                key: space.values.index(given[key]) if space.kind in LISTED else given[key]
                for key, space in self._spaces.items()
            }
            self._study.enqueue_trial(fixed)
        trial = self._study.ask()
        values = {}
        for key, space in self._spaces.items():
            if space.kind in LISTED:
                values[key] = space.values[trial.suggest_categorical(key, range(len(space.values)))]
            elif space.kind == "randint":
                values[key] = trial.suggest_int(key, *space.values)
            else:
                values[key] = trial.suggest_float(key, *space.values, log=space.kind == "loguniform")
        return trial, values

    def _draw(self) -> tuple[Any, Tree]:
        for _ in range(DRAWS):
            trial, values = self._ask()
            try:
                require_valid(self._session.plan, values)
            except InputError as error:
                refusal = error
                # If it were told that the trial failed, Optuna would propose these values again.
                self._study.tell(trial, -math.inf)
            else:
                return trial, values
        raise InputError(f"{DRAWS} of Optuna's draws in a row were not valid. Narrow the spaces. The last: {refusal}")
