"""The trials of several runs, grouped by configuration."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from raywm.errors import InputError, nearest
from raywm.reports.differences import differing, tell_apart
from raywm.reports.used import Masker, as_asked, code_digest, inputs_digest, without_unread
from raywm.runs.records import MINIMIZE, TrialStatus, usual_name
from raywm.runs.run import Run, open_run
from raywm.secrets import Secrets
from raywm.stored import Tree
from raywm.worlds import ABSENT

Say = Callable[[str], None]
Runs = Iterable[str | os.PathLike[str] | Run]
SHORT = 0.9  # of the longest seed's iterations and steps
_BUDGET = ("seed", "stop", "eval", "checkpoint", "watchers")  # these never change what is learned at a given step
_HARDWARE = ("workers", "resources", "inference")  # and these change only how long it takes
_TASK = ("env.kwargs", "env.wrappers", "env.max_steps", "eval.env", "test.env", "files")
_AXES = ("iteration", "env_steps", "imagined_steps", "seconds")


@dataclass(eq=False)
class Seed:
    """One trial, as it stood when it was read."""

    run: Run
    status: TrialStatus
    experiment: Tree  # as it was recorded, so not to be shown
    settings: Tree  # by dotted key, as they were asked for, and with credentials masked
    columns: dict[str, np.ndarray]  # NaN where a row has no value

    @cached_property
    def secrets(self) -> Secrets:
        """It takes this trial's credentials out of a message."""
        return Secrets(self.experiment)

    @cached_property
    def used(self) -> Tree:
        """The settings, with what the algorithm chose for itself."""
        return without_unread(self.settings | self.secrets.hide(self.status.chosen))

    @property
    def name(self) -> str:
        return f"{self.run.path.name}/{self.status.id}"

    def series(self, metric: str, x: str) -> tuple[np.ndarray, np.ndarray]:
        if metric not in self.columns or x not in self.columns:
            return np.empty(0), np.empty(0)
        usable = np.isfinite(self.columns[metric])
        return self.columns[x][usable], self.columns[metric][usable]


@dataclass(eq=False)
class Group:
    """The seeds of one configuration."""

    settings: Tree
    seeds: list[Seed] = field(default_factory=list)
    label: str = ""

    @property
    def env(self) -> str:
        """Scores are compared only within one of these, so an imagined one never stands beside a real one."""
        if self.imagined:
            return f"imagined, from {Path(self.settings.get('data.path') or self.settings['data']).name}"
        return self.settings["env.id"]

    @property
    def imagined(self) -> bool:
        return self.settings["env.id"] == ABSENT

    @property
    def algorithm(self) -> str:
        return self.settings["algorithm"]

    @cached_property
    def finals(self) -> np.ndarray:
        """The last validation return of each seed that has one."""
        return np.array([last for seed in self.seeds if (last := seed.status.eval_return) is not None])

    @property
    def score(self) -> float:
        return float(self.finals.mean()) if len(self.finals) else -np.inf

    def flag(self, seed: Seed) -> str | None:
        """Why a seed should not be read like the rest."""
        status = seed.status
        if status.state != "done":
            return status.state
        if status.reason == "scheduler":
            return "cut"
        most_iterations = max(each.status.iteration for each in self.seeds)
        most_steps = max(each.status.env_steps for each in self.seeds)
        short = status.iteration < SHORT * most_iterations and status.env_steps < SHORT * most_steps
        return "short" if short else None


def _open(source: str | os.PathLike[str] | Run) -> Run:
    if isinstance(source, Run):
        return source
    try:
        return open_run(source)
    except InputError as error:
        if os.path.isdir(source) and any(os.path.isfile(f"{each.path}/run.json") for each in os.scandir(source)):
            raise InputError(f"{error} To take the runs inside it, write {os.path.join(source, '*')}") from None
        raise


def minimizes(runs: Runs) -> bool:
    """Whether all are runs of `raywm.minimize`, which have a function's values in place of returns."""
    return {trial.record().experiment["algorithm"] for run in runs for trial in _open(run).trials[:1]} == {MINIMIZE}


def _numeric(table: pa.Table) -> list[str]:
    return [each.name for each in table.schema if pa.types.is_integer(each.type) or pa.types.is_floating(each.type)]


