"""Weights & Biases: a run for each trial, in a group for each configuration."""

import os
from typing import Any

from raywm.runs.watchers.base import Row, WatchedTrial
from raywm.runs.watchers.remote import RemoteTracker, flat_settings
from raywm.runs.watchers.tracker import Bookmark, Sink, numbers_of, policy_files, step_metric
from raywm.secrets import masked

# W&B would also send the command line, the output and the diff of the working tree, where credentials are typed.
_SETTINGS = {"console": "off", "silent": True, "x_disable_meta": True, "disable_git": True, "save_code": False}
_SHOWN = ("config", "notes", "tags")


class WeightsAndBiases(RemoteTracker):
    """Its arguments, such as `project`, `entity`, `tags` and `mode`, go to `wandb.init`."""

    name = "wandb"

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._options = options | {name: masked(options[name]) for name in _SHOWN if name in options}
        # The thread that sends may run while an environment has the working folder.
        folder = options.get("dir") or os.environ.get("WANDB_DIR", ".")
        self._options["dir"] = os.path.abspath(os.path.expanduser(folder))

    def open(self, trial: WatchedTrial, bookmark: Bookmark) -> Sink:
        import wandb

        status = trial.status
        # An id is known only within its project, so a resume from another shell must find the same one.
        project = self._options.get("project") or bookmark.location or os.environ.get("WANDB_PROJECT", "raywm")
        if project != bookmark.location:
            bookmark.location = project
            bookmark.iteration = 0
        defaults: dict[str, Any] = {
            "name": f"{trial.run_name}/{status.id}",
            "group": f"{trial.run_name}/{status.configuration}".rstrip("/"),
        }
        identity: dict[str, Any] = {
            "project": project,
            "id": bookmark.run_id,
            "resume": "allow",
            "reinit": "create_new",
            "settings": _SETTINGS | self._options.get("settings", {}),
        }
        run = wandb.init(**(defaults | self._options | identity))
        run.config.update(flat_settings(trial), allow_val_change=True)
        run.define_metric("*", step_metric=step_metric(trial))
        return _Run(run)


class _Run(Sink):
    def __init__(self, run: Any) -> None:
        self._run = run

    def log(self, rows: list[Row]) -> None:
        # W&B ignores a step that it already has, so a row that is sent again after a kill does no harm.
        for row in rows:
            self._run.log(numbers_of(row), step=row["iteration"], commit=True)

    def close(self, trial: WatchedTrial) -> None:
        import wandb

        with policy_files(trial) as paths:
            if paths:
                artifact = wandb.Artifact(f"policy-{self._run.id}", type="model")
                for path in paths:
                    artifact.add_file(str(path), policy="mutable")  # W&B then uploads from a copy of its own.
                self._run.log_artifact(artifact)
        self._run.finish(exit_code=1 if trial.status.state == "failed" else 0)
