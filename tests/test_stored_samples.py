"""Runs written by earlier releases must open, act and resume. Never rewrite a sample: add a folder for a new format."""

import json
import shutil

import numpy as np
import pytest

import raywm
from benchmarks.compare_revision import largest_difference, last_policy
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


@pytest.mark.parametrize(
    "unbroken", sorted(TESTS.glob("samples/*/*/unbroken.safetensors")), ids=lambda p: "-".join(p.parts[-3:-1])
)
def test_a_half_done_run_of_a_release_ends_where_that_release_ended(unbroken, tmp_path):
    """The tolerance allows for another processor. `make compare` asks for the same bits on one."""
    run = raywm.open_run(shutil.copytree(unbroken.parent, tmp_path / "run"))
    raywm.resume(run, {"stop.iterations": 2 * run.statuses()[0].iteration})
    assert largest_difference(unbroken, last_policy(run.path)) < 2e-3


def test_the_comparison_sees_a_changed_weight(tmp_path):
    policy = raywm.load_policy(original := TESTS / "samples" / "5f82aa2" / "es" / "unbroken.safetensors")
    policy.save(tmp_path / "same")
    policy.parameters = policy.parameters + np.float32(0.25) * (np.arange(len(policy.parameters)) == 3)
    policy.save(tmp_path / "changed")
    assert largest_difference(original, tmp_path / "same") == 0
    assert largest_difference(original, tmp_path / "changed") == pytest.approx(0.25)
