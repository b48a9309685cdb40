"""The JSON records of a run folder."""

from dataclasses import asdict, dataclass, field, fields
from typing import Literal, Self

from raywm.stored import Tree

State = Literal["running", "stopped", "done", "failed"]
IMAGINED = "imagined_"
MINIMIZE = "raywm.algorithms.minimize:Minimization"  # The `algorithm` of a run of `raywm.minimize`.


def imagined_name(metric: str) -> str:
    """What a trial with no environment calls a metric, so that no return of its can be taken for a real one."""
    return IMAGINED + metric if "_return" in metric else metric


def usual_name(metric: str) -> str:
    return metric.removeprefix(IMAGINED) if "_return" in metric else metric


@dataclass
class Record:
    @classmethod
    def from_json(cls, values: Tree) -> Self:
        """A field that an earlier release did not write takes its default."""
        return cls(**{each.name: values[each.name] for each in fields(cls) if each.name in values})

    def to_json(self) -> Tree:
        return asdict(self)


@dataclass
class RunInfo(Record):
    """`run.json`."""

    name: str
    created: str
    files: list[str]  # The user's files, of which the run holds copies.
    versions: dict[str, str]
    processor: str = ""
    step_seconds: float | None = None  # What the check measured of a real step.
    digests: dict[str, str] = field(default_factory=dict)  # The SHA-256 of each of `files` at the launch.


@dataclass
class TrialRecord(Record):
    """`trial.json`."""

    configuration: str  # Empty outside a search.
    values: Tree  # What this configuration chose from the search spaces.
    experiment: Tree  # Every setting.
    donor: str | None = None  # The configuration whose state PBT last copied into this trial.

    @property
    def seed(self) -> int:
        return self.experiment["seed"]


@dataclass
class TrialStatus(Record):
    """`status.json`: how far a trial has come."""

    id: str
    seed: int
    configuration: str = ""
    values: Tree = field(default_factory=dict)
    chosen: Tree = field(default_factory=dict)  # By dotted key, the settings that the algorithm chose for itself.
    lineage: list[Tree] = field(default_factory=list)  # Its first `values`, then those that PBT gave it with a `donor`.
    state: State = "stopped"
    reason: str | None = None  # The limit that ended the trial, or `scheduler`, `callback`, `input` or `error`.
    error: str | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # Those of the notes that tell of a fault.
    iteration: int = 0
    env_steps: int = 0
    imagined_steps: int = 0
    eval_steps: int = 0
    unused_steps: int = 0  # Real steps that were played ahead of an iteration that never came.
    seconds: float = 0.0
    imagined: bool = False  # True if the trial has no environment, so that all its returns are a model's.
    train_return: float | None = None
    eval_return: float | None = None
    eval_info: dict[str, float] = field(default_factory=dict)  # The means of the latest validation.
    metric: str | None = None  # The number in `eval_info` that ranks policies, if the return does not.
    best_return: float | None = None
    best_metric: float | None = None
    steps_per_second: float | None = None
    seconds_left: float | None = None
    progress: float = 0.0
    stage: str | None = None
    stage_progress: float | None = None
    iteration_progress: float | None = None  # The share of a long iteration's jobs that are done.
    rows_held: int = 0  # The latest iterations whose rows wait for a validation that is still playing.
    resumed_at: int = 0  # The iteration of the checkpoint from which the trial last started.

    def warn(self, warning: str) -> None:
        """Tell the user, once."""
        if warning not in self.warnings:
            self.warnings.append(warning)
            self.notes.append(warning)

    def column(self, metric: str) -> str:
        """The name of a metric in this trial's rows."""
        return imagined_name(metric) if self.imagined else metric

    @property
    def score_name(self) -> str:
        return self.metric or ("imagined return" if self.imagined else "return")

    @property
    def score(self) -> float | None:
        """What a search maximises, from the latest validation."""
        return self.eval_info.get(self.metric) if self.metric else self.eval_return

    @property
    def best_rank(self) -> tuple[float, float] | None:
        """Orders the `best` policies: by `eval.metric` if there is one, and then by return."""
        if self.best_return is None:
            return None
        return self.best_metric or 0.0, self.best_return

    @property
    def cut(self) -> bool:
        return self.reason == "scheduler"
