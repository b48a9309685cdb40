"""The files and objects of runs that earlier releases stored."""

import io
import os
import pickle
import platform
from pathlib import Path

from raywm import user_code
from raywm.user_code import Code


def test_code_with_no_layout_runs_in_the_callers_folder(project):
    project.put({"code/where.py": "import os\nFOLDER = os.getcwd()"})
    Code.of_run(project.path / "code", ["where.py"]).activate()
    assert user_code.resolve("where.py:FOLDER", "env.id") == os.getcwd()


def test_a_path_that_was_stored_relative_to_the_copy_leads_into_it(project):
    class Rewriting(pickle.Pickler):
        def persistent_id(self, value):
            return (True, "maps/town.csv") if isinstance(value, Path) else None

    inner = io.BytesIO()
    Rewriting(inner).dump(({"town": Path("/gone/maps/town.csv")}, []))
    python = ".".join(platform.python_version_tuple()[:2])
    files = {"objects-0123abcd.pkl": pickle.dumps((python, [], inner.getvalue())), "maps/town.csv": b"streets"}
    Code(files).write(project.path / "code")
    Code.of_run(project.path / "code", files).activate()
    assert user_code.resolve("objects-0123abcd.pkl:town", "env.id").read_text() == "streets"
