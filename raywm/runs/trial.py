"""The trial loop: iterate, validate, log and save. Tune and `workers: 0` both drive this."""

import contextlib
import math
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import numpy as np

from raywm import stored
from raywm.algorithms.base import Algorithm
from raywm.algorithms.experiment import Experiment
from raywm.algorithms.registry import parse_experiment
from raywm.data.store import Store
from raywm.errors import InputError, RunError
from raywm.rollouts.pool import one_thread
from raywm.runs import locks
from raywm.runs.checkpoints import Checkpoints
from raywm.runs.metrics import MetricsLog
from raywm.runs.run import FRESH, TrialFolder
from raywm.stored import Tree

Build = Callable[[Experiment, Store], Algorithm]
_SAVED = ("iteration", "env_steps", "imagined_steps", "eval_steps", "seconds", "eval_return", "best_return", "stage")


def _explain(error: BaseException) -> str:
    if isinstance(error, OSError):
        return f"{error}. The last whole checkpoint is kept: mend the cause, then resume."
    return str(error) if isinstance(error, InputError | RunError) else "".join(traceback.format_exception(error))


def record_failure(folder: TrialFolder, error: BaseException) -> Tree:
    changes = {
        "state": "failed",
        "error": _explain(error),
        "reason": "input" if isinstance(error, InputError) else "error",
    }
    try:
        return folder.update_status(**changes)
    except OSError:  # a full disk
        return folder.status() | changes


