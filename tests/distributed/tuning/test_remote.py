"""What needs no cluster: `--detach` on this machine, the parcel, and clusters that cannot be used."""

import json
import shutil
import socket
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import metadata
from io import BytesIO
from types import SimpleNamespace

import pytest
from ray._raylet import AuthenticationTokenLoader

import raywm
from raywm.cli import remote, serve
from raywm.cli.remote import Head
from raywm.distributed.cluster import parcel
from raywm.distributed.cluster.jobs import Jobs
from raywm.distributed.tuning import runtime
from raywm.runs.loading import load_plan
from tests.helpers import TESTS, cli, last, toy


def test_a_detached_run_goes_on_alone(write, tmp_path):
    env = {"id": "toys.py:Faulty", "max_steps": 20, "kwargs": {"fault": "slow"}}
    experiment, out = write(toy(env=env, stop={"minutes": 4})), tmp_path / "a run"
    launched = cli("launch", experiment, "--out", out, "--detach")
    try:
        assert launched.returncode == 0 and "raywm logs --follow" in launched.stdout, launched.stderr
        assert json.loads(cli("status", out, "--json").stdout)["trials"][0]["state"] == "running"
        again = cli("resume", out, "--detach")
        assert again.returncode == 2 and "another process" in again.stderr
    finally:
        cli("stop", out)
    assert cli("logs", out, "--follow").returncode == 130
    assert cli("resume", out, "stop.iterations=1", "--detach").returncode == 0
    followed = cli("logs", out, "--follow")
    assert followed.returncode == 0 and "Run folder" in followed.stdout


def test_a_parcel_carries_code_assets_and_inputs(write, launch, tmp_path):
    first = launch(toy())
    write("weights", "an asset.txt")
    env = {"id": "toys.py:Reach", "max_steps": 20, "files": ["*.txt"]}
    experiment = write(toy(env=env, policy={"init": str(first.path)}))
    expected = last(raywm.launch(experiment, out=tmp_path / "here"))
    zipfile.ZipFile(BytesIO(parcel.pack(load_plan(experiment)))).extractall(tmp_path / "head")
    shutil.rmtree(experiment.parent)
    shutil.rmtree(first.path)
    run = raywm.launch(parcel.unpack(tmp_path / "head"), out=tmp_path / "there")
    assert last(run) == expected
    assert run.code.files["an asset.txt"] == b"weights"


def test_a_parcel_that_is_too_large_is_refused(write, launch, monkeypatch):
    experiment = write(toy(policy={"init": str(launch(toy()).path)}))
    monkeypatch.setattr(parcel, "MAX_BYTES", 2**20 + 3000)
    with pytest.raises(raywm.InputError, match="file_mounts"):
        parcel.pack(load_plan(experiment))


def test_what_a_user_types_is_sent_as_letters_and_digits():
    request = {"run": "a b; $(true) `x` 'é\"\n", "overrides": ["env.id=${HOME}"]}
    assert remote.encode(request).isalnum()
    assert remote.decode(remote.encode(request)) == request


def follow(lines, status="FAILED", message=""):
    info = SimpleNamespace(status=status, driver_exit_code=1, message=message)
    return remote._follow(SimpleNamespace(output=lambda job: iter(lines), info=lambda job: info), "job")


def test_an_answer_is_heard_after_a_line_that_was_left_open(capsys):
    print("Ray's own line", remote.BEGIN, "progress", "no end of line", sep="\n", end="")
    remote.Answer(2, "two\nlines").send()
    with pytest.raises(raywm.InputError, match=r"^two\nlines$"):
        follow(capsys.readouterr().out.splitlines()).result()
    assert capsys.readouterr().out == "progress\n"


def test_a_job_that_ends_without_an_answer_is_no_success():
    assert follow([remote.BEGIN], message="out of memory") == (1, "The job job failed: out of memory")
    assert follow([remote.BEGIN], status="STOPPED").status == 130
    with pytest.raises(raywm.InputError, match="could not start raywm: No module named raywm"):
        follow(["No module named raywm"], message="It failed. Its last lines:\nNo module named raywm\n")