def read_groups(
    runs: Runs, say: Say, metric: str | None = None, timed: bool = False, labels: Sequence[str] = ()
) -> list[Group]:
    """With `metric`, no other is kept in memory. With `timed`, other hardware makes another configuration.

    `labels` has a name for each run, or else for each group.
    """
    given = [_open(each) for each in runs]
    opened = {run.path.resolve(): run for run in given}
    names = dict(zip(given, labels, strict=True)) if len(labels) == len(given) else {}
    ignored = _BUDGET if timed else _BUDGET + _HARDWARE
    by_settings: dict[str, Group] = {}
    known: dict[str, None] = {}
    mask = Masker()
    for run in opened.values():
        if run.running:
            say(f"{run.path.name} is still running, so this shows it so far. Run the command again when it is done.")
        for seed in _read_seeds(run, mask):
            known |= dict.fromkeys(seed.columns)
            if metric:
                seed.columns = {name: column for name, column in seed.columns.items() if name in (metric, *_AXES)}
            shared = {key: value for key, value in seed.settings.items() if _tells_apart(key, ignored)}
            identity = json.dumps([names.get(run), shared], sort_keys=True)
            _add(by_settings.setdefault(identity, Group(shared, label=names.get(run, ""))), seed, say)
    _require_metric(metric, list(known), list(opened))
    groups = list(by_settings.values())
    if labels and not names:
        if len(labels) != len(groups):
            counts = f"each run ({len(given)}) or each curve ({len(groups)}), not {len(labels)}"
            raise InputError(f"give one for {counts}.", "--label")
        for group, label in zip(groups, labels, strict=True):
            group.label = label
    _label(groups)
    for env, alike in by_env(groups).items():
        keys = differing([group.settings | {"algorithm": ""} for group in alike])
        keys = [key for key in keys if key.startswith(_TASK)]
        if keys:
            say(f"The runs on {env} differ in {', '.join(keys)}. If that changes the task, compare them separately.")
    return groups


def _read_seeds(run: Run, mask: Masker) -> Iterator[Seed]:
    statuses = run.statuses()
    folders = {trial.id: trial for trial in run.trials}
    records = {name: folder.record() for name, folder in folders.items()}
    is_pbt = any(record.donor for record in records.values())
    code = code_digest(run)
    for status in statuses:
        folder = folders[status.id]
        experiment = records[status.id].experiment
        settings = as_asked(mask(experiment)) | code | inputs_digest(folder)
        if is_pbt:  # Equal settings at the end do not make the same trial.
            settings["pbt"] = status.configuration
        table = folder.metrics
        columns = {usual_name(name): np.array(table[name].to_numpy(), np.float64) for name in _numeric(table)}
        yield Seed(run, status, experiment, settings, columns)


def _tells_apart(key: str, ignored: tuple[str, ...]) -> bool:
    """Returns from two validation environments are never averaged."""
    return key.split(".")[0] not in ignored or key.startswith("eval.env.")


def _require_metric(metric: str | None, known: list[str], runs: list[Path]) -> None:
    if not known:
        raise InputError(
            f"there are no metrics yet in {', '.join(run.name for run in runs)}: no iteration has "
            f"finished. Wait for one, or see why with: raywm status {next(iter(runs), 'RUN')}"
        )
    if metric == "eval_return" and metric not in known:
        raise InputError(f"no validation has finished yet. Wait, or choose a --metric: {', '.join(known)}.")
    if metric and metric not in known:
        raise InputError(f"these runs have no metric {metric}. {nearest(metric, known, show=200)}")


def _add(group: Group, seed: Seed, say: Say) -> None:
    """A repeated seed is the same trial again, and counting it twice would narrow the band."""
    twin = next((each for each in group.seeds if each.status.seed == seed.status.seed), None)
    if twin:
        seed, dropped = (seed, twin) if seed.status.iteration > twin.status.iteration else (twin, seed)
        group.seeds.remove(twin)
        say(f"{dropped.name} repeats the settings and seed of {seed.name}, so it is left out.")
    group.seeds.append(seed)


def _label(groups: list[Group]) -> None:
    """A label, the folder's name, or the experiment's if there are several; then what tells namesakes apart."""
    namesakes: dict[tuple[str, str], list[Group]] = {}
    for group in groups:
        folders = {seed.run.path.name for seed in group.seeds}
        name = folders.pop() if len(folders) == 1 else group.seeds[0].run.info.name
        namesakes.setdefault((group.env, group.label or name), []).append(group)
    for (_, name), alike in namesakes.items():
        searched = tuple(key for group in alike for key in group.seeds[0].status.values)
        for group, words in zip(alike, tell_apart([group.settings for group in alike], searched), strict=True):
            group.label = " ".join([name, *words])


def by_env(groups: Iterable[Group]) -> dict[str, list[Group]]:
    """Best first within each environment."""
    found: dict[str, list[Group]] = {}
    for group in groups:
        found.setdefault(group.env, []).append(group)
    return {env: sorted(alike, key=lambda group: -group.score) for env, alike in found.items()}
