"""What only a real GPU can show. Skipped without one."""

import numpy as np
import pytest
import torch

from raywm.algorithms.resources import ResourceSettings
from raywm.distributed.actors.placement import Layout
from raywm.distributed.actors.pool import RayPool
from raywm.models.graphs import Graphs
from raywm.rollouts.pool import LocalPool
from raywm.user_code import Code
from tests.algorithms.test_world_models import CHASE
from tests.control import build, single_threaded, step, tiny  # noqa: F401
from tests.distributed.actors.test_model_server import actions_taken
from tests.helpers import TESTS, held_out

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
FALLING = {"env_steps": [[46, 1e-3], [92, 1e-5]]}
LEARNERS = {
    "mppve": ("mppve", {}),
    "mppve with a rule": ("mppve", {"env": "Hopper-v5"}),
    "cem-rl": ("cem-rl", {}),
    "interleaved cem-rl": ("cem-rl", {"update_style": "td3_like"}),
    "sac": ("sac", {}),
    "td3": ("td3", {}),
    "sac on a schedule": ("sac", {"actor_lr": FALLING, "critic_lr": FALLING}),
    "categorical sac": ("sac", {"critic": {"kind": "categorical"}}),
}


def trained(name, device, precision):
    algorithm, changes = LEARNERS[name]
    return build(algorithm, steps=4, device=device, precision=precision, **changes)


@pytest.mark.parametrize("name", LEARNERS)
def test_a_gpu_learns_what_a_cpu_does(name):
    cpu, gpu = (trained(name, device, "fp32").actor_parameters() for device in ("cpu", "cuda"))
    start = build(LEARNERS[name][0], **LEARNERS[name][1]).actor_parameters()
    assert np.linalg.norm(gpu - cpu) < 0.02 * np.linalg.norm(cpu - start)


@pytest.mark.parametrize("name", LEARNERS)
def test_graphs_change_nothing_and_survive_a_load(name, monkeypatch):
    monkeypatch.setattr(Graphs, "enabled", True)
    recorded = trained(name, "cuda", "bf16")
    recorded.load(recorded.state())
    step(recorded)
    monkeypatch.setattr(Graphs, "enabled", False)
    eager = trained(name, "cuda", "bf16")
    step(eager)
    np.testing.assert_allclose(recorded.actor_parameters(), eager.actor_parameters(), atol=1e-6)


def test_a_gpu_server_gives_the_actions_of_local_models(shared_ray):
    code = Code.gather(TESTS, ["toys_pixels.py"])
    code.activate()
    pool = RayPool("test", Layout(1, servers=1, server_gpus=0.5), ResourceSettings(), code, overlap=True)
    try:
        np.testing.assert_allclose(actions_taken(pool), actions_taken(LocalPool()), atol=2e-3)
        assert shared_ray.get(pool.servers[0].report.remote())["device"] == "cuda"
    finally:
        pool.close()


def test_v_and_m_trained_on_a_gpu_teach_a_controller(launch, shared_ray):
    assert held_out(launch(CHASE, {"workers": 2, "resources.gpus": 0.5}))["mean"] > 17


@pytest.mark.parametrize("algorithm", ["mppve", "cem-rl"])
def test_a_launch_on_a_gpu_runs_to_its_end(algorithm, launch, shared_ray):
    run = launch(tiny(algorithm, "Pendulum-v1", workers=1, resources={"gpus": 0.5}))
    assert run.metrics["iteration"][-1].as_py() == 5
    assert np.isfinite(held_out(run, 2)["mean"])
