import ctypes

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from raywm.models.fast import native, routes
from raywm.models.layout import initial
from raywm.models.mlp import MLP
from raywm.models.torch_state import threads

pytestmark = pytest.mark.skipif(not native.instructions(), reason="this processor has no C kernels")
HAS_BF16 = native.instructions() == native.AVX512
WIDTHS = (7, 70, 33, 5)


def normal(*shape):
    return torch.tensor(np.random.default_rng(shape).standard_normal(shape, np.float32))


def build(widths=WIDTHS, activation="tanh", precision="bf16" if HAS_BF16 else "fp32", plain=False):
    with pytest.MonkeyPatch.context() as patch:
        if plain:
            patch.setattr(native, "library", lambda: None)
        return MLP(widths, initial(widths, 2, np.random.default_rng(0)), activation, "cpu", precision)


def passes(stack, rows):
    """The outputs with and without a tape, and the gradients of the parameters and of the inputs."""
    x, slope = normal(2, rows, stack.widths[0]).requires_grad_(), normal(2, rows, stack.widths[-1])
    outputs = stack(x)
    return outputs, stack.frozen()(x.detach()), *torch.autograd.grad(outputs, (stack.parameters, x), slope)


@pytest.fixture
def unbuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("RAYWM_NATIVE", raising=False)
    native.library.cache_clear()
    yield tmp_path / "raywm"
    native.library.cache_clear()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(1, 140) | st.sampled_from([15, 16, 63, 64, 128]), min_size=2, max_size=5),
    st.integers(1, 150),
    st.sampled_from(
        [(name, "fp32", 1e-4) for name in ("relu", "leaky_relu", "tanh", "swish")]
        + [(name, "bf16", 0.05) for name in ("tanh", "swish") if HAS_BF16]
    ),
    st.sampled_from([1, 3]),
)
def test_any_shape_equals_torch_and_keeps_to_its_memory(widths, rows, kind, count):
    (activation, precision, tolerance), fenced = kind, []

    def poisoned(size):  # NaN in both precisions, so reading what was never written shows
        fenced.append(torch.full((size + 4096,), 255, dtype=torch.uint8))
        return fenced[-1][:size]

    with pytest.MonkeyPatch.context() as patch, threads(count):
        patch.setattr(native, "new_bytes", poisoned)
        results = passes(build(widths, activation, precision), rows)
    assert fenced and all((each[-4096:] == 255).all() for each in fenced)
    for mine, theirs in zip(results, passes(build(widths, activation, "fp32", True), rows), strict=True):
        assert (mine - theirs).norm() <= tolerance * theirs.norm() + 1e-6


def test_the_bits_depend_on_neither_the_threads_nor_the_other_rows():
    stack = build()
    with threads(1):
        alone = passes(stack, 201)
    with threads(3):
        assert all(map(torch.equal, alone, passes(stack, 201)))
    assert torch.equal(stack.frozen(1)(normal(2, 201, 7)[1, 100:101]), alone[0][1, 100:101])


def test_a_change_reaches_both_passes_and_the_first_view():
    stack, fresh = build(), build()
    view, before = stack.frozen(0), passes(stack, 9)
    for each in (stack, fresh):
        each.assign(2 * each.numpy())
    assert all(map(torch.equal, passes(stack, 9), passes(fresh, 9)))
    assert torch.equal(view(normal(2, 9, 7)[0]), passes(fresh, 9)[0][0])
    assert not torch.equal(before[3], passes(stack, 9)[3])


@pytest.mark.parametrize("activation", ["relu", "leaky_relu", "tanh", "swish"])
def test_nan_stays_in_its_row_and_large_inputs_stay_finite(activation):
    x = 1e6 * normal(8, 7)
    x[3, 2] = torch.nan
    assert build(activation=activation).frozen(0)(x).isfinite().all(1).tolist() == [row != 3 for row in range(8)]


@pytest.mark.parametrize("x", [normal(4, 6), normal(4, 7).double(), normal(7)])
def test_a_wrong_input_never_reaches_the_kernels(x):
    with pytest.raises(ValueError, match="Expected float32"):
        build().frozen(0)(x)


def test_without_a_compiler_torch_does_the_work(unbuilt, monkeypatch):
    monkeypatch.setenv("CC", str(unbuilt / "missing"))
    with pytest.warns(UserWarning, match="Install gcc"):
        stack = build(precision="fp32")
    torch.testing.assert_close(passes(stack, 9), passes(build(precision="fp32", plain=True), 9))


def test_a_cut_off_build_is_replaced(unbuilt, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ctypes, "CDLL", lambda path: open(path).close())
        native._load()
    (built,) = unbuilt.iterdir()
    whole = built.read_bytes()
    built.write_bytes(whole[:5000])
    assert native.library() is not None
    assert whole in [path.read_bytes() for path in unbuilt.iterdir()]


def test_an_unusable_cache_and_a_compiler_with_arguments_keep_the_kernels(unbuilt, monkeypatch):
    unbuilt.touch()  # a file, where the folder should be
    monkeypatch.setenv("CC", "cc -pipe")
    assert routes.route("cpu") == "raywm"
    torch.testing.assert_close(passes(build(precision="fp32"), 9), passes(build(precision="fp32", plain=True), 9))


def test_the_kernels_can_be_turned_off(unbuilt, monkeypatch):
    monkeypatch.setenv("RAYWM_NATIVE", "0")
    assert native.library() is None
    assert not unbuilt.exists()
