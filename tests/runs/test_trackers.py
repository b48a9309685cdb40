"""The real clients of W&B and MLflow, offline and on a local store."""

import json
import os
import sys
import threading

import pytest

import raywm
from raywm.runs.progress import Progress
from raywm.runs.watchers import remote
from raywm.runs.watchers.mlflow import MLflow, _local_store
from tests.helpers import column, toy
from tests.reports.conftest import CHASE


@pytest.fixture(autouse=True)
def _private(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path))


def mlflow_runs(store):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{store}")
    return client, client.search_runs([client.get_experiment_by_name("experiment").experiment_id])


def test_mlflow_has_one_whole_run_through_an_outage_and_a_resume_elsewhere(launch, tmp_path, monkeypatch):
    watchers = [{"id": "mlflow", "kwargs": {"tracking_uri": "sqlite:///store.db"}}]
    run = launch(toy(watchers=watchers))
    monkeypatch.chdir(run.path)

    def down(*_):
        raise ConnectionError("no route")

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="mlflow did not take.*no route"):
        patch.setattr(MLflow, "open", down)
        assert len(raywm.resume(run, {"stop.iterations": 6}).metrics) == 6
    raywm.resume(run)

    client, (tracked,) = mlflow_runs(tmp_path / "store.db")
    history = client.get_metric_history(tracked.info.run_id, "train_return_mean")
    expected = zip(column(run, "env_steps"), column(run, "train_return_mean"), strict=True)
    assert [(point.step, point.value) for point in history] == list(expected)
    assert (tracked.info.status, tracked.data.params["search.population"]) == ("FINISHED", "8")
    policy = client.download_artifacts(tracked.info.run_id, "last.safetensors", str(tmp_path))
    assert raywm.load_policy(policy).to_bytes() == run.policy("last").to_bytes()


def test_relative_paths_start_where_the_launch_did_wherever_the_process_is_later(tmp_path, monkeypatch):
    import wandb

    class Wandering(Progress):
        def started(self):
            os.chdir(elsewhere)

    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    monkeypatch.delenv("WANDB_DIR")
    watchers = [{"id": "mlflow", "kwargs": {"tracking_uri": "sqlite:///store.db"}}, "wandb"]
    raywm.launch(toy(env="CartPole-v1", stop={"iterations": 1}, watchers=watchers), progress=Wandering())
    wandb.teardown()
    assert [path for path in elsewhere.rglob("*") if path.is_file()] == []
    assert (tmp_path / "store.db").exists() and any(tmp_path.glob("wandb/offline-run-*"))
    assert any(tmp_path.glob("mlruns/**/last.safetensors"))


def wandb_records(path):
    from wandb.proto.wandb_internal_pb2 import Record

    # The log is in LevelDB's format: blocks of 32 KiB, in which each piece has a 7-byte header.
    data, place, pieces = path.read_bytes(), 7, b""
    while place + 7 <= len(data):
        if -place % 2**15 in range(1, 7):
            place += -place % 2**15
        length, kind = int.from_bytes(data[place + 4 : place + 6], "little"), data[place + 6]
        pieces += data[place + 7 : place + 7 + length]
        place += 7 + length
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def test_wandb_gets_settings_metrics_and_policy_under_one_id(launch, tmp_path):
    import wandb

    run = launch(toy(watchers=[{"id": "wandb", "kwargs": {"project": "toys"}}]))
    (tmp_path / "wandb").rename(tmp_path / "wandb-first")
    raywm.resume(run, {"stop.iterations": 6})
    wandb.teardown()
    logs = [next(tmp_path.glob(f"{folder}/offline-run-*/*.wandb")) for folder in ("wandb-first", "wandb")]
    records = [record for log in logs for record in wandb_records(log)]

    def of(kind):
        return [getattr(record, kind) for record in records if record.HasField(kind)]

    def values(items):
        return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

    assert len({(each.run_id, each.project) for each in of("run")}) == 1
    assert of("run")[0].project == "toys"
    assert any(values(each.update).get("search.population") == 8 for each in of("config"))
    assert any((each.glob_name, each.step_metric) == ("*", "env_steps") for each in of("metric"))
    rows = [values(each.item) for each in of("history")]
    for name in ("env_steps", "train_return_mean"):
        assert [row[name] for row in rows] == column(run, name).tolist()
    assert "last.safetensors" in [entry.path for entry in of("artifact")[-1].manifest.contents]


def test_no_tracker_is_sent_a_credential(launch, write, tmp_path, monkeypatch):
    import wandb

    write("import gymnasium\ndef make(**_): return gymnasium.make('CartPole-v1')", "served.py")
    monkeypatch.setattr(sys, "argv", ["raywm", "launch", "env.kwargs.token=FAKE-typed"])
    env = {"id": "served.py:make", "kwargs": {"url": "https://me:FAKE-pass@sim.invalid", "token": "FAKE-typed"}}
    mlflow = {"id": "mlflow", "kwargs": {"tracking_uri": "sqlite:///store.db"}}
    run = launch(toy(env=env, stop={"iterations": 1}, watchers=[mlflow, "wandb"]))
    wandb.teardown()
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".log"]
    sent = [path for path in files if path.relative_to(tmp_path).parts[0] not in (run.path.name, "my project")]
    assert {".wandb", ".db", ".safetensors"} <= {path.suffix for path in sent}
    assert [path for path in sent if b"FAKE" in path.read_bytes()] == []


def test_each_row_of_a_fit_has_its_own_step(launch, tmp_path):
    run = launch(CHASE | {"watchers": [{"id": "mlflow", "kwargs": {"tracking_uri": "sqlite:///store.db"}}]})
    client, (tracked,) = mlflow_runs(tmp_path / "store.db")
    history = client.get_metric_history(tracked.info.run_id, "env_steps")
    assert len(set(column(run, "env_steps"))) < len(run.metrics)
    assert sorted(point.step for point in history) == column(run, "iteration").tolist()


@pytest.mark.parametrize("uri", ["databricks", "databricks-uc", "databricks://profile", "https://mlflow.invalid"])
def test_a_service_is_not_taken_for_a_folder(uri):
    assert _local_store(uri) is None


def test_a_tracker_that_hangs_holds_up_nothing(launch, monkeypatch):
    over = threading.Event()
    monkeypatch.setattr(MLflow, "open", lambda *_: over.wait())
    monkeypatch.setattr(remote, "CLOSING_SECONDS", 0.1)
    with pytest.warns(UserWarning, match="no answer"):
        run = launch(toy(watchers=["mlflow"]))
    over.set()
    assert run.status()["trials"][0]["state"] == "done"


def test_a_missing_client_names_its_extra(launch, monkeypatch):
    monkeypatch.setattr(remote, "find_spec", lambda name: None)
    with pytest.raises(raywm.InputError, match=r"pip install '\.\[wandb\]'"):
        launch(toy(watchers=["wandb"]))
