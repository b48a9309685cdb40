"""The right to write to a run: creating or reopening its folder, and recording its trials."""

import contextlib
import platform
import shutil
import time
from importlib import metadata
from pathlib import Path
from typing import IO, Self

from raywm import __version__, stored, upgrade
from raywm.algorithms.experiment import Experiment
from raywm.algorithms.registry import parse_experiment, registration
from raywm.data.store import Store
from raywm.errors import InputError
from raywm.experiments.document import read_document
from raywm.experiments.overrides import Overrides, apply_overrides
from raywm.experiments.plan import Plan
from raywm.experiments.yaml_text import write_yaml
from raywm.runs import locks
from raywm.runs.copies import remove_abandoned_snapshots
from raywm.runs.receiving import PULLED
from raywm.runs.records import RunInfo, TrialRecord
from raywm.runs.run import Run, TrialFolder
from raywm.stored import Tree

_HEADING = "The experiment as it runs, written by raywm."
RESUMABLE = ("stop", "workers", "resources", "inference", "watchers", "tune.samples", "tune.concurrent")


def versions() -> dict[str, str]:
    libraries = ("ray", "torch", "numpy", "gymnasium", "mujoco", "cma")
    return {"raywm": __version__, "python": platform.python_version(), **{n: metadata.version(n) for n in libraries}}


def default_folder(name: str) -> Path:
    folders = (Path("runs", name if count == 1 else f"{name}-{count}") for count in range(1, 10**6))
    return next(folder for folder in folders if not folder.exists())


