import textwrap

import pytest

from raywm import user_code
from raywm.runs.loading import load_plan

SCORED = """
import ctypes, glob, os, pathlib, time
import gymnasium as gym, numpy as np

class Scored(gym.Env):
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, **kwargs):
        vars(self).update(kwargs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reward = float(score(self))
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.reward, True, False, {}

def score(env):
"""


class Project:
    """A folder with an environment whose episodes have one step, and the reward that a few lines of a test give."""

    def __init__(self, path):
        self.path = path

    def put(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)

    def experiment(self, body, files=None):
        settings = "algorithm: es\nworkers: 0\nenv: scored.py:Scored\nstop: {iterations: 1}\nsearch: {population: 4}"
        source = SCORED + textwrap.indent(textwrap.dedent(body), "    ")
        self.put({"scored.py": source, "e.yaml": settings, **(files or {})})
        return self.path / "e.yaml"

    def check(self, body, files=None, overrides=None):
        plan = load_plan(self.experiment(body, files), overrides)
        plan.check()
        return plan

    def contents(self):
        return {path: path.read_bytes() for path in self.path.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def _toys_are_checked_once():
    """Here the check itself is under test, so it always plays."""


@pytest.fixture
def project(tmp_path):
    yield Project(tmp_path / "mine")
    user_code.release()
