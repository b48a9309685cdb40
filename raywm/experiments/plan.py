"""An experiment file with its overrides, checked and expanded into trials."""

import contextlib
import copy
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from raywm import machine, upgrade
from raywm.algorithms.experiment import Experiment, Sizing
from raywm.algorithms.registry import IDLE_RULE, ignores_rule, parse_experiment
from raywm.errors import InputError
from raywm.experiments import search_space
from raywm.experiments.comparison import Comparison
from raywm.experiments.document import Document
from raywm.experiments.search_space import MAX_TRIALS, TuneSettings
from raywm.user_code import Code, guards
from raywm.worlds.real.description import EnvDescription
from raywm.worlds.real.rehearsal import Findings, rehearse


class Plan:
    """A configuration is one choice of values for the search spaces; a trial is a configuration with a seed."""

    def __init__(self, name: str, document: Document, code: Code) -> None:
        self.name = name
        self.document = document
        self.code = code
        self.findings = Findings()  # What `check` saw of the environment.
        self.step_seconds: float | None = None  # The cost of a real step. A run keeps what its launch measured.
        self._parsed: dict[str, Experiment] = {}  # Each configuration's settings, by its values as JSON.
        self._checked: set[str] = set()
        code.activate()
        with self.located():
            self.spaces = dict(search_space.find_spaces(document.values))
            self._comparison = Comparison(len(self.spaces["algorithm"].values)) if "algorithm" in self.spaces else None
            self.seeds = self._read_seeds()
            self.tune: TuneSettings = TuneSettings.parse(document.values.get("tune") or {}, "tune")
            self.count = search_space.count_configurations(self.spaces, self.tune)
            self.trials = self.count * len(self.seeds)
            if self.trials > MAX_TRIALS:
                raise InputError(
                    f"this makes {self.trials:,} trials; the limit is {MAX_TRIALS:,}.", next(iter(self.spaces), "seeds")
                )
            self._check_tune()

    @contextlib.contextmanager
    def located(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self.document.locate(error) from None

    @property
    def first(self) -> Experiment:
        """The settings of the first configuration. What cannot be searched is the same in all."""
        return self.settings(self._probes[0])

    def settings(self, values: Mapping[str, Any]) -> Experiment:
        """A configuration's settings, with the first seed. This is the one place where they are parsed."""
        key = json.dumps(values)
        if key not in self._parsed:
            shared = {name: value for name, value in self.document.values.items() if name not in ("seeds", "tune")}
            document = copy.deepcopy(Document(shared))
            for name, value in {**values, "seed": self.seeds[0]}.items():
                document.set(name, None, "")
                document.set(name, copy.deepcopy(value), "")
            upgrade.renamed_keys(document.values)
            if self._comparison:
                self._parsed[key] = self._comparison.parse(document)
            else:
                self._parsed[key] = parse_experiment(document.values, read_inputs=True)
        return self._parsed[key]

    def resolve(self, values: Mapping[str, Any]) -> Experiment:
        """The same, completed by what the check found: all that a trial records, and runs with."""
        key = json.dumps(values)
        if key not in self._checked:
            settings = self.settings(values).with_suggestions().fitted_to(self.step_seconds)
            self._parsed[key] = settings.completed(machine.learner_threads(self.trials))
            self._checked.add(key)
        return self._parsed[key]

    def configurations(self) -> list[dict[str, Any]]:
        """Those known in advance; Optuna's are not."""
        if self.tune.searcher == "optuna":
            return []
        return list(search_space.configurations(self.spaces, self.tune, self.seeds[0]))

    @cached_property
    def _probes(self) -> list[dict[str, Any]]:
        """Configurations that between them hold every listed value and both ends of every range."""
        base = {key: space.values[0] for key, space in self.spaces.items()}
        return [base] + [base | {key: value} for key, space in self.spaces.items() for value in space.values[1:]]

    def check(self, resuming: bool = False) -> tuple[EnvDescription, Sizing]:
        """Build the environment and hold the settings against it. Gives what the first configuration takes."""
        sizings = []
        with self.located(), guards.supervised(self.first.resources.deadline):
            self._try_fractions()
            if not resuming:
                self.rehearse()
            self.code.activate()
            for settings in map(self.resolve, self._tried):
                sizings.append(settings.size(settings.described))
                if not resuming:
                    settings.check_inputs(settings.described)
        # All trials get the same workers, which must do for the largest.
        most = {name: max(getattr(sizing, name) for sizing in sizings) for name in ("jobs", "memory")}
        described = self.first.described
        return described, replace(sizings[0], notes=(*described.notes, *sizings[0].notes), **most)

    @property
    def most_demanding(self) -> Experiment:
        """The settings by which trials are placed: where algorithms are compared, one with a torch learner."""
        return max(map(self.resolve, self._probes), key=lambda settings: settings.learns_with_torch)

    def rehearse(self, for_training: bool = True) -> None:
        """Play a few episodes, which show the files that the environments use and what a step costs."""
        envs = [
            (env, getattr(each, "tasks", None))
            for each in map(self.settings, self._tried)
            for env in (each.env, each.validation_env, each.test_env)
        ]
        self.findings = rehearse(envs, self.code, self.first.resources.deadline, for_training)
        self.code = self.findings.code or self.code
        self.step_seconds = self.findings.step_seconds

    @cached_property
    def _tried(self) -> list[dict[str, Any]]:
        """The configurations that are checked before anything runs."""
        return (self._probes + self.configurations())[: 1000 if self.spaces else 1]

    def _try_fractions(self) -> None:
        """A range with whole ends can hide that its setting takes only whole numbers."""
        for key, space in self.spaces.items():
            if space.kind.endswith("uniform"):
                low, high = space.values
                self.settings(self._probes[0] | {key: low + 0.37 * (high - low)})

    @property
    def remark(self) -> str | None:
        """What the user should hear of the environment, and of settings that no configuration reads."""
        return "\n".join([*self.findings.notes, *self._idle_settings]) or None

    @cached_property
    def _idle_settings(self) -> list[str]:
        probes = [self.settings(values) for values in self._probes]
        remarks = {"env.terminated": IDLE_RULE} if all(map(ignores_rule, probes)) else {}
        for key, algorithms in self._comparison.lacking.items() if self._comparison else ():
            remarks[key] = f"is not a setting of {' or '.join(algorithms)}."
        idle = [settings.idle() for settings in probes]
        for key, lack in (item for each in idle for item in each.items()):
            if lack and all(key in each for each in idle):
                remarks[key] = f"has no effect without {lack} beside it."
        return [str(self.document.locate(InputError(text, key))) for key, text in remarks.items()]

    def resolved(self) -> dict[str, Any]:
        """The experiment as a run records it: with its defaults, unless a search makes them vary."""
        if self.spaces:
            return self.document.values
        values = self.first.dump()
        if "seeds" in self.document.values:
            del values["seed"]
            values["seeds"] = self.seeds
        return values | ({"tune": self.document.values["tune"]} if self.document.values.get("tune") else {})

    def _read_seeds(self) -> list[int]:
        values = self.document.values
        if "seeds" not in values:
            return [parse_seed(values.get("seed", 0), "seed")]
        if "seed" in values:
            raise InputError("cannot be given beside seed. Keep one.", "seeds")
        if not isinstance(values["seeds"], list) or not values["seeds"]:
            raise InputError("should be a list, as in [0, 1, 2].", "seeds")
        if len(set(seeds := [parse_seed(seed, "seeds") for seed in values["seeds"]])) < len(seeds):
            raise InputError("repeats a seed, which would only repeat a trial.", "seeds")
        return seeds

    def _check_tune(self) -> None:
        tune, first = self.tune, self.first
        if not self.spaces and (tune.samples > 1 or tune.scheduler != "none" or tune.searcher != "random"):
            raise InputError("there is nothing to search. Give a setting a space, as in {grid: [0.02, 0.05]}.", "tune")
        if tune.samples > 1 and tune.searcher == "random" and all(s.kind == "grid" for s in self.spaces.values()):
            raise InputError("would only repeat the grid. Use seeds for repeats.", "tune.samples")
        if first.workers == 0 and (tune.scheduler != "none" or tune.searcher != "random"):
            raise InputError("Optuna and the schedulers run under Ray Tune, so they need workers above 0.", "workers")
        if tune.scheduler != "none" and first.env.is_absent:
            raise InputError(
                "compares trials at equal real steps, and with no environment there are none.", "tune.scheduler"
            )
        if tune.scheduler != "none" and not (tune.interval or first.stop.env_steps):
            raise InputError("is needed by the scheduler when there is no stop.env_steps.", "tune.interval")
        if "algorithm" in self.spaces and (tune.scheduler == "pbt" or tune.searcher == "optuna"):
            raise InputError("a grid of algorithms cannot be combined with pbt or optuna.", "tune")
        if tune.scheduler == "pbt":
            if tune.searcher == "optuna":
                raise InputError("pbt chooses its own settings, so it cannot be combined with optuna.", "tune.searcher")
            if self.count < 2:
                raise InputError("pbt needs at least 2 configurations.", "tune.samples")
            for key in self.spaces:
                if any(f"{key}.".startswith(f"{f}.") or f.startswith(f"{key}.") for f in first.structural):
                    raise InputError(
                        "fixes the shape of a trial's state, so pbt cannot mutate it. Give one value.", key
                    )


def parse_seed(value: Any, key: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value < 2**63:
        hint = " For several, write seeds: [0, 1, 2]." if isinstance(value, list) else ""
        raise InputError(f"a seed is a whole number, 0 or more; got {value!r}.{hint}", key)
    return value
