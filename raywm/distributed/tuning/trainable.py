"""The Tune Trainable: one or more of our trials, on one pool of rollout actors."""

import contextlib
import copy
import json
import os
import pickle
import uuid
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray import tune

from raywm import stored, upgrade, user_code
from raywm.algorithms.experiment import Experiment
from raywm.algorithms.registry import parse_experiment
from raywm.data.store import Store
from raywm.distributed.actors.placement import Layout
from raywm.distributed.actors.signals import unblock_for_user_code
from raywm.distributed.tuning.learner import Builder, LearnerLost, RemoteBuilder
from raywm.errors import RunError
from raywm.experiments.document import Document
from raywm.runs.checkpoints import Checkpoints
from raywm.runs.records import TrialRecord, TrialStatus
from raywm.runs.run import Run, TrialFolder
from raywm.runs.trial import Trial, record_failure
from raywm.stored import Tree
from raywm.worlds.real import instances

SLICE = 2.0  # Seconds of iterations in one Tune step, since workers are idle while Tune handles a result.
DEATHS = 4  # Of a driver or a learner, in a row and without progress, before its trial is given up.
OWN_KEYS = ("raywm_context", "raywm_group", "raywm_settings")


@dataclass(frozen=True)
class Context:
    run: str
    layout: Layout
    searching: bool  # A Tune trial is then a configuration with all its seeds, so that Tune only sees their mean.
    scheduled: bool
    every_iteration: bool = False  # A watcher may stop a trial at any row, so a Tune step is one iteration.


def statuses_in(result: Tree) -> list[TrialStatus]:
    """They travel as JSON, since Tune would flatten nested values."""
    return [TrialStatus.from_json(values) for values in json.loads(result.get("statuses", "[]"))]


def mutated(record: TrialRecord, values: Tree) -> TrialRecord:
    """The record with PBT's new values. Raises InputError if it could then not be resumed."""
    document = Document(copy.deepcopy(record.experiment))
    for key, value in values.items():
        document.set(key, value, "pbt")
    upgrade.renamed_keys(document.values)
    parse_experiment(document.values)
    return replace(record, values=values, experiment=document.values)


