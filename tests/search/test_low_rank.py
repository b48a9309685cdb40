import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raywm.search.low_rank import LowRank
from tests.helpers import held_out, last, toy

SHAPES = [(9, 12), (12,), (12, 2)]
SIZE = 9 * 12 + 12 + 12 * 2


def population(rank, pairs, sigma=0.5):
    return LowRank(np.linspace(-1, 1, SIZE, dtype=np.float32), sigma, np.arange(pairs, dtype=np.uint64), SHAPES, rank)


@given(rank=st.integers(1, 4), start=st.integers(0, 4), count=st.integers(1, 4))
def test_the_shared_product_equals_each_members_own(rank, start, count):
    members = population(rank, 4)
    x = np.random.default_rng(0).standard_normal((count, 3, 9), np.float32)
    weights = members.members(0, 8)[start : start + count, : 9 * 12].reshape(count, 9, 12)
    np.testing.assert_allclose(x @ members.block(start, start + count).parameters[0], x @ weights, atol=1e-4)


@given(rank=st.integers(1, 4), weights=st.lists(st.floats(-2, 2), min_size=5, max_size=5))
def test_the_update_is_the_weighted_sum_of_the_members_noise(rank, weights):
    members = population(rank, 5)
    noise = (members.members(0, 10)[::2] - members.mean) / members.sigma
    np.testing.assert_allclose(members.combine(np.array(weights)), weights @ noise, atol=1e-4)


@pytest.mark.parametrize("rank", [1, 3])
def test_noise_has_the_rank_and_the_variance_asked_for(rank):
    members = population(rank, 2000)
    noise = (members.members(0, 4000) - members.mean)[:, : 9 * 12]
    assert np.linalg.matrix_rank(noise[0].reshape(9, 12), tol=1e-4) == rank
    assert noise.std() == pytest.approx(0.5, rel=0.03)
    np.testing.assert_allclose(noise[::2], -noise[1::2], atol=1e-5)


def test_rank_one_learns_the_same_policy_on_any_number_of_workers(launch, shared_ray):
    search = {"population": 16, "rank": 1}
    experiment = toy(policy={"hidden": [32, 32]}, search=search, block=4)
    assert held_out(launch(experiment, {"stop.iterations": 25, "env.lockstep": True}))["mean"] > -5
    assert last(launch(experiment)) == last(launch(experiment, {"workers": 2}))
