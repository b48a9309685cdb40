import contextlib
import shutil

import pytest

import raywm
from raywm.user_code import Code, resolve
from raywm.user_code.gathering import files_under
from raywm.user_code.scratch import Scratch
from tests.helpers import held_out, toy

ENV = """
import json, pathlib
import gymnasium
from parts.base import Reach

def make():
    return Reach(**json.loads((pathlib.Path(__file__).parent / "track.json").read_text()))

gymnasium.register("Mine-v0", make, max_episode_steps=20)
"""


@pytest.fixture
def package(write):
    folder = write(ENV, "mine.py").parent
    write('{"length": 7}', "track.json")
    write("unrelated", "notes.txt")
    (folder / "parts").mkdir()
    write("", "parts/__init__.py")
    write("from toys import Reach", "parts/base.py")
    return folder


@pytest.mark.parametrize("name", ["mine.py:make", "./mine.py:make", "mine:Mine-v0"])
@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_a_run_carries_the_modules_and_assets_that_its_environment_needs(package, launch, name):
    run = launch(toy(env={"id": name, "max_steps": 20}))
    assert run.info.files == ["mine.py", "parts/__init__.py", "parts/base.py", "toys.py", "track.json"]
    shutil.rmtree(package)
    assert held_out(run, 2)["lengths"] == [7, 7]


def test_a_worker_with_no_shared_disk_writes_its_own_copy(package):
    code = Code.gather(package, ["mine.py:make"], ["*.txt"])
    shutil.rmtree(package)
    code.activate()
    assert "notes.txt" in code.files
    assert resolve("parts/base.py:Reach", "env.id")().length == 20


def test_an_edited_file_is_read_again(write, launch):
    for length in (3, 14):
        write(f"from toys import Reach\ndef make(): return Reach(length={length})", "edited.py")
        assert held_out(launch(toy(env={"id": "edited.py:make", "max_steps": 20})), 1)["lengths"] == [length]


def test_a_pattern_that_matches_nothing_is_refused(launch):
    with pytest.raises(raywm.InputError, match=r"env\.files.*matches nothing"):
        launch(toy(), {"env.files": ["meshes/*"]})


def test_a_folder_that_holds_the_temporary_ones_does_not_lead_into_them(package):
    before = list(files_under([package]))
    with contextlib.closing(Scratch(parent=str(package))) as scratch:
        (scratch.path / "seen.txt").write_text("")
        assert list(files_under([package])) == before
    assert package / "notes.txt" in before
