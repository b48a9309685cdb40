import json

import imageio.v3 as imageio
import onnxruntime
from typer.testing import CliRunner

import raywm
from raywm.cli import app
from tests.helpers import column, toy


def test_a_run_does_what_the_commands_do(launch, tmp_path):
    run = raywm.open_run(launch(toy(env="CartPole-v1", seeds=[1, 2], eval={"every": 1, "episodes": 2})))
    printed = CliRunner().invoke(app, ["eval", str(run.path), "--json", "--episodes", "3", "--trial", "2"]).stdout
    assert run.evaluate(3, trial=2) == json.loads(printed)

    figure = run.plot(tmp_path / "curve.png")
    assert max(max(line.get_xdata()) for line in figure.axes[0].lines) == column(run, "env_steps").max()
    assert imageio.imread(tmp_path / "curve.png").shape[1] > 600

    assert len(imageio.imread(run.video(tmp_path / "a.gif", seconds=0.1), index=None)) > 1
    exported = run.export(tmp_path / "p.safetensors", trial=1, which="last")
    assert exported.read_bytes() == run.policy("last", 1).to_bytes()
    assert onnxruntime.InferenceSession(run.export(tmp_path / "p.onnx")).get_inputs()[0].shape[1] == 4


def test_a_run_shows_as_a_table_in_which_its_name_stays_text(write, tmp_path):
    page = raywm.launch(write(toy()), out=tmp_path / "<b>run")._repr_html_()
    assert "<td>seed0</td><td>done</td><td>4</td>" in page
    assert "&lt;b&gt;run" in page


def test_an_infinite_argument_of_the_environment_is_recorded_as_it_is(launch):
    experiment = toy(env={"id": "Hopper-v5", "max_steps": 2}, stop={"iterations": 1})
    run = launch(experiment, {"env.kwargs.healthy_z_range": [0.7, float("inf")]})
    raywm.resume(run, {"stop.iterations": 2})
    assert raywm.make_env(run).unwrapped._healthy_z_range[1] == float("inf")
