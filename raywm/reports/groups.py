"""The trials of several runs, grouped by configuration."""

import json
import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from raywm.errors import InputError, nearest
from raywm.reports.differences import differing, tell_apart
from raywm.reports.used import Masker, as_asked, code_digest, inputs_digest, without_unread
from raywm.runs.records import TrialStatus
from raywm.runs.run import Run, open_run
from raywm.secrets import Secrets
from raywm.stored import Tree

Say = Callable[[str], None]
Runs = Iterable[str | os.PathLike[str] | Run]
SHORT = 0.9  # of the longest seed's iterations and steps
_BUDGET = ("seed", "stop", "eval", "checkpoint", "watchers")  # these never change what is learned at a given step
_HARDWARE = ("workers", "resources", "inference")  # and these change only how long it takes
_TASK = ("env.kwargs", "env.wrappers", "env.max_steps", "files")


@dataclass(eq=False)
class Seed:
    """One trial, as it stood when it was read."""

    run: Run
    status: TrialStatus
    settings: Tree  # by dotted key, as they were asked for, and with credentials masked
    columns: dict[str, np.ndarray]  # NaN where a row has no value
    secrets: Secrets  # takes this trial's credentials out of a message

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
        return self.settings["env.id"]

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


def _numeric(table: pa.Table) -> list[str]:
    return [each.name for each in table.schema if pa.types.is_integer(each.type) or pa.types.is_floating(each.type)]


def read_groups(runs: Runs, say: Say, only: Collection[str] | None = None, timed: bool = False) -> list[Group]:
    """`only` names the metrics to keep in memory. With `timed`, other hardware makes another configuration."""
    groups: dict[str, Group] = {}
    known: dict[str, None] = {}
    ignored = _BUDGET if timed else _BUDGET + _HARDWARE
    opened = {run.path.resolve(): run for run in map(_open, runs)}
    mask = Masker()
    for run in opened.values():
        if run.running:
            say(f"{run.path.name} is still running, so this shows it so far. Run the command again when it is done.")
        folders = {trial.id: trial for trial in run.trials}
        code = code_digest(run)
        for status in run.statuses():
            folder = folders.get(status.id)
            if folder is None:  # drawn by a search a moment ago
                continue
            record = folder.record()
            settings = as_asked(mask(record.experiment)) | code | inputs_digest(folder)
            if record.donor:  # under PBT, equal settings at the end do not make the same trial
                settings["pbt"] = f"{record.configuration} from {record.donor}"
            table = folder.metrics
            names = _numeric(table)
            known |= dict.fromkeys(names)
            kept = [name for name in names if only is None or name in only]
            columns = {name: np.array(table[name].to_numpy(), np.float64) for name in kept}
            seed = Seed(run, status, settings, columns, Secrets(record.experiment))
            shared = {key: value for key, value in settings.items() if key.split(".")[0] not in ignored}
            _add(groups.setdefault(json.dumps(shared, sort_keys=True), Group(shared)), seed, say)
    if not known:
        raise InputError(
            f"there are no metrics yet in {', '.join(run.path.name for run in opened.values())}: no iteration has "
            f"finished. Wait for one, or see why with: raywm status {next(iter(opened), 'RUN')}"
        )
    for name in only or ():
        if name not in known:
            if name == "eval_return":
                raise InputError(f"no validation has finished yet. Wait, or choose a --metric: {', '.join(known)}.")
            raise InputError(f"these runs have no metric {name}. {nearest(name, known, show=200)}")
    _label(list(groups.values()))
    for env, alike in by_env(groups.values()).items():
        keys = differing([group.settings | {"algorithm": ""} for group in alike])
        keys = [key for key in keys if key.startswith(_TASK)]
        if keys:
            say(f"The runs on {env} differ in {', '.join(keys)}. If that changes the task, compare them separately.")
    return list(groups.values())


def _add(group: Group, seed: Seed, say: Say) -> None:
    """A repeated seed is the same trial again, and counting it twice would narrow the band."""
    twin = next((each for each in group.seeds if each.status.seed == seed.status.seed), None)
    if twin:
        seed, dropped = (seed, twin) if seed.status.iteration > twin.status.iteration else (twin, seed)
        group.seeds.remove(twin)
        say(f"{dropped.name} repeats the settings and seed of {seed.name}, so it is left out.")
    group.seeds.append(seed)


def _label(groups: list[Group]) -> None:
    """The folder's name, or the experiment's if there are several folders; then what tells namesakes apart."""
    namesakes: dict[tuple[str, str], list[Group]] = {}
    for group in groups:
        folders = {seed.run.path.name for seed in group.seeds}
        name = folders.pop() if len(folders) == 1 else group.seeds[0].run.info.name
        namesakes.setdefault((group.env, name), []).append(group)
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
