"""A trial's figures, for Prometheus."""

from ray.util import metrics

from raywm.stored import Tree

_MEANINGS = {
    "eval_return": "Latest validation return",
    "env_steps": "Real steps taken for training",
    "steps_per_second": "Real training steps a second",
    "worker_use": "Share of the time that rollout workers spend in jobs",
    "worker_restarts": "Rollout workers replaced",
    "worker_memory_mb": "Memory of the largest rollout worker",
}


class Gauges:
    def __init__(self) -> None:
        self._gauges = {
            name: metrics.Gauge(f"raywm_{name}", text, ("run", "trial")) for name, text in _MEANINGS.items()
        }

    def update(self, run: str, status: Tree, row: Tree) -> None:
        for name, gauge in self._gauges.items():
            if (value := status.get(name, row.get(name))) is not None:
                gauge.set(value, {"run": run, "trial": status["id"]})
