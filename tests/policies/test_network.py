import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raywm.policies.network import Network, NetworkSettings
from raywm.policies.normaliser import Normaliser
from raywm.policies.team import Team


def network(kind, hidden=(5,), inputs=3, outputs=2):
    return Network(NetworkSettings(kind=kind, hidden=hidden), inputs, np.ones(outputs, bool))


@pytest.mark.parametrize(("kind", "cell"), [("rnn", torch.nn.RNN), ("lstm", torch.nn.LSTM)])
def test_recurrent_networks_match_torch(kind, cell):
    torch.manual_seed(0)
    body, head, x = cell(3, 5, num_layers=2), torch.nn.Linear(5, 2), torch.randn(6, 3)
    layers = [pair for w_in, w_back, b_in, b_back in body.all_weights for pair in ((w_in, b_in), (w_back, b_back))]
    flat = torch.cat([torch.cat([w.T.flatten(), b]) for w, b in [*layers, (head.weight, head.bias)]]).detach().numpy()
    team = Team(network(kind, (5, 5)), None, flat[None], 1)
    assert np.allclose([team.act(row[None])[0] for row in x.numpy()], head(body(x)[0]).tanh().detach(), atol=1e-6)


def test_the_published_controllers_have_their_sizes():
    assert network("linear", inputs=288, outputs=3).size == 867
    assert network("rnn", (512,), 1024, 12).size == 793_612


@pytest.mark.parametrize("kind", ["linear", "mlp", "rnn", "lstm"])
@given(ends=st.lists(st.integers(1, 5), min_size=6, max_size=6))
def test_dropping_finished_rows_leaves_the_others_as_if_alone(kind, ends):
    net, rng = network(kind), np.random.default_rng(0)
    parameters, seen = rng.standard_normal((3, net.size), np.float32), rng.standard_normal((5, 6, 3))
    team, rows = Team(net, None, parameters, 2), np.arange(6)
    alone = [Team(net, None, parameters[row // 2][None], 1) for row in rows]
    for time in range(max(ends)):
        assert np.allclose(team.act(seen[time, rows]), [alone[r].act(seen[time, r][None])[0] for r in rows], atol=1e-5)
        if (live := np.array(ends)[rows] > time + 1).any():
            team.keep(live)
            rows = rows[live]


@given(st.integers(1, 49))
def test_merged_statistics_are_those_of_the_whole(cut):
    data = np.random.default_rng(0).normal([1e6, 0], [1, 1e-9], (50, 2))
    merged = Normaliser.empty(2).merge(Normaliser.of(data[:cut])).merge(Normaliser.of(data[cut:]))
    assert np.allclose(merged(data), (data - data.mean(0)) / data.std(0), atol=1e-5)


def test_constant_and_infinite_features_stay_finite():
    data = np.array([[0.1, 1], [0.1, np.inf], [0.1, 3], [0.1, np.nan]])
    normaliser = Normaliser.of(data)
    assert normaliser.mean[1] == 2
    assert np.allclose(normaliser(data), [[0, -1], [0, 10], [0, 1], [0, -10]])