@pytest.fixture
def dashboard(monkeypatch, tmp_path):
    """A server that answers /api/version as a dashboard does. Tests change `answer`."""
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    AuthenticationTokenLoader.instance().reset_cache()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            given = self.headers.get("Authorization")
            self.send_response(200 if (given or None) == server.wanted else 403 if given else 401)
            self.end_headers()
            self.wfile.write(server.answer.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.wanted = "Bearer right"
        server.answer = json.dumps({"ray_version": metadata.version("ray")})
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
    AuthenticationTokenLoader.instance().reset_cache()


@pytest.mark.parametrize(
    ("token", "answer", "message"),
    [
        (None, None, "has none. Copy ~/.ray/auth_token"),
        ("wrong", None, "refused this machine's token"),
        ("right", '{"ray_version": "2.9.0"}', "runs Ray 2.9.0"),
        ("right", "<html>", "not a Ray dashboard"),
    ],
)
def test_an_unusable_cluster_names_the_remedy(dashboard, tmp_path, token, answer, message):
    dashboard.answer = answer or dashboard.answer
    if token:
        (tmp_path / "token").write_text(token + "\n")
    with pytest.raises(raywm.InputError, match=message):
        Jobs(f"http://127.0.0.1:{dashboard.server_port}", "the cluster", "")


@pytest.mark.parametrize("wanted", ["Bearer right", None])
def test_the_named_cluster_is_asked_directly_and_gets_a_token_only_on_demand(dashboard, tmp_path, monkeypatch, wanted):
    dashboard.wanted = wanted
    (tmp_path / "token").write_text("right")
    url = f"http://127.0.0.1:{dashboard.server_port}"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "RAY_ADDRESS"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{closed.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert Jobs(url, "the cluster", "").url == url


def test_another_raywm_is_refused():
    with pytest.raises(raywm.InputError, match=r"this command is from 0\.0\.1"):
        serve.serve({"version": "0.0.1"})


def test_an_unreachable_cluster_names_the_remedy(tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        result = cli("launch", "swimmer-es", "--address", address)
        assert result.returncode == 2 and "no Ray dashboard answers" in result.stderr
        monkeypatch.setenv("RAY_ADDRESS", address)
        monkeypatch.delitem(runtime.sys.modules, "ray", raising=False)
        with pytest.raises(raywm.InputError, match="nothing answers there"):
            runtime.running_cluster()


@pytest.mark.parametrize(
    ("cluster", "address", "message"),
    [
        ("a.yaml", "localhost", "Keep one"),
        ("", None, "is empty"),
        ("absent.yaml", None, "cannot read"),
        ("experiment.yaml", None, "lacks `provider`"),
        (None, "ray://localhost:10001", "not a dashboard's URL"),
    ],
)
def test_a_badly_named_cluster_is_refused(write, monkeypatch, cluster, address, message):
    monkeypatch.chdir(write(toy()).parent)
    with pytest.raises(raywm.InputError, match=message):
        Head(cluster, address).ask("status", run="runs/a", as_json=False)


def test_a_cloud_clusters_key_is_looked_up_and_never_made(tmp_path, monkeypatch):
    from ray.autoscaler import sdk

    (tmp_path / ".ssh").mkdir()
    for name in ("ray-autoscaler_1_us-west-2.pem", "ray-autoscaler_eu-west-1.pem"):
        (tmp_path / ".ssh" / name).touch()
    ssh = tmp_path / "ssh"
    ssh.write_text('#!/bin/sh\necho "$@" >&2\n')
    ssh.chmod(0o755)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sdk, "get_head_node_ip", lambda config: "head")
    monkeypatch.setattr(sdk, "bootstrap_config", lambda config: pytest.fail("this creates a key pair"))
    with pytest.raises(raywm.InputError, match=r"-i \S+1_us-west-2\.pem -l ubuntu -- head") as refusal:
        Head(str(TESTS.parent / "cluster.yaml"), None).ask("status", run="runs/a", as_json=False)
    assert "eu-west-1" not in str(refusal.value)
