import numpy as np
import pytest
import torch

from benchmarks.mppve_speed import descend, modules
from raywm.algorithms.off_policy.settings import ActorSettings
from raywm.models.actors import tanh_gaussian
from raywm.models.layout import initial
from raywm.models.mlp import MLP
from raywm.models.optimiser import adam, minimise
from tests.control import single_threaded  # noqa: F401

WIDTHS = (5, 24, 24, 3)


def normal(*shape):
    return torch.tensor(np.random.default_rng(shape).standard_normal(shape, np.float32))


@pytest.mark.parametrize(
    ("activation", "precision", "tolerance"),
    [*((name, "fp32", 1e-5) for name in ("relu", "leaky_relu", "tanh", "swish")), ("tanh", "bf16", 0.02)],
)
def test_outputs_and_gradients_equal_those_of_torch_modules(activation, precision, tolerance):
    stack = MLP(WIDTHS, initial(WIDTHS, 2, np.random.default_rng(0)), activation, "cpu", precision)
    networks, x, slope = modules(stack), normal(2, 64, 5).requires_grad_(), normal(2, 64, 3)
    wanted = torch.stack([network(rows) for network, rows in zip(networks, x, strict=True)])
    wanted.backward(slope)
    gradient = torch.stack([torch.cat([p.grad.t().flatten() for p in each.parameters()]) for each in networks])
    shared = x[0].detach().requires_grad_()
    wanted_shared = torch.stack([network(shared) for network in networks])
    pairs = [
        (stack(x), wanted),
        (stack.frozen(1)(x[1].detach()), wanted[1]),
        *zip(torch.autograd.grad(stack(x), (stack.parameters, x), slope), (gradient, x.grad), strict=True),
        (
            *torch.autograd.grad(stack.frozen()(shared), shared, slope),
            *torch.autograd.grad(wanted_shared, shared, slope),
        ),
    ]
    for mine, theirs in pairs:
        assert mine.shape == theirs.shape
        assert (mine - theirs).norm() < tolerance * theirs.norm()


def test_a_member_is_a_rollout_network_as_it_is():
    flat, x = initial(WIDTHS, 1, np.random.default_rng(0)), normal(1500, 5)
    network = ActorSettings(hidden=WIDTHS[1:-1]).network(5, 3)
    wanted = network.forward(network.unpack(flat), x.numpy()[None], [])[0][0]
    np.testing.assert_allclose(MLP(WIDTHS, flat[0], "relu").frozen()(x).tanh(), wanted, atol=1e-5)


def test_steps_on_the_flat_tensor_equal_those_on_layers_and_a_frozen_view_sees_its_steps():
    mlp = MLP(WIDTHS, initial(WIDTHS, 1, np.random.default_rng(0))[0], "tanh")
    view, (network,), x = mlp.frozen(), modules(mlp), normal(9, 5)
    mine, theirs = adam(mlp.parameters, lr=0.01), torch.optim.Adam(network.parameters(), 0.01)
    for scale in (1, 100, 0.01):  # Only the second gradient is long enough to be clipped.
        torch.testing.assert_close(view(x), network(x))
        minimise(mine, scale * mlp(x).square().mean(), max_norm=2)
        descend(theirs, scale * network(x).square().mean(), clip=2)
    torch.testing.assert_close(view(x), network(x))
    assert not view(x).requires_grad


def test_the_log_density_is_the_tanh_gaussians_and_stays_finite():
    outputs, noise = normal(50, 4).double() / 2, normal(50, 2).double()
    actions, log_density = tanh_gaussian(outputs, noise)
    base = torch.distributions.Normal(outputs[:, :2], outputs[:, 2:].exp())
    wanted = torch.distributions.TransformedDistribution(base, torch.distributions.TanhTransform())
    torch.testing.assert_close(log_density, wanted.log_prob(actions).sum(1))
    assert tanh_gaussian(1e3 * outputs.float(), noise.float())[1].isfinite().all()
