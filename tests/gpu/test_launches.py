"""Whole runs that are granted a GPU. Those on Ray need a real one, since the stand-in lives in one thread."""

import numpy as np
import pytest
import torch

pytest.importorskip("ray")  # It stands for all that a launch needs.

import raywm
from raywm.models.world_model import WorldModel
from raywm.runs.loading import load_plan
from tests.algorithms.test_world_models import CHASE, TINY
from tests.algorithms.tiny import tiny
from tests.helpers import column, held_out

on_ray = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*does no better")
def test_without_workers_v_and_m_never_run_on_the_cpu(gpu, launch, monkeypatch):
    monkeypatch.setattr("raywm.distributed.tuning.on_ray._require_here", lambda settings: None)
    devices = set()
    mixed = WorldModel.mixed

    def noting(model):
        devices.add(model.device)
        return mixed(model)

    monkeypatch.setattr(WorldModel, "mixed", noting)
    run = launch(CHASE, TINY | {"resources.gpus": 1, "policy.normalise": True})
    assert devices == {"cuda"}
    assert np.isfinite([*column(run, "dream_return"), *column(run, "eval_return")]).all()


@pytest.mark.parametrize(
    ("name", "changes"),
    [("hopper-sac", {}), ("takecover-dream", {"workers": 0}), ("hopper-mppve-paper", {"inference": "local"})],
)
def test_a_second_gpu_that_would_be_idle_is_refused(name, changes):
    with pytest.raises(raywm.InputError, match=r"resources\.gpus.*use one GPU"):
        load_plan(name, changes | {"resources.gpus": 2})


@pytest.mark.parametrize(
    ("changes", "block"), [({}, 1536), ({"resources.gpus": 2}, 768), ({"inference": "local"}, 256)]
)
def test_each_gpu_gets_its_share_of_a_generations_dreams_at_once(changes, block):
    settings = load_plan(
        "takecover-dream", {"resources.gpus": 1, "learner": "search", "search.population": 96} | changes
    ).first
    assert settings.evolution_block == block
    assert ("only fits V and M" in (settings._gpu_note() or "")) == ("inference" in changes)


def test_plain_cem_says_that_it_leaves_its_gpu_idle():
    settings = load_plan("pendulum-cem-rl", {"resources.gpus": 1, "n_grad": 0}).first
    assert "GPU is idle" in settings.size(settings.described).notes[0]


@on_ray
def test_v_and_m_trained_and_served_on_a_gpu_teach_a_controller(launch, shared_ray):
    assert held_out(launch(CHASE, {"workers": 2, "resources.gpus": 0.5}))["mean"] > 17


@on_ray
@pytest.mark.parametrize(("algorithm", "inference"), [("mppve", "auto"), ("mppve", "server"), ("cem-rl", "auto")])
def test_a_launch_on_a_gpu_runs_to_its_end(algorithm, inference, launch, shared_ray):
    run = launch(
        tiny(algorithm, {"id": "Pendulum-v1", "max_steps": 20}, workers=1, inference=inference, resources={"gpus": 0.5})
    )
    assert run.metrics["iteration"][-1].as_py() == 4
    assert np.isfinite(held_out(run, 2)["mean"])
