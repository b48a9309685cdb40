"""Runs at a URI, against moto's S3 server on loopback."""

import json
import logging
import os
import shutil
import socket
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from moto.server import ThreadedMotoServer

import raywm
from raywm.cli import logs, pull, status, stop
from raywm.runs import copies
from raywm.runs.checkpoints import Checkpoints
from raywm.runs.mirror import storage
from raywm.runs.mirror.claims import Claims
from raywm.runs.receiving import PULLED
from tests.distributed.tuning.watching import until
from tests.helpers import last, toy


@pytest.fixture(autouse=True)
def machine(monkeypatch, tmp_path):
    """Call it to move to a machine that has never seen the run."""
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in (keys | {"NO_PROXY": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(storage, "TICK", 0.1)

    def move():
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / uuid.uuid4().hex))

    move()
    return move


@pytest.fixture(scope="module")
def endpoint():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "{}:{}".format(*server.get_host_and_port())
    server.stop()


def s3(path, endpoint):
    return f"s3://{path}?endpoint_override={endpoint}&scheme=http&region=us-east-1"


@pytest.fixture(params=["s3", "file"])
def uri(request, tmp_path):
    if request.param == "file":
        return (tmp_path / "shared disk" / "run").as_uri()
    endpoint, bucket = request.getfixturevalue("endpoint"), uuid.uuid4().hex
    boto3.client("s3", endpoint_url=f"http://{endpoint}", region_name="us-east-1").create_bucket(Bucket=bucket)
    return s3(f"{bucket}/runs/run", endpoint)


def test_a_run_moves_between_machines_through_its_uri(uri, write, launch, machine, tmp_path, capsys):
    experiment = write(toy(checkpoint={"every": 0}))
    raywm.launch(experiment, out=uri)
    machine()
    with pytest.raises(raywm.InputError, match="already holds a run"):
        raywm.launch(experiment, out=uri)
    working = raywm.resume(uri, ["stop.iterations=6"]).path
    pull.command(uri, tmp_path / "copy")
    raywm.resume(working, ["stop.iterations=8"])  # the working folder remembers its URI
    machine()
    pull.command(uri, tmp_path / "copy")
    copy = raywm.open_run(tmp_path / "copy")
    assert last(copy) == last(launch(toy(stop={"iterations": 8})))
    assert copy.metrics["iteration"].to_pylist() == list(range(1, 9))
    assert len(list(copy.path.rglob("*.ckpt"))) == 2
    capsys.readouterr()
    status.show(uri, as_json=True)
    assert json.loads(capsys.readouterr().out)["trials"][0]["iteration"] == 8

    raywm.resume(copy.path, ["stop.iterations=9"])
    with pytest.raises(raywm.InputError, match="not an untouched copy"):
        pull.command(uri, tmp_path / "copy")


def test_a_live_run_is_mirrored_guarded_and_stopped_from_elsewhere(uri, write, machine, tmp_path):
    env = {"id": "toys.py:Faulty", "max_steps": 20, "kwargs": {"fault": "slow"}}
    experiment = write(toy(env=env, stop={"minutes": 4}, checkpoint={"every": 0}))

    def seen():
        try:
            with storage.viewed(uri) as run:
                return run.status()["trials"][0]
        except raywm.InputError:
            return {"iteration": 0}

    with ThreadPoolExecutor(1) as thread:
        training = thread.submit(raywm.launch, experiment, out=uri)
        try:
            until(lambda: seen()["iteration"] > 2)
            assert seen()["state"] == "running"
            machine()
            with pytest.raises(raywm.InputError, match="is being run by"):
                raywm.resume(uri)
        finally:
            stop.stop(uri)
        assert isinstance(training.exception(), KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        logs.show(uri, follow=True)
    pull.command(uri, tmp_path / "copy")
    state, faults = Checkpoints(tmp_path / "copy" / "trials" / "seed0" / "checkpoints").read_newest()
    assert (state["status"]["iteration"], faults) == (seen()["iteration"], [])


def test_a_run_stays_held_through_a_slow_upload_and_catches_up_after_a_failed_one(write, tmp_path, monkeypatch):
    uri = (tmp_path / "run").as_uri()
    monkeypatch.setattr(storage, "HEARTBEAT", 0.1)
    monkeypatch.setattr(storage, "STALE", 1.0)
    put = storage.Bucket.put
    faults = ["failed", "slow"]
    held = []

    def unreliable(bucket, name, source):
        fault = faults.pop() if name.endswith(".ckpt") and faults else None
        if fault == "slow":
            time.sleep(2)
            held.append(storage.Mirror(uri).manifest()["running"])
        if fault == "failed":
            raise OSError("the link is down")
        put(bucket, name, source)

    monkeypatch.setattr(storage.Bucket, "put", unreliable)
    env = {"id": "toys.py:Faulty", "kwargs": {"fault": "slow"}}
    run = raywm.launch(write(toy(env=env, stop={"iterations": 80}, checkpoint={"every": 0})), out=uri)
    assert (held, faults) == ([True], [])
    pull.command(uri, tmp_path / "copy")
    assert last(raywm.open_run(tmp_path / "copy")) == last(run)


def test_a_file_that_is_replaced_during_a_read_is_read_again(tmp_path, monkeypatch):
    bucket = storage.Bucket(tmp_path.as_uri())
    bucket.put("note", b"old")
    copy = shutil.copyfileobj

    def torn(source, target, length):
        monkeypatch.setattr(shutil, "copyfileobj", copy)
        bucket.put("note", b"newer")
        target.write(b"new")

    monkeypatch.setattr(shutil, "copyfileobj", torn)
    assert bucket.read("note") == b"newer"


def test_the_run_of_a_lost_machine_can_be_taken_over(write, machine, tmp_path):
    uri = (tmp_path / "run").as_uri()
    raywm.launch(write(toy()), out=uri)
    path = tmp_path / "run" / storage.MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text()) | {"running": True, "time": time.time() - storage.STALE}))
    machine()
    assert raywm.resume(uri, ["stop.iterations=5"]).status()["trials"][0]["iteration"] == 5


