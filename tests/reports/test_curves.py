import numpy as np
import pytest
from scipy import stats

from raywm.reports.curves import POINTS, align, combine, estimate, smooth


def series(x, y):
    return np.array(x, float), np.array(y, float)


def test_unequal_grids_are_interpolated_and_never_extended():
    curve = combine([series([0, 10, 20], [0, 10, 40]), series([5, 15], [1, 3])])
    assert curve.x.tolist() == [0, 5, 10, 15, 20]
    assert curve.centre.tolist() == [0, 3, 6, 14, 40]
    assert curve.seeds.tolist() == [1, 2, 2, 2, 1]
    assert (curve.low[2], curve.high[2]) == (2, 10)


def test_long_series_keep_their_ends_and_standing_steps_their_latest_value():
    grid, values = align([series(range(50_000), range(50_000)), series([7, 7, 123], [0, 5, 9])])
    assert len(grid) <= POINTS + 4
    assert values[0] == pytest.approx(grid)
    assert values[1, np.isin(grid, [7, 123])].tolist() == [5, 9]


@pytest.mark.parametrize("seeds", [3, 5, 8, 15])
def test_the_interquartile_mean_is_scipys(seeds):
    values = np.random.default_rng(0).standard_cauchy((seeds, 4))
    assert estimate(values, "iqm")[0] == pytest.approx(stats.trim_mean(values, 0.25))


def test_the_band_is_scipys_percentile_bootstrap():
    values = np.random.default_rng(1).normal(0, 1, (30, 100))
    reference = stats.bootstrap((values,), np.mean, n_resamples=2000, method="percentile", random_state=0)
    _, low, high = estimate(values)
    assert np.abs(np.array([low, high]) - reference.confidence_interval).mean() < 0.025


def test_smoothing_is_centred():
    assert smooth(np.array([0.0, 3, 6, 0, 3]), 3).tolist() == [1.5, 3, 3, 3, 1.5]
