"""Every algorithm ends with the same policy on any number of workers, also if one is killed in the middle of a job."""

import os
from unittest import mock

import pytest

from raywm.algorithms.base import Host
from raywm.algorithms.registry import ALGORITHMS, parse_experiment
from raywm.algorithms.resources import ResourceSettings
from raywm.data.store import Store
from raywm.distributed.actors.placement import Layout
from raywm.distributed.actors.pool import RayPool
from raywm.rollouts.pool import LocalPool, one_thread
from raywm.schedules import Clock
from raywm.user_code import Code
from tests.control import SETTINGS

PENDULUM = {"id": "Pendulum-v1", "max_steps": 9}
LIVE = PENDULUM | {"lockstep": True}  # Live episodes then run in the worker itself, and not in a child of it.
EXPERIMENTS = {
    "es": {"env": PENDULUM, "search": {"method": "openes", "population": 10}, "episodes": 2},
    "es-maml": {
        "env": {"id": "raywm.worlds.navigation:Navigation", "max_steps": 5},
        "search": {"population": 6},
        "adapt": {"queries": 2},
    },
    "world-models": {
        "env": {"id": "tests.toys_pixels:Chase", "max_steps": 8},
        "frames": {"size": 16},
        "collect": {"episodes": 10},
        "world_model": {"latent": 2, "hidden": 4, "width": 2, "vae": {"batches": 2}, "memory": {"batches": 2}},
        "search": {"population": 6},
        "episodes": 1,
    },
    "ppo": {"env": LIVE, "envs": 6, "block": 1, "segment_steps": 7, "lag": 1},
    "cem-rl": SETTINGS["cem-rl"] | {"env": PENDULUM},
    **{name: SETTINGS[name] | {"env": LIVE, "envs": 6} for name in ("sac", "td3", "mppve")},
}


@pytest.fixture(scope="module")
def pools(shared_ray):
    """Their workers claim no CPU, as there are more of them than the tests' Ray has."""
    with mock.patch.object(Layout, "worker_options", return_value={"num_cpus": 0}):
        pools = [RayPool(f"pool{count}", Layout(count), ResourceSettings(), Code()) for count in (1, 2, 5)]
        yield pools
        for pool in pools:
            pool.close()


def train(settings, pool, folder):
    with one_thread():
        algorithm = settings.build(Host(pool, Store(folder)))
        algorithm.start()
        steps = 0
        for iteration in range(6):
            steps += algorithm.iterate(Clock(iteration, steps)).env_steps
        algorithm.finish()
        return steps, algorithm.policy().to_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("name", ALGORITHMS)
def test_on_0_1_2_and_5_workers_and_through_a_killed_one(name, pools, tmp_path):
    trigger = tmp_path / "trigger"
    deadly = {"id": "tests.toys:Deadly", "kwargs": {"trigger": str(trigger), "spared": os.getpid()}}
    given = EXPERIMENTS[name] | {"algorithm": name, "stop": {"iterations": 6}, "resources": {"threads": 1}}
    settings = parse_experiment(given | {"env": given["env"] | {"wrappers": [deadly]}}, read_inputs=True)
    expected = train(settings, LocalPool(), tmp_path / "0")
    for pool in pools:
        if pool.workers == 2:
            trigger.touch()
        assert train(settings, pool, tmp_path / str(pool.workers)) == expected
    assert not trigger.exists()
