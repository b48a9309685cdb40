import pytest
import torch

from raywm.models.graphs import Graphs
from raywm.rollouts.pool import one_thread
from tests.gpu import stand_in as standing_in


@pytest.fixture(autouse=True)
def _one_thread_and_no_graphs(monkeypatch):
    monkeypatch.setattr(Graphs, "enabled", False)
    with one_thread():
        yield


@pytest.fixture
def stand_in():
    with standing_in.stand_in() as gpu:
        yield gpu


@pytest.fixture
def gpu(request):
    """Makes "cuda" work: it is the machine's GPU, or else the stand-in."""
    if not torch.cuda.is_available():
        request.getfixturevalue("stand_in")
