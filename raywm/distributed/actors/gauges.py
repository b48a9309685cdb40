"""A trial's figures, for Prometheus."""

from urllib.parse import quote

from ray.util import metrics

from raywm.runs.records import usual_name
from raywm.runs.watchers.base import Row, WatchedTrial

_MEANINGS = {
    "eval_return": "Latest validation return",
    "imagined_eval_return": "The same in a learned model, for a trial with no environment",
    "env_steps": "Real steps taken for training",
    "steps_per_second": "Real training steps a second",
    "worker_use": "Share of the time that rollout workers spend in jobs",
    "worker_restarts": "Rollout workers replaced",
    "worker_memory_mb": "Memory of the largest rollout worker",
}


def label(name: str) -> str:
    """Ray takes only ASCII, so any other letter is written as in a URL."""
    return quote(name, safe=" /=,+", errors="backslashreplace")


class Gauges:
    """A watcher, for a process that has joined Ray."""

    def __init__(self) -> None:
        self._gauges = {
            name: metrics.Gauge(f"raywm_{name}", text, ("run", "trial")) for name, text in _MEANINGS.items()
        }

    def on_row(self, trial: WatchedTrial, row: Row) -> None:
        if row["iteration"] < trial.status.iteration:
            return
        for name, gauge in self._gauges.items():
            usual = usual_name(name)
            value = getattr(trial.status, usual, row.get(name))
            if value is not None and trial.status.column(usual) == name:
                gauge.set(value, {"run": label(trial.run_name), "trial": label(trial.status.id)})

    def on_end(self, trial: WatchedTrial) -> None:
        pass