def test_a_resume_elsewhere_does_not_send_back_what_it_fetched(write, machine, tmp_path, monkeypatch):
    uri = (tmp_path / "run").as_uri()
    raywm.launch(write(toy()), out=uri)
    machine()
    sent = []
    put = storage.Bucket.put
    monkeypatch.setattr(storage.Bucket, "put", lambda *arguments: (sent.append(arguments[1]), put(*arguments)))
    raywm.resume(uri, ["stop.iterations=5"])
    assert "trials/seed0/status.json" in sent
    assert not {"code/toys.py", "run.json"} & set(sent)


def test_a_pull_follows_a_run_that_moves_on_meanwhile(write, tmp_path, monkeypatch):
    uri = (tmp_path / "run").as_uri()
    raywm.launch(write(toy(checkpoint={"every": 0})), out=uri)
    stale, manifest = [storage.Mirror(uri).manifest()], storage.Mirror.manifest
    raywm.resume(uri, ["stop.iterations=8"])  # which deletes both checkpoints that the stale manifest lists
    monkeypatch.setattr(storage.Mirror, "manifest", lambda self: stale.pop() if stale else manifest(self))
    pull.command(uri, tmp_path / "copy")
    state, faults = Checkpoints(tmp_path / "copy" / "trials" / "seed0" / "checkpoints").read_newest()
    assert (state["status"]["iteration"], faults) == (8, [])

    (tmp_path / "run" / "experiment.yaml").unlink()
    with pytest.raises(raywm.InputError, match=r"it lacks experiment\.yaml"):
        pull.command(uri, tmp_path / "copy")


def test_storage_that_cannot_be_written_is_refused_soon(write, endpoint, tmp_path):
    (tmp_path / "a file").touch()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = s3("bucket/run", f"127.0.0.1:{closed.getsockname()[1]}")
        for uri in (s3("absent/run", endpoint), nowhere, (tmp_path / "a file" / "run").as_uri(), "tape://run"):
            began = time.monotonic()
            with pytest.raises(raywm.InputError, match="Check the URI"):
                raywm.launch(write(toy()), out=uri)
            assert time.monotonic() - began < 30


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def pulled(uri, folder):
    pull.command(uri, folder)
    return {name: data for name, data in files_in(folder).items() if name != PULLED}


@pytest.mark.parametrize(
    ("uri", "method", "ending"),
    [
        ("file", "put", "status.json"),
        ("file", "put", ".ckpt"),
        ("file", "put", storage.MANIFEST),
        ("file", "delete", ".ckpt"),
        ("s3", "put", storage.MANIFEST),
    ],
    indirect=["uri"],
)
def test_a_writer_that_wakes_in_mid_upload_harms_nothing(method, ending, uri, write, machine, tmp_path, monkeypatch):
    """The first writer sleeps just before a request, after every check that it could make."""
    asleep, woken = threading.Event(), threading.Event()
    request = getattr(storage.Bucket, method)

    def sleepy(bucket, name, *arguments):
        has_trained = len(list(first.folder.rglob("*.ckpt"))) > 1
        if name.endswith(ending) and has_trained and not asleep.is_set():
            asleep.set()
            woken.wait(120)
        request(bucket, name, *arguments)

    run = raywm.launch(write(toy(checkpoint={"every": 0})), out=uri)
    first = storage.Mirror(uri)
    first.reclaim()

    def train_on():
        with first.following(run, print):
            monkeypatch.setattr(storage.Bucket, method, sleepy)
            oldest = min(run.path.rglob("*.ckpt"))
            oldest.rename(oldest.with_name("000000000.ckpt"))
            (run.path / "trials/seed0/status.json").touch()
            until(run.stop_request.exists)

    with ThreadPoolExecutor(1) as thread:
        sleeper = thread.submit(train_on)
        try:
            assert asleep.wait(60)
            machine()
            monkeypatch.setattr(storage, "STALE", 0.0)
            raywm.resume(uri, ["stop.iterations=6"])
            before = pulled(uri, tmp_path / "before")
        finally:
            woken.set()
        with pytest.raises(raywm.RunError, match=f"taken over by .* kept in {first.folder}"):
            sleeper.result()
    assert pulled(uri, tmp_path / "after") == before
    assert (run.path / "trials/seed0/checkpoints/000000000.ckpt").exists()
    machine()
    assert raywm.resume(uri, ["stop.iterations=7"]).metrics["iteration"].to_pylist() == list(range(1, 8))


