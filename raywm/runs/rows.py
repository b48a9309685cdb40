"""From an iteration or a validation to a row of metrics, and to the trial's status."""

import math

import numpy as np

from raywm.algorithms.base import Evaluation, Iteration
from raywm.algorithms.experiment import Experiment
from raywm.algorithms.returns import return_metrics
from raywm.errors import nearest
from raywm.infos import mean_info
from raywm.rollouts.pool import Health
from raywm.runs.records import TrialStatus
from raywm.stored import Tree

_COUNTERS = ("iteration", "env_steps", "imagined_steps", "eval_steps", "seconds")
_NOT_FINITE = "Check the environment's rewards and observations; the metric {} counts them."


def record_iteration(done: Iteration, health: Health, seconds: float, status: TrialStatus) -> Tree:
    """Update the status, and give the row."""
    status.iteration += 1
    status.env_steps += int(done.env_steps)
    status.imagined_steps += int(done.imagined_steps)
    status.stage = done.stage
    status.stage_progress = done.stage_progress
    status.chosen = done.chosen
    status.notes += done.notes
    row = {name: getattr(status, name) for name in _COUNTERS}
    row["steps_per_second"] = done.env_steps / seconds
    if done.stage:
        row |= {"stage": done.stage, "stage_progress": done.stage_progress}
    if done.returns is not None:
        row |= return_metrics(done.returns)
    row |= _plain(done.metrics) | health.metrics
    status.train_return = row.get("train_return_mean", status.train_return)
    for warning in (*done.warnings, *health.warnings):
        status.warn(warning)
    if row.get("non_finite"):
        status.warn(f"Some training returns were not finite. {_NOT_FINITE.format('non_finite')}")
    return row


def record_validation(
    evaluation: Evaluation, seconds: float, rows: list[Tree], status: TrialStatus, settings: Experiment
) -> None:
    """Update the status, and the `rows` from the validated iteration on."""
    mean = float(evaluation.returns.mean())
    status.eval_steps += 0 if status.imagined else evaluation.steps
    status.eval_return = mean if math.isfinite(mean) else None
    status.eval_info = mean_info(evaluation.infos)
    if status.eval_return is not None and status.score is not None:
        metric = status.score if status.metric else None
        if status.best_rank is None or (metric or 0.0, mean) > status.best_rank:
            status.best_metric = metric
            status.best_return = mean
    _warn_of_missing_info(settings, status)

    metrics = {"eval_return": mean, "eval_return_std": float(evaluation.returns.std()), "seconds_eval": seconds}
    metrics |= _plain(evaluation.metrics)
    metrics |= {f"eval_info_{name}": value for name, value in status.eval_info.items()}
    non_finite = int(np.count_nonzero(~np.isfinite(evaluation.returns)))
    if non_finite:
        metrics["eval_non_finite"] = non_finite
        status.warn(
            "Some validation episodes were not finite, so there is no return to choose `best` by. "
            + _NOT_FINITE.format("eval_non_finite")
        )
    for row in rows:
        row["eval_steps"] = status.eval_steps
    if rows:
        rows[0] |= metrics
        rows[-1]["seconds"] = status.seconds


def _plain(metrics: Tree) -> Tree:
    return {name: value.item() if isinstance(value, np.generic) else value for name, value in metrics.items()}


def _warn_of_missing_info(settings: Experiment, status: TrialStatus) -> None:
    """It is no error, since some environments write a key such as `is_success` only when an episode succeeds."""
    named = dict.fromkeys(settings.stop.info or (), "stop.info")
    if settings.eval.metric:
        named[settings.eval.metric] = "eval.metric"
    for name, key in named.items():
        if name not in status.eval_info:
            hint = nearest(name, status.eval_info) or "It held no numbers at all."
            status.warn(f"{key} names {name}, but no validation episode ended with that in its info. {hint}")
