"""Batch-normalised networks: the plain form against torch's own layers, and the kernels against the plain form."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from raywm.models.fast import native
from raywm.models.layout import count_parameters
from raywm.models.mlp import MLP
from raywm.models.normalised import NormalisedMLP, forward, initial_normalised, split
from raywm.models.torch_state import threads

needs_kernels = pytest.mark.skipif(native.library() is None, reason="this processor has no C kernels")


def make(widths, rows, activation="relu", precision="fp32"):
    rng = np.random.default_rng(0)
    start = initial_normalised(widths, 2, rng)
    network = NormalisedMLP(widths, start + 0.2 * rng.standard_normal(start.shape), activation, "cpu", precision)
    network.parameters.requires_grad_()
    return network, torch.tensor(rng.standard_normal((rows, widths[0])), dtype=torch.float32)


def outputs_and_gradient(network, result):
    outputs, statistics = result
    weights = torch.linspace(-1, 2, outputs.numel()).sin().view_as(outputs)
    (gradient,) = torch.autograd.grad((weights * outputs).sum(), network.parameters)
    return outputs.detach(), statistics, gradient


def test_the_plain_form_is_torchs_batch_normalisation():
    network, x = make((3, 5, 2), 12)
    ((weights, shift), (head, bias)), gains = split(network.widths, network.parameters)
    outputs, _ = forward(network.widths, "relu", network.parameters, x, range(4, 9))
    hidden = functional.batch_norm(x @ weights[1], None, None, gains[1, 0], shift[1, 0], training=True).relu()
    torch.testing.assert_close(outputs[1], (hidden @ head[1] + bias[1])[4:9])


def test_a_network_folded_with_a_batchs_statistics_gives_that_batchs_outputs():
    network, x = make((4, 20, 7, 3), 30)
    outputs, statistics = network(x, range(30))
    plain = MLP(network.widths, np.zeros((2, count_parameters(*network.widths))), "relu")
    network.fold(statistics, plain)
    torch.testing.assert_close(plain(x), outputs, atol=1e-4, rtol=1e-4)


def test_rescaling_gives_each_unit_weights_of_length_one():
    network, _ = make((4, 70, 7, 3), 2)
    network.rescale_weights()
    for weights, _ in split(network.widths, network.parameters)[0]:
        torch.testing.assert_close(weights.norm(dim=1), torch.ones_like(weights[:, 0]))


@needs_kernels
@settings(max_examples=60, deadline=None)
@given(
    widths=st.lists(st.integers(2, 140), min_size=3, max_size=5),
    rows=st.integers(8, 150),
    half=st.sampled_from([0, 1]),
    precision=st.sampled_from(["fp32", "bf16"]),
)
def test_the_kernels_agree_with_autograd(widths, rows, half, precision):
    # With tanh, no rounding can move a unit across a kink.
    network, x = make(widths, rows, "tanh", precision)
    wanted = range(rows // 2, rows) if half else range(rows // 2)
    ours = outputs_and_gradient(network, network(x, wanted))
    plain = outputs_and_gradient(network, forward(widths, "tanh", network.parameters, x, wanted))
    tolerance = 1e-3 if precision == "fp32" else 0.06
    for one, other in zip(ours, plain, strict=True):
        assert (one - other).norm() <= tolerance * other.norm()


@needs_kernels
@pytest.mark.parametrize("activation", ["relu", "leaky_relu"])
def test_the_kernels_give_the_same_bits_on_any_number_of_threads(activation):
    network, x = make((23, 128, 96, 51), 256, activation)
    results = []
    for count in (1, 2):
        with threads(count):
            results.append(outputs_and_gradient(network, network(x, range(128))))
    plain = outputs_and_gradient(network, forward(network.widths, activation, network.parameters, x, range(128)))
    for one, two, expected in zip(*results, plain, strict=True):
        assert torch.equal(one, two)
        torch.testing.assert_close(one, expected, atol=2e-3, rtol=1e-3)
