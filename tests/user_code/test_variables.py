"""The values of environment variables are used, and never stored."""

import os
import pickle
from pathlib import Path

import pytest

import raywm
from raywm import InputError, RunError
from raywm.user_code import as_written, objects, variables

SECRET = "open sesame/42"


@pytest.fixture(autouse=True)
def _secret(monkeypatch):
    monkeypatch.setenv("GRID_TOKEN", SECRET)


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_a_reference_is_read_at_any_depth_and_within_text():
    written = {"a": [{"b": "${env:GRID_TOKEN}"}], "url": "https://me:${env:GRID_TOKEN}@host", "price": "$5 {each}"}
    assert as_written(written) == {"a": [{"b": SECRET}], "url": f"https://me:{SECRET}@host", "price": "$5 {each}"}


@pytest.mark.parametrize(("name", "message"), [("NOT_THERE", "NOT_THERE is not set"), ("a b", "does not name")])
def test_a_variable_that_cannot_be_read_is_named(project, name, message):
    with pytest.raises(InputError, match=message):
        project.check("return 0", overrides={"env.kwargs.token": f"${{env:{name}}}"})


def test_a_failing_environment_does_not_get_the_value_stored(project, tmp_path):
    experiment = project.experiment("raise ValueError(f'{env.token!r} was turned down')")
    with pytest.raises(RunError, match=r"'Bearer \$\{env:GRID_TOKEN\}' was turned down"):
        raywm.launch(experiment, ["env.kwargs.token=Bearer ${env:GRID_TOKEN}"], tmp_path / "run")
    assert b"sesame" not in stored_bytes(tmp_path / "run")


def test_a_value_is_hidden_in_a_url_too_and_only_once(monkeypatch):
    monkeypatch.setenv("WORD", "GRID")
    variables.expand("${env:GRID_TOKEN} ${env:WORD}")
    assert variables.hide(variables.hide("?key=open%20sesame%2F42")) == "?key=${env:GRID_TOKEN}"


@pytest.mark.parametrize("held", ["environ", "environb", "method", "value"])
def test_objects_read_the_environment_where_they_run(monkeypatch, held):
    environ, environb, method, value = os.environ, os.environb, os.environ.get, "Bearer " + os.environ["GRID_TOKEN"]
    readers = {
        "environ": lambda: environ["GRID_TOKEN"],
        "environb": lambda: environb[b"GRID_TOKEN"].decode(),
        "method": lambda: method("GRID_TOKEN"),
        "value": lambda: value.removeprefix("Bearer "),
    }
    data = objects.pack_objects({"read": readers[held]}).data
    monkeypatch.setenv("GRID_TOKEN", "another one")
    assert b"sesame" not in data
    assert objects.unpack_objects(data, Path()).read() == "another one"


def test_a_copy_of_the_environment_is_refused():
    with pytest.raises(pickle.PicklingError, match=r"copy of os\.environ"):
        objects.pack_objects({"settings": dict(os.environ)})


def test_an_objects_absolute_path_stays_as_it_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text("header")
    data = objects.pack_objects({"log": tmp_path / "log.csv"}).data
    assert objects.unpack_objects(data, Path("/elsewhere")).log == tmp_path / "log.csv"
