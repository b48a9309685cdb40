"""However a project is laid out, its modules are imported once each, as under plain Python."""

import shutil
import sys

import pytest

from raywm.runs.loading import load_plan
from raywm.worlds.real.make import make_env
from tests.user_code.conftest import SCORED

SAME = "def same(env):\n    assert type(env.unwrapped) is Scored\n    return env"
LAYOUTS = {
    "subfolder": (
        "envs/maze.py",
        "from rules import PRIZE",
        {"envs/rules.py": "PRIZE = 7", "envs/wrap.py": f"from maze import Scored\n{SAME}"},
    ),
    "package": (
        "game/maze.py",
        "from .rules import PRIZE",
        {"game/__init__.py": "from . import maze", "game/rules.py": "PRIZE = 7"}
        | {"wrap.py": f"from game.maze import Scored\n{SAME}"},
    ),
    "package with no __init__": (
        "game/maze.py",
        "from .rules import PRIZE",
        {"game/rules.py": "PRIZE = 7", "wrap.py": f"from game.maze import Scored\n{SAME}"},
    ),
    "folder imported by name": (
        "game/maze.py",
        "from game.rules import PRIZE",
        {"game/rules.py": "PRIZE = 7", "wrap.py": f"from game.maze import Scored\n{SAME}"},
    ),
    "src": (
        "src/game/envs/maze.py",
        "from ..rules import PRIZE",
        {"src/game/__init__.py": "", "src/game/envs/__init__.py": "", "src/game/rules.py": "PRIZE = 7"}
        | {"src/game/wrap.py": f"from game.envs.maze import Scored\n{SAME}"},
    ),
    "beside the experiment's folder": (
        "../game/maze.py",
        "from game.rules import PRIZE",
        {"../game/__init__.py": "", "../game/rules.py": "PRIZE = 7"},
    ),
    "experiment in a package": ("maze.py", "from .rules import PRIZE", {"__init__.py": "", "rules.py": "PRIZE = 7"}),
    "named like its folder": ("maze/maze.py", "from maze.rules import PRIZE", {"maze/rules.py": "PRIZE = 7"}),
    "neighbour named like the folder": ("game/maze.py", "from game import PRIZE", {"game/game.py": "PRIZE = 7"}),
    "named like a library": ("random.py", "import random\nPRIZE = random.randint(7, 7)", {}),
    "named like what it imports": ("psutil.py", "import psutil\nPRIZE = 7 * bool(psutil.cpu_count)", {}),
    "no valid name": ("my-maze.py", "from rules import PRIZE", {"rules.py": "PRIZE = 7"}),
    "own search path": (
        "maze.py",
        "import os, sys\nsys.path.append(os.path.dirname(__file__) + '/../lib')\nfrom rules import PRIZE",
        {"../lib/rules.py": "PRIZE = 7"},
    ),
}


def score(plan):
    plan.code.activate()
    env = make_env(plan.first.env)
    env.reset(seed=0)
    return env.step([0])[1]


@pytest.mark.parametrize(("file", "imports", "files"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_project_runs_from_its_copy(project, tmp_path, file, imports, files):
    experiment = project.experiment("", {file: f"{imports}\n{SCORED}    return PRIZE", **files})
    wrappers = [f"{name}:same" for name in files if name.endswith("wrap.py")]
    plan = load_plan(experiment, {"env": {"id": f"{file}:Scored", "wrappers": wrappers}})
    plan.check()
    shutil.rmtree(tmp_path)
    assert score(plan) == 7


def test_the_callers_own_module_of_the_same_name_is_left_alone(project, monkeypatch):
    project.put({"prizes.py": "PRIZE = 1"})
    monkeypatch.syspath_prepend(project.path)
    mine = __import__("prizes")
    plan = project.check("import prizes; return prizes.PRIZE", {"prizes.py": "PRIZE = 7  # Edited."})
    assert score(plan) == 7
    assert sys.modules.pop("prizes") is mine
