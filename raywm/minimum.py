"""The result of `minimize`. Reading one loads no algorithm."""

import os
from dataclasses import dataclass

import numpy as np

from raywm.errors import InputError, RunError
from raywm.results import Run, open_run
from raywm.runs.checkpoints import Checkpoints
from raywm.runs.records import MINIMIZE


@dataclass(frozen=True, eq=False)
class Minimum:
    """What `minimize` found. `x` is the best point that was evaluated, `fun` is `f(x)`, and `run` is the `Run`.

    `nfev` counts the calls of `f`, and `non_finite` those that gave NaN or infinity. `reason` says why the search
    ended: `converged`, `budget`, `flat`, `diverged`, or what else ended the run. `success` is True for the first.
    """

    x: np.ndarray
    fun: float
    nfev: int
    non_finite: int
    reason: str
    run: Run

    @property
    def success(self) -> bool:
        return self.reason == "converged"


def open_minimum(run: Run | str | os.PathLike[str]) -> Minimum:
    """The `Minimum` of a run of `minimize`, finished or not, from its last checkpoint. `f` is not loaded."""
    run = open_run(run)
    minima = []
    for trial, status in zip(run.trials, run.statuses(), strict=True):
        if trial.record().experiment["algorithm"] != MINIMIZE:
            raise InputError(f"{run.path} was not made by raywm.minimize.")
        checkpoints = Checkpoints(trial.path / "checkpoints")
        found = checkpoints.read_newest()[0]["algorithm"]["found"] if checkpoints.paths() else {}
        if found.get("fun") is not None:
            reason = "budget" if status.reason == "env_steps" else status.reason or status.state
            minima.append(Minimum(found["x"], found["fun"], found["calls"], found["non_finite"], reason, run))
    if not minima:
        raise RunError(f"{run.path} holds no point at which f gave a number other than NaN or infinity.")
    return min(minima, key=lambda minimum: minimum.fun)
