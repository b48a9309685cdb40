"""Running trials in this process, one after another: `workers: 0`."""

import contextlib
from pathlib import Path

from raywm import machine, stored
from raywm.algorithms.base import Algorithm, Host
from raywm.algorithms.experiment import Experiment
from raywm.data.store import Store
from raywm.errors import InputError
from raywm.rollouts.pool import LocalPool
from raywm.runs.progress import Progress
from raywm.runs.run import TrialFolder
from raywm.runs.session import Session
from raywm.runs.trial import Trial, record_failure

REPORT_SECONDS = 0.5


def run_locally(session: Session, progress: Progress) -> None:
    resources = session.plan.first.resources
    device = machine.cuda_device() if resources.gpus else "cpu"
    with contextlib.closing(LocalPool(resources.deadline, device)) as pool:
        for folder in session.unfinished():
            if session.run.stop_request.exists():
                return
            try:
                trial = _open(session, folder, pool, device, progress)
            except Exception as error:
                progress.update(record_failure(folder, error))
                continue
            try:
                while trial.running:
                    trial.advance(0 if progress.every_iteration else REPORT_SECONDS, session.run.stop_request)
                    progress.update(trial.status)
            finally:
                trial.release()


def restore_policies(session: Session, progress: Progress) -> None:
    """Write again, from its checkpoint, what a finished trial has lost. One that trains on does so by itself."""
    for folder in session.run.trials:
        status = folder.status()
        wanted = ["last"] if status.best_return is None else ["last", "best"]
        if status.state != "done" or all(_is_whole(folder.policy_path(which)) for which in wanted):
            continue
        with contextlib.closing(LocalPool(session.plan.first.resources.deadline)) as pool:
            _open(session, folder, pool, "cpu", progress).close("done", status.reason)
        if folder.policy_path("last").exists():
            progress.say(f"{folder.id}: its policy files were written again from the checkpoint.")


def _open(session: Session, folder: TrialFolder, pool: LocalPool, device: str, progress: Progress) -> Trial:
    def build(settings: Experiment, store: Store) -> Algorithm:
        return settings.build(Host(pool, store, device))

    return Trial(folder, session.settings(folder), build, progress.every_iteration, progress.update)


def _is_whole(policy: Path) -> bool:
    try:
        stored.unpack("policy", policy.read_bytes(), policy)
    except stored.NewerFormatError:
        raise
    except (InputError, FileNotFoundError):
        return False
    return True
