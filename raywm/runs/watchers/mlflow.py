"""MLflow: a run for each trial."""

import os
import re
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from raywm.runs.watchers.base import Row, WatchedTrial
from raywm.runs.watchers.remote import RemoteTracker, flat_settings
from raywm.runs.watchers.tracker import Bookmark, Sink, numbers_of, policy_files, step_metric
from raywm.secrets import masked

_STEP_TAG = "raywm.step"  # The metric that a tracked run is drawn against, which cannot change once it has rows.
_HOSTED = ("databricks", "databricks-uc")  # These name a service, though they read like a folder.
_ENDINGS = {"done": "FINISHED", "failed": "FAILED"}


class MLflow(RemoteTracker):
    name = "mlflow"

    def __init__(
        self, tracking_uri: str | None = None, experiment: str | None = None, tags: dict[str, str] | None = None
    ) -> None:
        super().__init__()
        import mlflow

        # Paths are settled here, since the thread that sends may run while an environment has the working folder.
        self._tracking_uri = tracking_uri or mlflow.get_tracking_uri()
        self._local = _local_store(self._tracking_uri)
        self._artifacts = Path("mlruns").absolute().as_uri()
        self._experiment = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        self._tags = masked(tags or {})

    def open(self, trial: WatchedTrial, bookmark: Bookmark) -> Sink:
        import mlflow

        # A local store is remembered, since its path may be relative to the folder of the first launch.
        local = bookmark.location or self._local
        client = mlflow.MlflowClient(local or self._tracking_uri)
        try:
            run = client.get_run(bookmark.run_id)
            client.update_run(bookmark.run_id, "RUNNING")
        except mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            run = self._create(client, trial, self._artifacts if str(local).startswith("sqlite:") else None)
        bookmark.location = local
        bookmark.run_id = run.info.run_id
        # The store knows better than the bookmark what reached it before a kill.
        bookmark.iteration = int(run.data.metrics.get("iteration", 0))
        if not run.data.params:
            settings = [mlflow.entities.Param(_legal(key), str(value)) for key, value in flat_settings(trial).items()]
            client.log_batch(bookmark.run_id, params=settings)
        return _Run(client, bookmark.run_id, run.data.tags.get(_STEP_TAG, "env_steps"))

    def _create(self, client: Any, trial: WatchedTrial, artifacts: str | None) -> Any:
        name = self._experiment or trial.run_name
        experiment = client.get_experiment_by_name(name)
        experiment_id = experiment.experiment_id if experiment else client.create_experiment(name, artifacts)
        tags = self._tags | {_STEP_TAG: step_metric(trial)}
        return client.create_run(experiment_id, tags=tags, run_name=f"{trial.run_name}/{trial.status.id}")


class _Run(Sink):
    def __init__(self, client: Any, run_id: str, step: str) -> None:
        self._client = client
        self._id = run_id
        self._step = step

    def log(self, rows: list[Row]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [
            Metric(_legal(name), value, now, row[self._step]) for row in rows for name, value in numbers_of(row).items()
        ]
        self._client.log_batch(self._id, metrics=metrics)

    def close(self, trial: WatchedTrial) -> None:
        with policy_files(trial) as paths:
            for path in paths:
                self._client.log_artifact(self._id, str(path))
        self._client.set_terminated(self._id, _ENDINGS.get(trial.status.state, "KILLED"))


def _local_store(uri: str) -> str | None:
    """The absolute form of a store on this machine's disk, or None for a server."""
    scheme = urlsplit(uri).scheme
    if scheme == "sqlite":
        return f"sqlite:///{Path(uri.removeprefix('sqlite:///')).absolute()}"
    if scheme in ("", "file") and uri not in _HOSTED:
        return uri if uri.startswith("file:/") else Path(uri.removeprefix("file:")).absolute().as_uri()
    return None


def _legal(name: str) -> str:
    """MLflow refuses a whole batch for one name with other characters, and names in `info` are the user's."""
    return re.sub(r"[^\w.\- /]", "_", name)
