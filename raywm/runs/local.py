"""Running trials in this process, one after another: `workers: 0`."""

import contextlib
from collections.abc import Callable

from raywm.algorithms.base import Host
from raywm.rollouts.pool import LocalPool
from raywm.runs.session import Session
from raywm.runs.trial import Trial, record_failure
from raywm.stored import Tree


def run_locally(session: Session, report: Callable[[Tree], None]) -> None:
    resources = session.plan.first.resources
    device = "cuda" if resources.gpus else "cpu"
    with contextlib.closing(LocalPool(resources.deadline)) as pool:
        for folder in session.unfinished():
            if session.run.stop_request.exists():
                return
            try:
                trial = Trial(folder, lambda settings, store: settings.build(Host(pool, store, device)))
            except Exception as error:
                report(record_failure(folder, error))
                continue
            while trial.running:
                trial.advance(0.5, session.run.stop_request)
                report(trial.status)
