"""Batch-normalised networks, against torch's own layers."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn

from raywm.models.normalised import MOMENTUM, NormalisedMLP, initial_normalised, split

WIDTHS = (4, 20, 7, 3)


def make(precision="fp32"):
    rng = np.random.default_rng(0)
    start = initial_normalised(WIDTHS, 2, rng)
    network = NormalisedMLP(WIDTHS, start + 0.2 * rng.standard_normal(start.shape), "tanh", "cpu", precision)
    network.parameters.requires_grad_()
    return network, torch.tensor(rng.standard_normal((30, WIDTHS[0])), dtype=torch.float32)


def as_module(layers):
    modules = []
    for index, (inputs, outputs) in enumerate(pairwise(WIDTHS)):
        is_hidden = index < len(layers.gains)
        linear = nn.Linear(inputs, outputs, bias=not is_hidden)
        linear.weight.data = layers.weights[index].T.clone()
        modules.append(linear)
        if is_hidden:
            norm = nn.BatchNorm1d(outputs, momentum=MOMENTUM)
            norm.weight.data = layers.gains[index].clone()
            modules += [norm, nn.Tanh()]
        modules[-2 if is_hidden else -1].bias.data = layers.biases[index].clone()
    return nn.Sequential(*modules)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.03)])
def test_outputs_gradients_and_running_statistics_are_those_of_torchs_layers(precision, tolerance):
    network, x = make(precision)
    module = as_module(split(WIDTHS, network.parameters.detach())[1])
    mine, theirs = network.on_batch(x, slice(4, 9))[1], module(x)[4:9]
    for outputs in (mine, theirs):
        outputs.square().sum().backward()
    gradient = split(WIDTHS, network.parameters.grad)[1]
    pairs = [
        (mine, theirs),
        (gradient.weights[0], module[0].weight.grad.T),
        (gradient.gains[1], module[4].weight.grad),
        (network(x, members=2)[1], module.eval()(x)),
    ]
    for one, other in pairs:
        assert one.dtype == torch.float32
        assert (one - other).norm() < tolerance * other.norm()
    assert not network.parameters.grad[0].any()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_under_the_running_statistics_only_the_input_gets_a_gradient(precision):
    network, x = make(precision)
    before = network.statistics.clone()
    outputs = network(x.requires_grad_(), members=1)
    outputs.sum().backward()
    assert outputs.shape == (1, 30, 3) and x.grad.any() and network.parameters.grad is None
    assert torch.equal(network.statistics, before)


def test_rescaling_gives_each_unit_weights_of_length_one():
    network, _ = make()
    network.rescale_weights()
    for layers in split(WIDTHS, network.parameters.detach()):
        for weights in layers.weights:
            torch.testing.assert_close(weights.norm(dim=0), torch.ones_like(weights[0]))