def test_of_two_launches_that_both_found_the_uri_empty_one_trains(write, machine, launch, tmp_path):
    uri = (tmp_path / "run").as_uri()
    late = storage.Mirror(uri)
    shutil.copytree(launch(toy(seed=9)).path, late.claim())
    machine()
    raywm.launch(write(toy()), out=uri)
    before = files_in(tmp_path / "run")
    with pytest.raises(raywm.InputError, match="another process"), late.following(raywm.open_run(late.folder), print):
        pytest.fail("It must not train.")
    assert files_in(tmp_path / "run") == before


def test_of_claims_that_all_see_each_other_exactly_one_wins(tmp_path, monkeypatch):
    claims = Claims(storage.Bucket(tmp_path.as_uri()))
    together = threading.Barrier(4)
    renew = Claims.renew
    monkeypatch.setattr(Claims, "renew", lambda *arguments: (renew(*arguments), together.wait()))
    with ThreadPoolExecutor(4) as threads:
        won = [name for name in threads.map(claims.make, [{"claim": 1}] * 4) if name]
    assert len(won) == 1 and won == [path.name for path in (tmp_path / "claims").iterdir()]


def test_a_users_files_outlive_resumes_and_a_takeover(write, machine, tmp_path, monkeypatch):
    uri = (tmp_path / "run").as_uri()
    working = raywm.launch(write(toy()), out=uri).path
    home = os.environ["XDG_CACHE_HOME"]
    mine = [tmp_path / "run/notes.txt", tmp_path / "run/trials/seed0/a.onnx", working / "trials/seed0/b.onnx"]
    for path in mine:
        path.write_text("mine")
    machine()
    raywm.resume(uri, ["stop.iterations=5"])
    assert raywm.open_run(tmp_path / "run").status()["trials"][0]["iteration"] == 5
    manifest = tmp_path / "run" / storage.MANIFEST
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"running": True, "time": 0}))
    monkeypatch.setenv("XDG_CACHE_HOME", home)
    assert raywm.resume(uri, ["stop.iterations=6"]).metrics["iteration"].to_pylist() == list(range(1, 7))
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert list(working.parent.iterdir()) == [working]
    assert not (tmp_path / "run/run.json").exists(), "An outdated run is left where a reader could take it as current."


def test_work_that_was_never_sent_is_set_aside(write, machine, tmp_path, monkeypatch):
    uri = (tmp_path / "run").as_uri()
    working = raywm.launch(write(toy()), out=uri).path
    home = os.environ["XDG_CACHE_HOME"]
    origin = (working / storage.ORIGIN).rename(tmp_path / "origin")
    unsent = last(raywm.resume(working, ["stop.iterations=9"]))
    origin.rename(working / storage.ORIGIN)
    machine()
    raywm.resume(uri, ["stop.iterations=5"])
    monkeypatch.setenv("XDG_CACHE_HOME", home)
    assert raywm.resume(uri, ["stop.iterations=6"]).status()["trials"][0]["iteration"] == 6
    assert last(raywm.open_run(f"{working}-kept-1")) == unsent
    assert storage.mirror_of(f"{working}-kept-1") is None

    shutil.rmtree(tmp_path / "run")  # Now the working folder is the only copy.
    raywm.launch(write(toy()), out=uri)
    assert raywm.open_run(f"{working}-kept-2").status()["trials"][0]["iteration"] == 6


@pytest.mark.parametrize("running", [False, True])
def test_a_mirror_without_claims_opens_and_resumes(running, launch, tmp_path):
    folder = shutil.copytree(launch(toy()).path, tmp_path / "mirror")
    manifest = {"format": 1, "writer": "gone:/run", "running": running, "time": 0, "files": copies.stamps(folder)}
    (folder / storage.MANIFEST).write_text(json.dumps(manifest))
    raywm.resume(folder.as_uri(), ["stop.iterations=6"])
    pull.command(folder.as_uri(), tmp_path / "copy")
    assert last(raywm.open_run(tmp_path / "copy")) == last(launch(toy(stop={"iterations": 6})))
