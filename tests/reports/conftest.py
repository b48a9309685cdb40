import json
import shutil

import pytest

import raywm
from raywm import stored
from raywm.algorithms.registry import parse_experiment
from raywm.runs.metrics import MetricsLog
from raywm.worlds.real import instances
from tests.helpers import TESTS, toy

CHASE = toy(
    algorithm="world-models",
    env={"id": "toys_pixels.py:Chase", "max_steps": 20},
    frames={"size": 16},
    collect={"episodes": 16},
    world_model={"latent": 4, "hidden": 16, "width": 8, "vae": {"batches": 20}, "memory": {"batches": 20}},
    world="dream",
    policy=None,
    stop={"iterations": 6},
    eval={"every": 1, "episodes": 2},
)


def edit(path, change):
    record = stored.read_json(path)
    change(record)
    stored.write_json(path, record)


@pytest.fixture(scope="package")
def train(tmp_path_factory):
    """Launches an experiment into a folder of that name. These runs outlive a test."""
    folder = tmp_path_factory.mktemp("mes essais é")
    for toys in TESTS.glob("toys*.py"):
        shutil.copy(toys, folder)

    def launch(name, experiment):
        (folder / f"{name}.yaml").write_text(json.dumps(experiment))
        return raywm.launch(folder / f"{name}.yaml", out=folder / name)

    yield launch
    instances.close_all()


@pytest.fixture(scope="package")
def chase(train):
    return train("chase", toy(env={"id": "toys_pixels.py:Chase", "max_steps": 20}, seeds=[0, 1], eval={"every": 1}))


@pytest.fixture(scope="package")
def dreamer(train):
    return train("dreamer", CHASE)


@pytest.fixture
def written(tmp_path):
    """Writes a run folder whose trials have the given (steps, return) points, so that results can be worked by hand."""

    def write(name, curves, states=None, **settings):
        folder = tmp_path / name
        folder.mkdir()
        stored.write_json(folder / "run.json", {"name": "study", "created": "today", "files": [], "versions": {}})
        for seed, points in curves.items():
            (trial := folder / "trials" / f"seed{seed}").mkdir(parents=True)
            experiment = parse_experiment(toy(env="Hopper-v5", policy=None, seed=seed)).dump()
            for key, value in settings.items():
                experiment[key] = experiment[key] | value if isinstance(value, dict) else value
            stored.write_json(trial / "trial.json", {"configuration": "", "values": {}, "experiment": experiment})
            log, row = MetricsLog(trial, 0), {}
            for iteration, (steps, value) in enumerate(points, 1):
                row = {"iteration": iteration, "env_steps": steps, "seconds": steps / 100, "eval_return": value}
                log.add(row | {"seconds_rollouts": 0.75, "sigma": 1 / iteration})
            log.close()
            status = {"state": (states or {}).get(seed, "done"), "reason": "env_steps", "error": "It broke."}
            stored.write_json(trial / "status.json", row | status)
        return folder

    return write
