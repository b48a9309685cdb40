"""Tune's searchers and schedulers, made to start from what a run has already recorded."""

from types import SimpleNamespace
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining
from ray.tune.search import BasicVariantGenerator, Searcher

from raywm.runs.search_space import Space
from raywm.runs.session import Session
from raywm.stored import Tree


def _domain(space: Space) -> Any:
    if space.kind in ("grid", "choice"):
        return tune.choice(space.values)
    low, high = space.values
    return tune.randint(low, high + 1) if space.kind == "randint" else getattr(tune, space.kind)(low, high)


def recorded_configs(session: Session) -> list[Tree]:
    """A Tune config for each group of trials that has work left."""
    groups = {}
    for trial in session.unfinished():
        record = trial.record()
        name = record["configuration"] or trial.id
        groups[name] = {"raywm_group": name, **record["values"]}
    return list(groups.values())


class Optuna(Searcher):
    """Offers the unfinished configurations first, then Optuna's, recording each in the run."""

    def __init__(self, session: Session) -> None:
        import optuna
        from ray.tune.search.optuna import OptunaSearch

        super().__init__(metric="score", mode="max")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._session, self._waiting = session, recorded_configs(session)
        self._count = len({trial.record()["configuration"] for trial in session.run.trials})
        self._spaces = spaces = session.plan.spaces
        # Optuna is given the index of a choice, since a choice may be a list.
        domains = {k: tune.choice(range(len(s.values))) if self._listed(k) else _domain(s) for k, s in spaces.items()}
        seed = (session.plan.seeds[0] + self._count) % 2**32  # or a resumed search would repeat its first draws
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=max(2, min(10, session.plan.count // 3)))
        self._optuna = OptunaSearch(domains, metric="score", mode="max", sampler=sampler)
        self._given: dict[str, Tree | None] = {}  # by Tune's id: the values, unless Optuna itself proposed them
        busy = {config["raywm_group"] for config in self._waiting}
        for entry in session.run.ranking():
            if entry["configuration"] not in busy:
                self._tell(entry["values"], entry["score"])

    def _listed(self, key: str) -> bool:
        return self._spaces[key].kind in ("grid", "choice")

    def _tell(self, values: Tree, score: float) -> None:
        point = {
            k: space.values.index(values[k]) if self._listed(k) else values[k] for k, space in self._spaces.items()
        }
        self._optuna.add_evaluated_point(point, score)

    def suggest(self, trial_id: str) -> Any:
        if self._waiting:
            self._given[trial_id] = config = self._waiting.pop(0)
            return config
        if self._count >= self._session.plan.count or self._session.run.stop_request.exists():
            return Searcher.FINISHED
        point = self._optuna.suggest(trial_id)
        values = {k: space.values[point[k]] if self._listed(k) else point[k] for k, space in self._spaces.items()}
        folders = self._session.record_configuration(self._count, values)
        self._count += 1
        self._given[trial_id] = None
        return {"raywm_group": folders[0].record()["configuration"], **values}

    def on_trial_complete(self, trial_id: str, result: Tree | None = None, error: bool = False) -> None:
        scored = result if result and "score" in result else None
        if (values := self._given.pop(trial_id)) is None:
            self._optuna.on_trial_complete(trial_id, scored, error=error or not scored)
        elif scored:
            self._tell(values, scored["score"])


def make_searcher(session: Session, at_once: int) -> tuple[Any, Tree, int]:
    """Tune's `search_alg`, `param_space` and `num_samples`."""
    if session.plan.tune.searcher == "optuna":
        return tune.search.ConcurrencyLimiter(Optuna(session), at_once), {}, -1
    configs = recorded_configs(session)
    limit = at_once if session.plan.tune.concurrent and session.plan.tune.scheduler != "pbt" else 0
    space = {key: tune.sample_from(lambda _: None) for key in configs[0]}  # each point below fills every key
    return BasicVariantGenerator(points_to_evaluate=configs, max_concurrent=limit), space, len(configs)


def make_scheduler(session: Session) -> Any:
    plan = session.plan
    if plan.tune.scheduler == "none":
        return None
    interval = plan.tune.interval or max(1, (plan.first.stop.env_steps or 0) // 9)
    common = {"time_attr": "env_steps", "metric": "score", "mode": "max"}
    if plan.tune.scheduler == "pbt":
        mutations = {k: s.values if s.kind in ("grid", "choice") else _domain(s) for k, s in plan.spaces.items()}
        return PopulationBasedTraining(
            **common,
            perturbation_interval=interval,
            hyperparam_mutations=mutations,
            custom_explore_fn=lambda config: _within(config, plan.spaces),
            require_attrs=False,
            log_config=False,
        )
    scheduler = ASHAScheduler(**common, grace_period=interval, reduction_factor=plan.tune.reduction, max_t=2**62)
    _replay_rungs(scheduler, session)
    return scheduler


def _within(config: Tree, spaces: dict[str, Space]) -> Tree:
    """PBT multiplies a value by 0.8 or 1.2, which can take it out of its range."""
    for key, space in spaces.items():
        if space.kind not in ("grid", "choice"):
            value = min(max(config[key], space.values[0]), space.values[1])
            config[key] = int(value) if space.kind == "randint" else float(value)
    return config


def _replay_rungs(scheduler: Any, session: Session) -> None:
    """Show ASHA the finished configurations, so that a resumed search cuts against them too."""
    busy = {config["raywm_group"] for config in recorded_configs(session)}
    for entry in session.run.ranking():
        if entry["configuration"] in busy:
            continue
        tables = [
            session.run.trial(name).metrics.select(["env_steps", "eval_return"]).drop_null() for name in entry["trials"]
        ]
        past = SimpleNamespace(trial_id=entry["configuration"])
        scheduler.on_trial_add(None, past)
        for rows in zip(*(table.to_pylist() for table in tables), strict=False):
            means = {key: sum(row[key] for row in rows) / len(rows) for key in ("env_steps", "eval_return")}
            scheduler.on_trial_result(None, past, {"env_steps": means["env_steps"], "score": means["eval_return"]})