def require_unused(folder: Path) -> None:
    if (folder / "run.json").exists():
        locks.require_free(folder / "lock")
        raise InputError(
            f"{folder} already holds a run. Go on with it (raywm resume {folder}), or choose another --out."
        )
    if folder.exists() and (not folder.is_dir() or any(path.name != "lock" for path in folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder. Choose another --out.")


def _info(plan: Plan) -> RunInfo:
    return RunInfo(
        name=plan.name,
        created=time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        files=list(plan.code.files),
        versions=versions(),
        processor=platform.machine(),
        step_seconds=plan.step_seconds,
        digests=plan.code.digests,
    )


def _anew(run: Run) -> str:
    keys = registration(run.trials[0].record().experiment["algorithm"]).warm_start if run.trials else ()
    start = " ".join(f"{key}={run.path}" for key in keys)
    return f"To go on from this policy with other settings, launch with {start}" if keys else "Launch a new run."


def _remove(folder: Path, made: list[Path]) -> None:
    """Take back a new run: all that its folder holds, and then the folders that were `made` for it."""
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
    # Another launch may be using a parent by now.
    with contextlib.suppress(OSError):
        for path in made:
            path.rmdir()


class Session:
    def __init__(self, run: Run, plan: Plan, lock: IO[str]) -> None:
        self.run = run
        self.plan = plan
        self._lock = lock
        self._settings: dict[str, Experiment] = {}  # By trial.
        self._made: list[Path] = []  # The folders that were made for a new run, deepest first.

    @classmethod
    def create(cls, plan: Plan, folder: Path) -> Self:
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = locks.acquire(folder / "lock")
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error.strerror}. Choose another --out.") from None
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(lock.close)
            if any(path.name != "lock" for path in folder.iterdir()):
                # Another launch got there first.
                raise InputError(f"{folder} already holds a run. Go on with it: raywm resume {folder}")
            on_failure.callback(_remove, folder, made)
            plan.code.write(folder / "code")
            write_yaml(folder / "experiment.yaml", plan.resolved(), _HEADING)
            stored.write_json(folder / "run.json", _info(plan).to_json())
            session = cls(Run(folder), plan, lock)
            session._made = made
            session.record_trials()
            on_failure.pop_all()
        return session

    @property
    def has_trained(self) -> bool:
        return any(trial.status().iteration or len(trial.metrics) for trial in self.run.trials)

    def discard(self) -> None:
        """Remove a run that `create` made, and that was then refused."""
        _remove(self.run.path, self._made)

    @classmethod
    def reopen(cls, run: Run, overrides: Overrides) -> Self:
        """Take the run and check the overrides. Its settings change only in `record_changes`."""
        try:
            lock = locks.acquire(run.lock)
        except OSError as error:
            raise InputError(f"cannot write to {run.path}: {error.strerror}.") from None
        try:
            # This one was meant for a session that was killed. One that is made from now on is meant for this one.
            run.stop_request.unlink(missing_ok=True)
            stored.remove_partial_files(run.path)
            remove_abandoned_snapshots(run.path)
            document = read_document(run.path / "experiment.yaml")
            for trial in run.trials[:1]:
                trial.record()  # A damaged or newer record is refused here.
                upgrade.experiment_file(document.values, trial.path / "trial.json")
            for key in apply_overrides(document, overrides):
                if not any(f"{key}.".startswith(f"{allowed}.") for allowed in RESUMABLE):
                    raise InputError(f"cannot change on resume; only {', '.join(RESUMABLE)} can. {_anew(run)}", key)
            plan = Plan(run.info.name, document, run.code)
            plan.step_seconds = run.info.step_seconds
            return cls(run, plan, lock)
        except BaseException:
            lock.close()
            raise

    def record_changes(self) -> None:
        """Pass a resume's budget and resources on to the trials, and reopen those that have more to do."""
        write_yaml(self.run.path / "experiment.yaml", self.plan.resolved(), _HEADING)
        (self.run.path / PULLED).unlink(missing_ok=True)
        for trial in self.run.trials:
            # A driver whose launcher was killed takes a moment to go.
            with locks.acquire(trial.lock, patience=30):
                stored.remove_partial_files(trial.path, recursive=True)
            self._pass_on_changes(trial)
        self.record_trials()

    def _pass_on_changes(self, trial: TrialFolder) -> None:
        record = trial.record()
        wanted = self.plan.resolve({key: record.values[key] for key in self.plan.spaces})
        limits_changed = wanted.stop != wanted.stop.parse(record.experiment["stop"])
        status = trial.status()
        # Only new limits ask a trial that has ended to train on. One that the scheduler cut never does.
        stays_done = status.state == "done" and (status.cut or not limits_changed or wanted.stop.reached(status))
        if not stays_done:
            if status.state == "done":
                trial.end_mark.unlink(missing_ok=True)
            trial.update_status(state="stopped", reason=None, notes=[], warnings=[], error=None)
        changes = {key: value for key, value in wanted.dump().items() if key in RESUMABLE}
        if not (self.plan.document.values.get("resources") or {}).get("threads"):  # A result depends on it.
            changes["resources"]["threads"] = record.experiment["resources"].get("threads")
        record.experiment |= changes
        trial.write_record(record)  # Last, so that after a kill the limits still count as changed.

    def settings(self, trial: TrialFolder) -> Experiment:
        """What a trial runs with: the plan's own object or, for a trial of an earlier session, its record."""
        if trial.id not in self._settings:
            settings = parse_experiment(trial.record().experiment)
            self._settings[trial.id] = settings.completed(settings.resources.threads or 1)
        return self._settings[trial.id]

    def record_trials(self) -> None:
        for index, values in enumerate(self.plan.configurations()):
            self.record_configuration(index, values)

    def record_configuration(self, index: int, values: Tree) -> list[TrialFolder]:
        name = f"c{index:04}" if self.plan.spaces else ""
        folders = [TrialFolder(self.run.path / "trials" / f"{name}-seed{seed}".lstrip("-")) for seed in self.plan.seeds]
        for folder, seed in zip(folders, self.plan.seeds, strict=True):
            if not (folder.path / "trial.json").exists():
                settings = self.plan.resolve(values).with_seed(seed)
                folder.path.mkdir(parents=True, exist_ok=True)
                settings.take_inputs(Store(folder.path / "data"))
                folder.write_record(TrialRecord(name, values, settings.dump()))
                self._settings[folder.id] = settings
        return folders

    def unfinished(self) -> list[TrialFolder]:
        return [trial for trial in self.run.trials if trial.status().state != "done"]

    @property
    def has_work(self) -> bool:
        """Some trial is unfinished, or Optuna has more to draw."""
        return bool(self.unfinished()) or len(self.run.trials) < self.plan.trials

    def write_winner(self) -> None:
        """The best configuration of a search, as an experiment that can be launched."""
        ranking = self.run.ranking() if self.plan.spaces else []
        if not ranking:
            return
        values = self.run.trial(ranking[0]["trials"][0]).record().experiment
        del values["seed"]
        values["resources"]["threads"] = None
        code = self.plan.code
        folder = self.run.path / "code" / code.layout.home if code.files else self.run.path
        metric = self.run.trials[0].status().score_name
        winner = ranking[0]
        comment = f"Configuration {winner['configuration']}, with a mean validation {metric} of {winner['score']:.6g}."
        write_yaml(folder / "winner.yaml", values | {"seeds": self.plan.seeds}, comment)

    def close(self) -> None:
        self.run.stop_request.unlink(missing_ok=True)
        self._lock.close()
