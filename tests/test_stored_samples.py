"""Runs written by earlier releases must open, act and resume. Never rewrite a sample: add a folder for a new format."""

import json
import shutil

import numpy as np
import pytest

import raywm
from tests.helpers import TESTS, column

SAMPLES = sorted(TESTS.glob("samples/format-*/*/run.json"))


def test_every_algorithm_has_a_sample():
    from raywm.algorithms.registry import ALGORITHMS

    assert set(ALGORITHMS) <= {path.parent.name for path in SAMPLES}


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: f"{path.parents[1].name}-{path.parent.name}")
def test_it_opens_acts_as_it_did_and_resumes(sample, tmp_path):
    run = raywm.open_run(shutil.copytree(sample.parent, tmp_path / "run"))
    expected, policy = json.loads((run.path / "expected.json").read_text()), run.policy("last")
    policy.reset(seed=0)
    shape, dtype = policy.observation_space.shape, policy.observation_space.dtype
    assert np.allclose([policy.act(np.full(shape, step, dtype)) for step in (1, 2)], expected["actions"], atol=1e-4)
    raywm.resume(run.path, {"stop.iterations": expected["iteration"] + 3})
    assert f"iteration {expected['iteration']}" in run.status()["trials"][0]["notes"][0]
    assert column(run, "iteration").tolist() == list(range(1, expected["iteration"] + 4))
