"""From an experiment's `watchers` and a caller's callbacks to the watchers of a session."""

from collections.abc import Iterable
from typing import Any

from raywm import user_code
from raywm.errors import InputError, nearest
from raywm.experiments.plan import Plan
from raywm.runs.watchers.base import Callback, Watcher
from raywm.runs.watchers.memory import Remembered

BUILT_IN = {
    "wandb": "raywm.runs.watchers.wandb:WeightsAndBiases",
    "mlflow": "raywm.runs.watchers.mlflow:MLflow",
}


def make_watchers(plan: Plan, callbacks: Iterable[Any] = ()) -> list[Watcher]:
    if not isinstance(callbacks, Iterable) or isinstance(callbacks, str):
        raise InputError("should be a list, as in callbacks=[print].", "callbacks")
    watchers = [_as_watcher(callback) for callback in callbacks]
    with plan.located():
        for index, wanted in enumerate(plan.first.watchers):
            key = f"watchers.{index}"
            reference = BUILT_IN.get(wanted.id.lower(), wanted.id)
            if ":" not in reference:
                hint = nearest(wanted.id, BUILT_IN)
                raise InputError(f"unknown watcher {wanted.id!r}. {hint} Write your own as file.py:Name.", key)
            watcher = user_code.instantiate(reference, Watcher, key, **wanted.kwargs)
            watchers.append(watcher if wanted.id.lower() in BUILT_IN else Remembered(watcher))
    return watchers


def _as_watcher(callback: Any) -> Watcher:
    if isinstance(callback, type):
        raise InputError(f"{callback.__name__} is a class. Give an instance of it.", "callbacks")
    if hasattr(callback, "on_row") and hasattr(callback, "on_end"):
        return Remembered(callback)
    if callable(callback):
        return Callback(callback)
    raise InputError(f"{callback!r} is neither a function of a row nor a watcher with on_row and on_end.", "callbacks")
