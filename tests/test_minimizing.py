"""`raywm.minimize`, as a user calls it."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import raywm
from raywm import InputError, RunError


@pytest.fixture
def minimize(tmp_path):
    folders = (tmp_path / f"run{count}" for count in itertools.count())
    return lambda *arguments, **options: raywm.minimize(*arguments, out=next(folders), **options)


def bowl(x):
    return float(np.sum((x - 1 / 3) ** 2))


def noisy_bowl(x):
    return bowl(x) + 0.01 * np.random.standard_normal()


def test_a_closure_is_minimised_in_float64(minimize):
    centre = np.array([1000.123456789, -2.0])
    result = minimize(lambda x: np.sum((x - centre) ** 2), [990, 0])
    assert result.success
    np.testing.assert_allclose(result.x, centre, rtol=0, atol=1e-6)
    assert result.fun == np.sum((result.x - centre) ** 2)
    best = result.run.metrics["best_value"].to_pylist()
    assert best == sorted(best, reverse=True)
    assert (best[0], best[-1]) == (np.sum(([990, 0] - centre) ** 2), result.fun)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_the_scale_of_the_values_does_not_end_the_search_early(minimize, scale):
    result = minimize(lambda x: scale * bowl(x), 5.0)
    assert result.success
    assert result.x == pytest.approx([1 / 3], abs=1e-5)


def test_the_function_is_called_only_within_the_bounds(minimize):
    low, high = np.array([1, -np.inf, -1, 2]), np.array([np.inf, 0, 1, 2])

    def guarded(x):
        assert (low <= x).all() and (x <= high).all()
        return bowl(x)

    result = minimize(guarded, [4, 0, -1, 2], bounds=([1, None, -1, 2], high))
    assert result.success
    assert result.x == pytest.approx([1, 0, 1 / 3, 2], abs=1e-5)


def test_a_search_that_settles_above_its_best_point_goes_back_there(minimize):
    def well_beside_a_bowl(x):
        return 100 * (x[0] - 5.01) ** 2 - 1 if abs(x[0] - 5) < 0.05 and abs(x[1]) < 0.05 else bowl(x)

    whole = minimize(well_beside_a_bowl, [5, 0])
    assert whole.success
    assert whole.fun == pytest.approx(-1, abs=1e-9)
    part = minimize(well_beside_a_bowl, [5, 0], budget=whole.nfev - 100)
    resumed = raywm.open_minimum(raywm.resume(part.run, {"stop.env_steps": 20_000}))
    assert (resumed.x.tolist(), resumed.nfev) == (whole.x.tolist(), whole.nfev)


def test_the_start_counts_as_a_point(minimize):
    result = minimize(bowl, [1 / 3, 1 / 3], budget=10)
    assert (result.fun, result.nfev, result.reason) == (0, 10, "budget")


@pytest.mark.parametrize("search", ["cma", "cem", {"method": "pgpe", "learning_rate": 0.02}])
def test_a_run_that_is_resumed_in_mid_generation_ends_as_an_unbroken_one(minimize, search):
    whole = minimize(noisy_bowl, [2, 2], (-3, 3), budget=150, search=search)
    part = minimize(noisy_bowl, [2, 2], (-3, 3), budget=40, search=search)
    resumed = raywm.open_minimum(raywm.resume(part.run, {"stop.env_steps": 150}))
    assert (resumed.x.tolist(), resumed.fun, resumed.nfev) == (whole.x.tolist(), whole.fun, 150)
    assert whole.fun < bowl(np.array([2, 2])) / 2


def test_the_plot_shows_the_value_falling(minimize):
    result = minimize(bowl, [2, 2], budget=60)
    values = result.run.plot(log="y").axes[0].lines[0].get_ydata()
    assert (values[0], values[-1]) == (bowl(np.array([2, 2])), result.fun)


def test_the_seed_decides_the_result(minimize):
    assert minimize(bowl, [2, 2], budget=30, seed=1).fun != minimize(bowl, [2, 2], budget=30).fun


def test_nan_ranks_last_and_is_counted(minimize):
    with pytest.warns(UserWarning, match=r"f gave nan at x = \[2.0, 2.0\]"):
        result = minimize(lambda x: np.nan if x[0] > 1.5 else bowl(x), [2, 2])
    assert result.fun < 1e-10
    assert result.non_finite == sum(result.run.metrics["non_finite_values"].to_pylist()) > 1


@pytest.mark.parametrize("budget", [5, None])
def test_a_function_with_no_finite_value_is_an_error(minimize, budget):
    with pytest.warns(UserWarning), pytest.raises(RunError, match="NaN or infinity"):
        minimize(lambda x: np.nan, [0, 0], budget=budget)


@pytest.mark.parametrize(("f", "reason"), [(lambda x: 1, "flat"), (lambda x: x[0], "diverged")])
def test_a_search_that_cannot_converge_says_why(minimize, f, reason):
    with pytest.warns(UserWarning):
        result = minimize(f, [0, 0])
    assert (result.reason, result.success) == (reason, False)


def test_an_exception_shows_the_point_and_the_line_and_keeps_the_best(minimize, tmp_path):
    def fragile(x):
        if bowl(x) < 0.01:
            raise ValueError("too close")
        return bowl(x)

    with pytest.raises(RunError, match=r"(?s)at x = \[0\.\d+, 0\.\d+\].*in fragile.*ValueError: too close"):
        minimize(fragile, [2, 2])
    kept = raywm.open_minimum(tmp_path / "run0")
    assert 0.01 <= kept.fun == bowl(kept.x) < 1
    assert kept.reason == "error"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"f": 3}, "f: must be a function"),
        ({"f": lambda x: x}, r"one real number, but gave an array of shape \(2,\)"),
        ({"f": lambda x: None}, "one real number, but gave None"),
        ({"x0": [[0, 0]]}, "x0: must be a flat list"),
        ({"x0": [0, np.nan]}, "x0: must be a flat list"),
        ({"x0": "here"}, "x0: must hold real numbers"),
        ({"bounds": (1, 2)}, r"x0\[0\] is 0.0, outside"),
        ({"bounds": (1, -1)}, "coordinate 0 has low 1.0 and high -1.0"),
        ({"bounds": ([-1, -1, -1], 1)}, "bounds: needs one number, or 2"),
        ({"bounds": [(-1, 0), (0, 1)]}, "list of pairs"),
        ({"sigma": 0}, "sigma: must be finite and above zero"),
        ({"budget": 0}, "budget: "),
        ({"search": "cmaa"}, "Did you mean cma"),
        ({"search": "auto"}, "use cma"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_run(minimize, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        minimize(**{"f": bowl, "x0": [0, 0]} | changes)
    assert not (tmp_path / "run0").exists()


@pytest.mark.slow
def test_a_lambda_resumes_in_a_fresh_shell_and_workers_change_nothing(minimize, shared_ray):
    part = minimize(lambda x: noisy_bowl(x), [2, 2], budget=20)
    subprocess.run([sys.executable, "-m", "raywm", "resume", part.run.path, "stop.env_steps=60"], check=True)
    resumed = raywm.open_minimum(part.run.path)
    on_workers = minimize(noisy_bowl, [2, 2], budget=60, workers=2)
    assert (resumed.x.tolist(), resumed.fun) == (on_workers.x.tolist(), on_workers.fun)
