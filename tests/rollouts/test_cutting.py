import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raywm.rollouts.cutting import Cost, blocks, count_jobs, even_spans

costs = st.builds(lambda step, length: Cost(step, step * length), st.floats(1e-7, 10), st.integers(1, 10_000))


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 50))
def test_blocks_cover_every_episode_once_and_give_their_members_as_many_episodes_each(members, episodes, rows):
    numbers = np.arange(members * episodes)
    cut = [numbers[span] for span in blocks(members, episodes, rows)]
    assert np.array_equal(np.concatenate(cut), numbers)
    for block in cut:
        assert 0 < len(block) <= rows
        assert len(set(np.unique(block // episodes, return_counts=True)[1])) == 1


@given(st.integers(1, 3000), st.integers(1, 1000), st.integers(1, 4096), st.integers(1, 500), st.none() | costs)
def test_jobs_cover_every_episode_once_and_none_is_empty_or_too_large(episodes, workers, width, most_rows, cost):
    spans = even_spans(episodes, count_jobs(episodes, workers, width, most_rows, cost))
    assert [number for span in spans for number in range(span.start, span.stop)] == list(range(episodes))
    assert all(0 < span.stop - span.start <= most_rows for span in spans)


@pytest.mark.parametrize(
    ("episodes", "workers", "width", "cost", "jobs"),
    [
        (32, 16, 1, None, 32),
        (32, 16, 1, Cost(1e-2, 2), 32),
        (32, 1, 64, Cost(1e-2, 10), 32),
        (64, 2, 4096, Cost(3e-5, 3e-2), 2),
        (64, 16, 4096, Cost(3e-5, 3e-2), 16),
        (10_000, 1000, 4096, Cost(3e-5, 3e-2), 1000),
        (32, 16, 64, Cost(1e-5, 1e-4), 3),
    ],
)
def test_slow_episodes_are_cut_fine_and_cheap_ones_stay_wide(episodes, workers, width, cost, jobs):
    assert count_jobs(episodes, workers, width, episodes, cost) == jobs
