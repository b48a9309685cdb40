"""Tiny experiments of the off-policy algorithms."""

import pytest

from raywm.algorithms.base import Host
from raywm.algorithms.registry import parse_experiment
from raywm.rollouts.pool import LocalPool, one_thread
from raywm.schedules import Clock

NETWORKS = {"policy": {"hidden": [16, 16]}, "critic": {"hidden": [16, 16]}, "batch_size": 32, "replay_size": 10_000}
SETTINGS = {
    "cem-rl": {**NETWORKS, "search": {"population": 4}, "n_grad": 2, "learning_starts": 0},
    "sac": {**NETWORKS, "random_steps": 46, "iteration_steps": 23},
    "td3": {**NETWORKS, "random_steps": 46, "iteration_steps": 23},
    "mppve": {
        **NETWORKS,
        "random_steps": 46,
        "refit_every": 23,
        "critic_updates": 2,
        "real_share": 0.25,
        "actor_batch_size": 32,
        "dynamics": {"hidden": [16, 16], "networks": 3, "elites": 2, "first_batches": 20, "batches": 5},
        "rollouts": {"starts": 200, "keep": 69, "length": {"env_steps": [[46, 1], [92, 3]]}},
    },
}


@pytest.fixture(autouse=True)
def single_threaded():
    """As in the trial loop. A module that imports this gets it for all its tests."""
    with one_thread():
        yield


def tiny(algorithm, env="Ledge", kwargs=None, **changes):
    """Groups are merged one level deep."""
    if isinstance(env, str):
        env = {"id": env if "-v" in env or ":" in env else f"tests.toys_control:{env}", "kwargs": kwargs or {}}
    base = {"algorithm": algorithm, "env": env, "workers": 0, "stop": {"iterations": 5}, "eval": {"episodes": 2}}
    base |= {"resources": {"threads": 1}, **SETTINGS[algorithm]}
    return base | {key: base.get(key, {}) | v if isinstance(v, dict) else v for key, v in changes.items()}


def build(*arguments, steps=0, device="cpu", **changes):
    settings = parse_experiment(tiny(*arguments, **changes))
    settings.size(settings.described)
    algorithm = settings.build(Host(LocalPool(), None, device))
    for _ in range(steps):
        step(algorithm)
    return algorithm


def step(algorithm):
    """One iteration, on a clock of real steps. Gives its counts and metrics."""
    steps = algorithm.real.steps if hasattr(algorithm, "real") else algorithm.steps
    done = algorithm.iterate(Clock(env_steps=steps))
    return vars(done) | done.metrics
