"""Tune's schedulers, made to start from what a run has already recorded."""

import contextlib
from statistics import fmean
from types import SimpleNamespace
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining

from raywm.distributed.tuning.searchers import DRAWS, LISTED, recorded_configs, require_valid
from raywm.distributed.tuning.trainable import mutated
from raywm.errors import InputError
from raywm.experiments.search_space import Space
from raywm.runs.session import Session
from raywm.stored import Tree


def make_scheduler(session: Session) -> Any:
    plan = session.plan
    if plan.tune.scheduler == "none":
        return None
    interval = plan.tune.interval or max(1, (plan.first.stop.env_steps or 0) // 9)
    if plan.tune.scheduler == "pbt":
        return _PBT(session, interval)
    scheduler = ASHAScheduler(
        time_attr="env_steps",
        metric="score",
        mode="max",
        grace_period=interval,
        reduction_factor=plan.tune.reduction,
        max_t=2**62,
    )
    _replay_rungs(scheduler, session)
    return scheduler


class _PBT(PopulationBasedTraining):
    """Population based training (Jaderberg et al. 2017), in rounds that all trials end together.

    Validations overshoot the end of a round by different amounts. With `env_steps` as its time, Tune would add those
    up until trials were a whole round apart, so its time is the number of the round.
    """

    def __init__(self, session: Session, interval: int) -> None:
        super().__init__(
            time_attr="round",
            metric="score",
            mode="max",
            perturbation_interval=1,
            hyperparam_mutations={key: _domain(space) for key, space in session.plan.spaces.items()},
            synch=True,  # Otherwise the trial that has just had its turn would nearly always look best.
            log_config=False,
        )
        self._session = session
        self._interval = interval
        self._recorded = {config["raywm_group"]: config for config in recorded_configs(session)}
        self._furthest = max((trial.status().env_steps for trial in session.unfinished()), default=0)
        self._round_ends_at = self._next_end()

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        """Start from the recorded values, where Tune would draw new ones."""
        trial.config.update(self._recorded[trial.config["raywm_group"]])
        super().on_trial_add(tune_controller, trial)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: Tree) -> str:
        if "score" not in result or result["env_steps"] < self._round_ends_at:
            return self.CONTINUE
        self._furthest = max(self._furthest, result["env_steps"])
        this_round = self._next_perturbation_sync
        decision = super().on_trial_result(tune_controller, trial, {**result, "round": this_round})
        if self._next_perturbation_sync > this_round:
            self._round_ends_at = self._next_end()
        return decision

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """If the last trial of a round ends or fails, Tune leaves the others waiting for it for good."""
        chosen = super().choose_trial_to_run(tune_controller)
        live = tune_controller.get_live_trials()
        if chosen is None and all(trial.status == "PAUSED" for trial in live):
            return next(iter(live), None)
        return chosen

    def _next_end(self) -> int:
        return (self._furthest // self._interval + 1) * self._interval

    def _get_new_config(self, trial: Any, trial_to_clone: Any) -> tuple[Tree, Tree]:
        """Mutate the donor's values until they are valid. If they never are, they pass on unchanged."""
        plan = self._session.plan
        record = self._session.run.trial(f"{trial.custom_trial_name}-seed{plan.seeds[0]}").record()
        for _ in range(DRAWS):
            config, operations = super()._get_new_config(trial, trial_to_clone)
            values = {key: _clipped(config[key], space) for key, space in plan.spaces.items()}
            with contextlib.suppress(InputError):
                require_valid(plan, values)
                mutated(record, values)
                return config | values, operations
        return dict(trial_to_clone.config), {}


def _domain(space: Space) -> Any:
    if space.kind in LISTED:
        return space.values
    low, high = space.values
    return tune.randint(low, high + 1) if space.kind == "randint" else getattr(tune, space.kind)(low, high)


def _clipped(value: Any, space: Space) -> Any:
    """PBT multiplies a value by 0.8 or 1.2, which can take it out of its range."""
    if space.kind in LISTED:
        return value
    low, high = space.values
    value = min(max(value, low), high)
    return int(value) if space.kind == "randint" else float(value)


def _replay_rungs(scheduler: Any, session: Session) -> None:
    """Show ASHA the finished configurations, so that a resumed search cuts against them too."""
    unfinished = {config["raywm_group"] for config in recorded_configs(session)}
    for entry in session.run.ranking():
        if entry["configuration"] in unfinished:
            continue
        folders = [session.run.trial(name) for name in entry["trials"]]
        metric = folders[0].status().metric
        column = f"eval_info_{metric}" if metric else "eval_return"
        tables = [folder.metrics for folder in folders]
        validations = [
            table.select(["env_steps", column]).drop_null().to_pylist()
            for table in tables
            if column in table.column_names
        ]
        past = SimpleNamespace(trial_id=entry["configuration"])
        scheduler.on_trial_add(None, past)
        for rows in zip(*validations, strict=False):
            result = {"env_steps": fmean(row["env_steps"] for row in rows), "score": fmean(row[column] for row in rows)}
            scheduler.on_trial_result(None, past, result)
