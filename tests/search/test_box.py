import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raywm.search.box import Box

ROOM = st.sampled_from([0, np.inf]) | st.floats(1e-3, 1e3)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.floats(-1e3, 1e3), ROOM, ROOM, st.floats(1e-3, 1e3), st.floats(-1e9, 1e9))
def test_points_stay_within_the_bounds_and_zero_is_the_start(start, below, above, step, offset):
    low, high = np.array([start - below, 0]), np.array([start + above, 1])
    box = Box(np.array([start, 0.5]), low, high, np.array([step, 1]))
    points = box.points(np.outer([0, offset], np.ones(len(box.steps))))
    assert (low <= points).all() and (points <= high).all()
    assert points[0] == pytest.approx([start, 0.5], abs=1e-9)


def test_the_map_has_no_jump_and_no_plateau():
    box = Box(np.array([0.3]), np.zeros(1), np.ones(1), np.ones(1))
    moves = np.abs(np.diff(box.points(np.arange(-5, 5, 0.01)[:, None] + 0.003)[:, 0]))
    assert 0 < moves.min() <= moves.max() < 0.0101