class Trial:
    def __init__(self, folder: TrialFolder, build: Build) -> None:
        self.folder, self.store = folder, Store(folder.path / "data")
        self._resources = contextlib.ExitStack()
        with self._resources:
            self._resources.enter_context(locks.acquire(folder.lock, patience=30))
            self.settings = parse_experiment(folder.record()["experiment"])
            before = folder.status()
            self.status: Tree = before | FRESH | {"state": "running", "notes": [], "error": None}
            self._checkpoints = Checkpoints(folder.path / "checkpoints", self.settings.checkpoint.keep)
            self._best: bytes | None = None
            self.adopted: str | None = None
            self.latest: Tree = {}
            with one_thread():
                self.algorithm = build(self.settings, self.store)
                if self._checkpoints.paths() or before["iteration"] or len(folder.metrics):
                    self._restore()
                else:
                    self.algorithm.start()
            self._log = MetricsLog(folder.path, self.status["iteration"], self.status["env_steps"])
            self._resources.callback(self._log.close)
            self.save()
            self._resources = self._resources.pop_all()

    def _restore(self) -> None:
        state, faults = self._checkpoints.read_newest()
        self.algorithm.load(state["algorithm"])
        self.status |= state["status"]
        self.adopted = state["adopted"]
        self._best = None if state["best"] is None else state["best"].tobytes()
        if self._best:
            stored.write_atomic(self.folder.policy_path("best"), self._best)
        else:
            self.folder.policy_path("best").unlink(missing_ok=True)
        self.status["notes"] += [*faults, f"Resumed from the checkpoint of iteration {self.status['iteration']}."]

    @property
    def running(self) -> bool:
        return self.status["state"] == "running"

    def advance(self, seconds: float, stop_request: Path, until_validated: bool = False) -> bool:
        """Iterate for about this long, or less if the trial ends. True if the last iteration was validated."""
        deadline, validated, stepping = time.monotonic() + seconds, False, False
        try:
            while not (reason := self.settings.stop.reached(self.status)) and not stop_request.exists():
                stepping = True
                with one_thread():
                    began = time.monotonic()
                    metrics = self.algorithm.step()
                    stepping = False
                    validated = self._finish_iteration(metrics, began)
                due = time.monotonic() - self._saved_at >= self.settings.checkpoint.every
                if due or self.status["stage_progress"] == 1:
                    self.save()
                if not self.settings.stop.reached(self.status) and (
                    time.monotonic() >= deadline or (validated and until_validated)
                ):
                    self._publish()
                    return validated
            self.close("done" if reason else "stopped", reason)
        except Exception as error:
            with contextlib.suppress(Exception):
                if stepping and self.algorithm.atomic_step:
                    self.save()
            with contextlib.suppress(OSError):
                self._resources.close()
            self.status = record_failure(self.folder, error) | {"notes": self.status["notes"]}
        except KeyboardInterrupt:  # in mid-iteration, so there is nothing whole to save
            self._resources.close()
            raise
        return validated

    def _finish_iteration(self, metrics: Tree, began: float) -> bool:
        status, settings = self.status, self.settings
        taken = {name: int(metrics.pop(name, 0)) for name in ("env_steps", "imagined_steps")}
        status |= {name: status[name] + count for name, count in taken.items()}
        status["iteration"] += 1
        status["stage"] = metrics.get("stage")
        status["stage_progress"] = metrics.get("stage_progress")
        if (warning := metrics.pop("warning", None)) and warning not in status["notes"]:
            status["notes"].append(warning)
        stepped = time.monotonic()
        status["seconds"] += stepped - began
        if status["iteration"] % (settings.eval.every or settings.eval_every) == 0 or settings.stop.reached(status):
            metrics |= self._validate()
            status["seconds"] += time.monotonic() - stepped
        rate = taken["env_steps"] / (stepped - began)
        # Seconds a step are smoothed, not their inverse, or a quick warm-up would flatter the rate for long after.
        status["steps_per_second"] = 1 / (0.7 / (status["steps_per_second"] or rate) + 0.3 / rate) if rate else None
        counts = {name: status[name] for name in _SAVED[:5]}
        row = {name: value.item() if isinstance(value, np.generic) else value for name, value in metrics.items()}
        self.latest = {**counts, "steps_per_second": rate, **row, **self.algorithm.pool.metrics()}
        self._log.add(self.latest)
        return "eval_return" in metrics

    def _validate(self) -> Tree:
        began, status = time.monotonic(), self.status
        if (evaluation := self.algorithm.evaluate()) is None:
            return {}
        mean = float(evaluation.returns.mean())
        status["eval_steps"] += evaluation.steps
        status["eval_return"] = mean if math.isfinite(mean) else None
        if math.isfinite(mean) and (status["best_return"] is None or mean > status["best_return"]):
            policy = self.algorithm.policy()
            assert policy is not None
            status["best_return"], self._best = mean, policy.to_bytes()
            stored.write_atomic(self.folder.policy_path("best"), self._best)
        scores = {"eval_return": mean, "eval_return_std": float(evaluation.returns.std())}
        return {**scores, **evaluation.metrics, "seconds_eval": time.monotonic() - began}

    def adopt(self, state: Tree, files: Store, origin: Tree) -> None:
        """Take over another trial's learned state, for PBT. The counters stay this trial's own."""
        for name in files.names():
            self.store.link(files.folder / name, name)
        self.algorithm.load(state)
        self.adopted = origin["token"]
        self.status["notes"].append(f"Took the state of {origin['group']}, and goes on with {self.status['values']}.")
        self.save()

    def save(self) -> None:
        self._log.sync()
        state = {
            "algorithm": self.algorithm.state(),
            "status": {name: self.status[name] for name in _SAVED},
            "best": self._best and np.frombuffer(self._best, np.uint8),
            "adopted": self.adopted,
        }
        self._checkpoints.write(self.status["iteration"], state)
        if policy := self.algorithm.policy():
            policy.save(self.folder.policy_path("last"))
        self._saved_at = time.monotonic()
        self._publish()

    def _publish(self) -> None:
        status = self.status
        progress = status["progress"] = min(1.0, max(self.settings.stop.shares(status).values(), default=0.0))
        status["seconds_left"] = status["seconds"] * (1 / progress - 1) if progress and self.running else None
        stored.write_json(self.folder.path / "status.json", status, durable=False)

    def close(self, state: str = "stopped", reason: str | None = None) -> None:
        if self.running:
            self.save()
            self.status |= {"state": state, "reason": reason}
            self._publish()
            self._resources.close()
