import pytest
import ray
import torch

import raywm
from raywm.distributed.actors.placement import Capacity, assigned_device, lay_out
from raywm.runs.loading import load_plan


def test_auto_shares_the_cores_and_the_driver_takes_none():
    settings = load_plan("swimmer-es").first
    layouts = [
        lay_out(settings, jobs, Capacity(16, 0, 0), trials) for jobs, trials in ((99, 1), (99, 3), (4, 1), (99, 40))
    ]
    assert [layout.workers for layout in layouts] == [16, 5, 4, 1]
    assert [bundle.get("CPU", 0) for bundle in layouts[2].bundles()] == [0, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("workers", "gpus", "servers"), [(8, 1, 1), (9, 1, 2), (200, 1, 8), (200, 0.25, 2), (2, 2, 2), (64, 0, 8)]
)
def test_servers_are_sized_by_the_workers(workers, gpus, servers):
    settings = load_plan(
        "hopper-mppve-paper", {"workers": workers, "resources.gpus": gpus, "inference": "server"}
    ).first
    layout = lay_out(settings, workers, Capacity(256, 2, 0), 1)
    assert layout.servers == servers
    assert sum(bundle.get("GPU", 0) for bundle in layout.bundles()) <= gpus + 1e-9


@pytest.mark.parametrize(("gpus", "servers"), [(0.5, 1), (1, 3), (2, None), (2, 4), (2, 3)])
def test_servers_are_spread_over_all_of_a_runs_gpus(gpus, servers):
    settings = load_plan("hopper-mppve-paper", {"resources": {"gpus": gpus, "model_servers": servers}}).first
    layout = lay_out(settings, 1, Capacity(4, 2, 2), 1)
    free, used = [1 - layout.learner_gpus, 1.0], set()
    for index in range(layout.servers):  # Ray gives a fraction the first GPU that has room for it.
        share = layout.server_options(index, None)["num_gpus"]
        card = next(card for card, room in enumerate(free) if room >= share - 1e-9)
        free[card] -= share
        used.add(card)
    assert (layout.servers, len(used)) == (servers or gpus, max(1, gpus))


@pytest.mark.parametrize(("cuda", "cause"), [(None, "built without CUDA"), ("13.0", "no usable driver")])
def test_a_granted_gpu_that_torch_cannot_use_is_an_error(monkeypatch, cuda, cause):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(ray, "get_gpu_ids", list)
    assert assigned_device() == "cpu"
    monkeypatch.setattr(ray, "get_gpu_ids", lambda: [0])
    with pytest.raises(raywm.RunError, match=cause):
        assigned_device()
