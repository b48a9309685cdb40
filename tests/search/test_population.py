from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from raywm.search.population import Seeded


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.sampled_from([1, 40, 1200]), st.sampled_from([3, 2000]), st.floats(0, 1))
def test_a_sum_of_noise_is_the_same_wherever_its_parts_run(pairs, size, share):
    rng = np.random.default_rng(pairs)
    population = Seeded(np.zeros(size, np.float32), 1.0, rng.integers(2**63, size=pairs))
    weights = rng.normal(size=pairs) * (rng.random(pairs) < share)
    backwards = replace(population, map_jobs=lambda parts: [part.run() for part in parts[::-1]][::-1])
    assert np.array_equal(backwards.combine(weights), population.combine(weights))
    assert np.allclose(population.combine(weights), weights @ population.members(0, 2 * pairs)[::2])


def test_the_parts_of_a_huge_sum_fit_the_driver():
    parts = []
    population = Seeded(np.zeros(800_000, np.float32), 1.0, np.arange(5000), map_jobs=lambda p: parts.extend(p) or [])
    population.combine(np.ones(5000))
    assert [len(part.seeds) for part in parts] == [500] * 10
