"""Logs of random play in the toy environments, and the smallest experiments that learn from them alone."""

import numpy as np

import raywm
from benchmarks.from_logs import episodes
from raywm.reports.steps import recording
from tests.toys_control import Ledge
from tests.toys_pixels import Chase

_COMMON = {"workers": 0, "resources": {"threads": 1}, "eval": {"every": 1, "episodes": 4}}


def record_ledge(path, steps=400):
    with recording(path) as recorded:
        env = recorded(Ledge())
        list(episodes(env, lambda _: env.action_space.sample(), steps, seed=0))
    return str(path)


def record_chase(folder, steps=400):
    env = Chase()
    rng = np.random.default_rng(0)
    played = episodes(env, lambda _: rng.choice(np.float32([-1, 0, 1]), 1), steps, seed=0)
    return str(raywm.write_episodes(folder, played, (env.observation_space, env.action_space), {"size": 14}))


def from_vectors(data, iterations=2, batches=100):
    networks = {"policy": {"hidden": [16]}, "critic": {"hidden": [16]}, "batch_size": 16, "unroll": {"steps": 2}}
    dynamics = {"hidden": [16], "networks": 3, "elites": 2, "first_batches": batches, "batch_size": 32, "lr": 2e-2}
    return {
        "algorithm": "mppve",
        "data": data,
        "stop": {"iterations": iterations},
        "dynamics": dynamics,
        **networks,
        **_COMMON,
    }


def from_frames(data, iterations=5, batches=5):
    fits = {"vae": {"batches": batches, "batch": 16, "learning_rate": 1e-2}, "memory": {"batches": batches, "batch": 8}}
    model = {"latent": 4, "hidden": 16, "width": 8, "mixtures": 2, **fits}
    search = {"search": {"population": 16, "sigma": 0.1, "learning_rate": 0.05}, "episodes": 4}
    return {
        "algorithm": "world-models",
        "data": data,
        "stop": {"iterations": iterations},
        "world_model": model,
        **search,
        **_COMMON,
    }