class TrialGroup(tune.Trainable):
    """Which trials it runs follows from its name, as PBT overwrites one trial's config with another's."""

    # These outlive `setup`, because under a scheduler the same actors serve one group after another.
    _builder: Builder | RemoteBuilder | None = None
    _lost_a_learner = False

    def setup(self, config: Tree) -> None:
        unblock_for_user_code()
        self._context: Context = config["raywm_context"]
        self._handed: bytes = config["raywm_settings"]
        self._run = Run(Path(self._context.run))
        self._trials: dict[str, Trial] = {}
        self._failed: dict[str, TrialStatus] = {}
        self._losses = 0  # Of the learner, since the group last got further than ever.
        self._furthest = 0
        self._news: list[str] = []
        label = f"pool-{os.getpid()}" if self._context.scheduled else self.trial_name
        self._name = f"{self._run.info.name}/{label}"
        self._folders = self._run.group(self.trial_name)

    def __repr__(self) -> str:
        return f"{self._name}/driver"

    def step(self) -> Tree:
        validated = False
        try:
            self._open()
            validated = self._advance()
        except LearnerLost as loss:
            self._recover(loss)
        statuses = [self._status(folder) for folder in self._folders]
        going = [status for status in statuses if status.state == "running"]
        result: Tree = {"statuses": json.dumps([status.to_json() for status in statuses]), "done": not going}
        level = len({status.iteration for status in going}) == 1
        scores = [status.score for status in statuses if status.score is not None and status.state != "failed"]
        if ((validated and level) or not going) and len(scores) == len(statuses):
            result["score"] = sum(scores) / len(scores)
            result["env_steps"] = sum(status.env_steps for status in statuses) // len(statuses)
        if not going and not self._context.scheduled:
            self.cleanup()
        return result

    def _unopened(self) -> list[TrialFolder]:
        others = (folder for folder in self._folders if folder.id not in self._trials and folder.id not in self._failed)
        return [folder for folder in others if folder.status().state not in ("done", "failed")]

    def _open(self) -> None:
        """Done in a step rather than in `setup`, where an error would be Tune's to report."""
        for folder in self._unopened():
            try:
                self._run.code.activate()
                settings = self._settings(folder)
                self._builder = self._builder or self._make_builder(settings)
                supervised = self._context.searching or self._context.every_iteration
                self._trials[folder.id] = Trial(folder, settings, self._builder.build, supervised)
                self._trials[folder.id].status.notes += self._news
                self._builder.wait_until_ready()
            except Exception as error:
                self._failed[folder.id] = record_failure(folder, error)

    def _settings(self, folder: TrialFolder) -> Experiment:
        record = folder.record()
        if record.donor:
            return parse_experiment(record.experiment)  # PBT has made new ones.
        return pickle.loads(self._handed).with_seed(record.seed)

    def _make_builder(self, settings: Experiment) -> Builder | RemoteBuilder:
        layout = self._context.layout
        group = ray.util.get_current_placement_group()
        if layout.remote_learner:
            return RemoteBuilder(self._name, layout, settings, self._run.code, group, self._lost_a_learner)
        return Builder(self._name, layout, settings, self._run.code, group)

    def _advance(self) -> bool:
        """Seeds take turns, the one that is behind first. True if its last iteration was validated."""
        running = [trial for trial in self._trials.values() if trial.running]
        if not running:
            return False
        trial = min(running, key=lambda trial: trial.status.iteration)
        seconds = 0 if self._context.every_iteration else SLICE
        return trial.advance(seconds, self._run.stop_request, until_validated=self._context.scheduled)

    def _recover(self, loss: LearnerLost) -> None:
        """Drop all that the lost learner held. The next step opens the trials again, from their checkpoints."""
        reached = sum(self._status(folder).iteration for folder in self._folders)
        self._losses = 1 if reached > self._furthest else self._losses + 1
        self._furthest = max(self._furthest, reached)
        self._lost_a_learner = True
        self._news = ["The learner or its node was lost, and a new one took over."]
        for trial in self._trials.values():
            trial.release()
        self._trials = {}
        self._close_builder()
        for folder in self._unopened():
            if self._losses >= DEATHS:
                error = RunError(f"The learner died {DEATHS} times without progress. Ray says:\n{loss}")
                self._failed[folder.id] = record_failure(folder, error)
            else:
                folder.update_status(state="stopped" if self._run.stop_request.exists() else "running")

    def _status(self, folder: TrialFolder) -> TrialStatus:
        if folder.id in self._trials:
            return self._trials[folder.id].status
        return self._failed.get(folder.id) or folder.status()

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Tune asks for this only to hand a state to another trial, or to pause. Ours are the authority."""
        try:
            for trial in self._trials.values():
                Checkpoints(Path(checkpoint_dir, str(trial.settings.seed))).write(0, trial.algorithm.state())
        except LearnerLost as loss:
            self._recover(loss)
        origin = {"group": self.trial_name, "token": uuid.uuid4().hex}
        stored.write_json(Path(checkpoint_dir, "origin.json"), origin)

    def load_checkpoint(self, checkpoint: Any) -> None:
        origin = stored.read_json(Path(checkpoint, "origin.json"))
        if origin["group"] == self.trial_name:
            return
        values = {key: value for key, value in self.config.items() if key not in OWN_KEYS}
        for folder in self._folders:
            folder.write_record(replace(mutated(folder.record(), values), donor=origin["group"]))
        while True:
            try:
                self._open()
                return self._adopt(Path(checkpoint), origin)
            except LearnerLost as loss:
                self._recover(loss)

    def _adopt(self, checkpoint: Path, origin: Tree) -> None:
        for trial in self._trials.values():
            seed = trial.settings.seed
            if trial.adopted != origin["token"] and (checkpoint / str(seed)).exists():
                state, _ = Checkpoints(checkpoint / str(seed)).read_newest()
                files = Store(self._run.path / "trials" / f"{origin['group']}-seed{seed}" / "data")
                trial.adopt(state, files, origin)

    def reset_config(self, new_config: Tree) -> bool:
        """Keep the rollout actors for the next trial: they hold nothing that a result depends on."""
        self._close_trials()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(user_code.release)
            stack.callback(instances.close_all)
            stack.callback(self._close_builder)
            self._close_trials()

    def _close_trials(self) -> None:
        try:
            for trial in self._trials.values():
                trial.close()
        except LearnerLost as loss:
            self._recover(loss)

    def _close_builder(self) -> None:
        if self._builder:
            self._builder.close()
        self._builder = None
