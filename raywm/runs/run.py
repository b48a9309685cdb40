"""Reading a run folder. Imports are light, so that `raywm status` is quick."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raywm import stored, upgrade
from raywm.errors import InputError, nearest
from raywm.runs import locks
from raywm.runs.records import RunInfo, TrialRecord, TrialStatus
from raywm.stored import Tree
from raywm.worlds import ABSENT

if TYPE_CHECKING:
    import pyarrow as pa

    from raywm.policies.policy import Policy
    from raywm.user_code import Code


class TrialFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self.lock = path / "lock"
        self.end_mark = path / "end"  # It holds the iteration at which a watcher has asked this trial to end.
        self.cut_mark = path / "cut"  # A file of its own, as the trial may still be writing its status.

    def record(self) -> TrialRecord:
        record = TrialRecord.from_json(stored.read_json(self.path / "trial.json"))
        upgrade.experiment(record.experiment, self.policy_path("last"))
        return record

    def write_record(self, record: TrialRecord) -> None:
        stored.write_json(self.path / "trial.json", record.to_json())

    def fresh_status(self) -> TrialStatus:
        """The status before the first iteration."""
        record = self.record()
        metric = record.experiment.get("eval", {}).get("metric")
        imagined = record.experiment["env"]["id"] == ABSENT
        return TrialStatus(self.id, record.seed, record.configuration, record.values, metric=metric, imagined=imagined)

    def status(self) -> TrialStatus:
        fresh = self.fresh_status()
        try:
            written = stored.read_json(self.path / "status.json")
        except stored.NewerFormatError:
            raise
        except InputError:
            # The trial has not started, or a power cut took the file. The checkpoints are the authority.
            written = {}
        identity = {"id": fresh.id, "configuration": fresh.configuration, "values": fresh.values}
        status = TrialStatus.from_json(vars(fresh) | written | identity)
        return replace(status, state="done", reason="scheduler") if self.cut_mark.exists() else status

    def end_at(self, iteration: int) -> None:
        if not self.end_mark.exists():
            stored.write_atomic(self.end_mark, str(iteration).encode())

    def ends_by(self, iteration: int) -> bool:
        return self.end_mark.exists() and iteration >= int(self.end_mark.read_text())

    def write_status(self, status: TrialStatus) -> None:
        stored.write_json(self.path / "status.json", status.to_json(), durable=False)

    def update_status(self, **changes: Any) -> None:
        self.write_status(replace(self.status(), **changes))

    @property
    def metrics(self) -> "pa.Table":
        from raywm.runs.metrics import read_metrics

        return read_metrics(self.path)

    def rows_written(self) -> int:
        """After a kill, there may be more than the status or the last checkpoint knows of."""
        table = self.metrics
        return table["iteration"][-1].as_py() if len(table) else 0

    def policy_path(self, which: str) -> Path:
        """Where the `best` or the `last` policy is written."""
        return self.path / f"{which}.safetensors"

    def find_policy(self, which: str | int) -> Path:
        """The file of the `best` or `last` policy, or the checkpoint of an iteration."""
        if which in ("best", "last"):
            for path in (self.policy_path(str(which)), self.policy_path("last")):
                if path.exists():
                    return path
            run = self.path.parents[1]
            raise InputError(f"trial {self.id} of {run} has no policy yet. See: raywm status {run}")
        if not str(which).isdecimal():
            raise InputError(f"which must be best or last, or a checkpoint's iteration, not {which!r}.")
        kept = {int(path.stem): path for path in sorted(self.path.glob("checkpoints/[0-9]*.ckpt"))}
        if int(which) not in kept:
            iterations = ", ".join(map(str, kept)) or "none"
            raise InputError(
                f"trial {self.id} has no checkpoint of iteration {which}. It has {iterations}. "
                "To keep more, raise checkpoint.keep and lower checkpoint.every."
            )
        return kept[int(which)]


class Run:
    """A run folder: its trials, their metrics and their policies."""

    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = path / "lock"
        self.stop_request = path / "stop"
        self.info = RunInfo.from_json(stored.read_json(path / "run.json"))

    def __fspath__(self) -> str:
        """Whatever takes a run's folder takes the run too."""
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def trials(self) -> list[TrialFolder]:
        paths = (path.parent for path in self.path.glob("trials/*/trial.json"))
        return [
            TrialFolder(path)
            for path in sorted(paths, key=lambda path: (path.name.partition("seed")[0], len(path.name), path.name))
        ]

    def group(self, name: str) -> list[TrialFolder]:
        """The trials of a configuration or, outside a search, the trial with this id."""
        pattern = name if name.startswith("seed") else f"{name}-seed*"
        return [TrialFolder(path) for path in sorted((self.path / "trials").glob(pattern))]

    @property
    def running(self) -> bool:
        return locks.is_held(self.lock)

    def statuses(self) -> list[TrialStatus]:
        """A trial that was killed still calls itself running, so the run's lock has the last word."""
        running = self.running
        statuses = [trial.status() for trial in self.trials]
        for status in statuses:
            if status.state not in ("done", "failed"):
                status.state = "running" if running else "stopped"
        return statuses

    def status(self) -> Tree:
        """What `raywm status --json` prints: the run's `name` and `path`, and a dict for each of its `trials`."""
        trials = [status.to_json() for status in self.statuses()]
        return {"name": self.info.name, "path": str(self.path), "trials": trials}

    def ranking(self) -> list[Tree]:
        """Configurations, best first, by the mean over seeds of the last validation's return or `eval.metric`.

        Those with a seed that failed, was stopped early or has not finished come after the rest.
        """
        groups: dict[str, list[TrialStatus]] = {}
        for status in self.statuses():
            groups.setdefault(status.configuration, []).append(status)
        ranked = []
        for name, group in groups.items():
            scores = [status.score for status in group if status.score is not None]
            if not scores:
                continue
            finished = all(status.state == "done" and not status.cut for status in group)
            entry: Tree = {
                "configuration": name,
                "values": group[0].values,
                "score": sum(scores) / len(scores),
                "imagined": group[0].imagined,
                "complete": finished and len(scores) == len(group),
                "trials": [status.id for status in group],
            }
            ranked.append(entry)
        return sorted(ranked, key=lambda entry: (not entry["complete"], -entry["score"]))

    def trial(self, name: str | int | None = None) -> TrialFolder:
        """A trial by id or seed. By default, the best seed of the best configuration."""
        trials = {trial.id: trial for trial in self.trials}
        if not trials:
            raise InputError(f"{self.path} has no trials yet.")
        if name is not None:
            found = trials.get(str(name)) or trials.get(f"seed{name}")
            if found is None:
                raise InputError(f"{self.path} has no trial {name}. {nearest(str(name), trials)}")
            return found
        ranking = self.ranking()
        candidates = [trials[key].status() for key in ranking[0]["trials"]] if ranking else []
        ranks = {status.id: status.best_rank for status in candidates if status.best_rank is not None}
        return trials[max(ranks, key=ranks.__getitem__) if ranks else next(iter(trials))]

    @property
    def metrics(self) -> "pa.Table":
        """One row for each iteration of each trial, with `trial` and `seed` columns."""
        import pyarrow as pa

        from raywm.runs.metrics import join

        tables = []
        for trial in self.trials:
            table = trial.metrics
            if len(table):
                table = table.append_column("trial", pa.repeat(trial.id, len(table)))
                tables.append(table.append_column("seed", pa.repeat(trial.record().seed, len(table))))
        return join(tables)

    def policy(self, which: str | int = "best", trial: str | int | None = None) -> "Policy":
        """The policy with the best validation return, the last, or that of a kept checkpoint, by its iteration.

        Before any validation, `best` is the last.
        """
        from raywm.policies.policy import with_network_of
        from raywm.runs.saved_policies import read_saved

        folder = self.trial(trial)
        experiment = folder.record().experiment
        code = self.code
        return with_network_of(read_saved(folder.find_policy(which), experiment, code), experiment, code)

    @property
    def code(self) -> "Code":
        from raywm.user_code import Code

        return Code.of_run(self.path / "code", self.info.files)


def open_run(path: str | os.PathLike[str]) -> Run:
    """Open a run folder, whether it is finished, stopped or still running."""
    folder = Path(path).expanduser().absolute()
    if not (folder / "run.json").is_file():
        raise InputError(
            f"{path} is not a run folder: " + ("it has no run.json." if folder.exists() else "it does not exist.")
        )
    return Run(folder)
