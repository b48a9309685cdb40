import copy
import subprocess
import sys
from pathlib import Path

import numpy as np

from raywm.runs.evaluation import evaluate, open_subject

TESTS = Path(__file__).parent
RAYWM = [sys.executable, "-m", "raywm"]
_TOY = {
    "algorithm": "es",
    "env": {"id": "toys.py:Reach", "max_steps": 20},
    "workers": 0,
    "stop": {"iterations": 4},
    "policy": {"kind": "linear"},
    "search": {"population": 8},
    "eval": {"episodes": 3},
}


def toy(**changes):
    """A quick experiment. The `launch` fixture puts toys.py beside it."""
    experiment = copy.deepcopy(_TOY) | changes
    if isinstance(experiment["search"], dict) and experiment["algorithm"] == "es":
        experiment["search"] = {"method": "openes"} | experiment["search"]
    return {key: value for key, value in experiment.items() if value is not None}


def last(run):
    """The bytes of the last policy's parameters and normaliser."""
    policy = run.policy("last")
    arrays = [policy.parameters, *(policy.normaliser.arrays().values() if policy.normaliser else ())]
    return b"".join(array.tobytes() for array in arrays)


def column(run, name):
    return np.array(run.metrics[name].drop_null())


def held_out(run, episodes=20, **choice):
    """`raywm eval`'s result."""
    return evaluate(open_subject(str(run.path), **choice), episodes)


def cli(*arguments, **options):
    return subprocess.run([*RAYWM, *map(str, arguments)], capture_output=True, text=True, timeout=240, **options)
