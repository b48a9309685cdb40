import os
import shlex
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import typer.main
from typer.testing import CliRunner

import raywm
from raywm.cli import app
from tests.helpers import cli
from tests.reports.conftest import CHASE
from tests.toys_pixels import Chase

COMMANDS = typer.main.get_command(app).commands


def call(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, env={"COLUMNS": "200"}).output


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_parses(name):
    program, command, *arguments = shlex.split(call(name, "--help").partition("Example:")[2])
    assert (program, command) == ("raywm", name)
    COMMANDS[name].make_context(name, arguments)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("rep", "report"), ("launch swimmer-e", "swimmer-es"), ("plot a --sm", "--smooth"), ("plot a --stat i", "iqm")],
)
def test_completion(typed, offered):
    words = {"_RAYWM_COMPLETE": "complete_bash", "COMP_WORDS": f"raywm {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert offered in cli(env=os.environ | words).stdout.split()


def loaded_by(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "raywm", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_is_light_and_a_report_needs_no_ray(chase, tmp_path):
    assert not loaded_by("--help") & {"numpy", "matplotlib", "ray", "torch"}
    assert not loaded_by("report", chase.path, "--out", tmp_path / "a.html", "--clips") & {"ray", "torch"}
    assert "<video" in (tmp_path / "a.html").read_text()


def test_plot_passes_its_options_on(chase, tmp_path):
    call("plot", chase.path, "--out", tmp_path / "a.csv", "--metric", "sigma", "--x", "iterations", "--stat", "iqm")
    head, first, *_ = (line.split(",") for line in (tmp_path / "a.csv").read_text().splitlines())
    assert (head[3:5], first[2:4]) == (["iteration", "iqm"], ["sigma", "1"])


def test_plot_takes_labels_baselines_and_a_log_axis(chase, tmp_path):
    options = ["--label", "Mine", "--baseline", "by hand=2.5", "--baseline", "-3", "--log", "x"]
    call("plot", chase.path, "--out", tmp_path / "a.svg", *options)
    text = (tmp_path / "a.svg").read_text()
    assert all(each in text for each in ("Mine (2 seeds)", "by hand (2.5)", "baseline (-3)"))


def test_export_both_ways(chase, tmp_path):
    call("export", chase.path, "--out", tmp_path / "a.safetensors", "--trial", 1, "--which", "last")
    printed = call("export", tmp_path / "a.safetensors", "--out", tmp_path / "a.onnx")
    assert "observation: uint8 [batch, 16, 16, 3]" in printed
    observation = Chase().reset(seed=0)[0]
    (action,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"observation": observation[None]})
    np.testing.assert_allclose(action[0], chase.policy("last", "1").act(observation), atol=1e-4)
    with pytest.raises(raywm.InputError, match=r"\.safetensors or \.onnx"):
        call("export", chase.path, "--out", tmp_path / "a.pt")


def test_a_policy_that_reads_rendered_frames(train, tmp_path):
    run = train("rendered", CHASE | {"env": {"id": "toys_pixels.py:RenderedChase", "max_steps": 20}})
    assert "observation: uint8 [batch, 16, 16, 3]" in call("export", run.path, "--out", tmp_path / "a.onnx")
    assert "in 20 steps" in call("video", run.path, "--dream", "--out", tmp_path / "a.gif")


@pytest.mark.parametrize("command", [["eval"], ["video", "--out", "a.gif"]])
def test_an_environment_that_fails_is_shown_with_its_traceback(chase, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(raywm.Policy, "play", lambda *_: (tmp_path / "track.txt").read_text())
    with pytest.raises(raywm.RunError, match=r"(?s)An episode failed.*test_commands\.py.*track\.txt") as caught:
        call(*command, chase.path)
    assert "checkpoint" not in str(caught.value)
