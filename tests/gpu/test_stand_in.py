"""The stand-in shows the faults that it is there to find."""

import numpy as np
import pytest
import torch

from raywm.devices import upload
from raywm.models.graphs import Graphs


def test_it_keeps_its_tensors_apart_from_the_hosts(stand_in):
    there = torch.ones(2, device="cuda").exp()[:1]
    assert there.is_cuda and not there.cpu().is_cuda
    with pytest.raises(RuntimeError, match="both the host and"):
        there + torch.ones(1)
    with pytest.raises(TypeError, match="NumPy"):
        np.isfinite(there)


@pytest.mark.parametrize(
    ("act", "counts"),
    [
        (lambda x: torch.tensor([1.0], device=x.device), (1, 0, 1)),
        (lambda x: upload(np.ones(1), x.device), (1, 0, 0)),
        (lambda x: x[np.array([0])], (1, 0, 1)),
        (lambda x: x.copy_(torch.ones(2)), (1, 0, 1)),
        (lambda x: x.cpu(), (0, 1, 1)),
        (lambda x: x.tolist(), (0, 1, 1)),
        (lambda x: bool(x.any()), (0, 1, 1)),
        (lambda x: x[x > 0], (0, 0, 1)),
        (lambda x: x.nonzero(), (0, 0, 1)),
        (lambda x: x.sum() + torch.tensor(1.0), (0, 0, 0)),
    ],
)
def test_it_counts_uploads_downloads_and_waits(stand_in, act, counts):
    act(torch.ones(2, device="cuda"))
    assert tuple(stand_in.counts[name] for name in ("uploads", "downloads", "waits")) == counts


def test_a_graph_follows_a_tensor_and_freezes_a_number(gpu, monkeypatch):
    monkeypatch.setattr(Graphs, "enabled", True)
    graphs, totals, rate = Graphs(), torch.zeros(2, device="cuda"), torch.zeros((), device="cuda")

    def add(one):
        totals.add_(torch.stack([one * rate, one * number]))

    for number in (1, 2, 3, 4, 5):  # The third call is recorded.
        rate.fill_(number)
        graphs.run(add, torch.ones((), device="cuda"))
    assert totals.tolist() == [15, 1 + 2 + 3 + 3 + 3]


def test_a_graph_cannot_wait(stand_in):
    with pytest.raises(RuntimeError, match="cannot record"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        torch.ones(1, device="cuda").item()
