"""The remote commands against a real dashboard, which a private Ray provides."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import requests

import raywm
from tests.helpers import cli, last, toy

HEAD = """
import os, pathlib
from raywm.distributed.tuning import runtime

with runtime.connected(None, True, pathlib.Path(os.devnull)) as url:
    print(url, runtime.token_file(), flush=True)
    input()
"""


@pytest.fixture
def head(tmp_path):
    """The dashboard's URL and the file of its token. Its home folder is tmp_path."""
    variables = os.environ | {"HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HEAD], env=variables, text=True, **pipes) as process:
        yield process.stdout.readline().split()
        process.communicate("\n")


@pytest.mark.slow
def test_a_run_is_launched_followed_and_pulled_through_a_dashboard(head, write, launch, tmp_path):
    url, token_file = head

    def remotely(*arguments, status=0):
        result = cli(*arguments, "--address", url, env=os.environ | {"RAY_AUTH_TOKEN_PATH": token_file})
        assert (result.returncode, bool(result.stderr)) == (status, bool(status)), result.stderr
        return result.stdout

    def ask(path):
        headers = {"Authorization": f"Bearer {Path(token_file).read_text()}"}
        return requests.get(f"{url}/api/{path}", headers=headers, timeout=60).json()

    assert "raywm pull" in remotely("launch", write(toy()), "--out", "runs/été")
    assert json.loads(remotely("status", "runs/été", "--json"))["trials"][0]["state"] == "done"
    remotely("logs", "runs/absent", status=2)
    remotely("pull", "runs/été", "--out", tmp_path / "pulled")
    assert last(raywm.open_run(tmp_path / "pulled")) == last(launch(toy()))
    assert [job["submission_id"].split("-")[1] for job in ask("jobs/") if job["submission_id"]] == ["launch"]
    assert ask("prometheus/sd")[0]["targets"]  # As docs/prometheus.yaml asks.
