import gc
import itertools
import json
import os
import shutil
from dataclasses import replace

import pytest
from hypothesis import settings

import raywm
from raywm.experiments import plan
from raywm.process import replaced
from raywm.worlds.real import instances
from raywm.worlds.real.rehearsal import rehearse
from tests.helpers import TESTS

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_process_group_cleanup_enabled="1"
)


def pytest_collection_finish():
    """A launch may collect garbage, and need not go through all that the tests' modules have imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def rehearse_once():
    """The check's two forks cost more than a toy run, so a toy that passed without a word is not played again."""
    passed = {}

    def remembering(envs, code, *limits):
        key = repr((envs, code.digests, limits))
        if key in passed:
            return replace(passed[key], code=code)
        found = rehearse(envs, code, *limits)
        if not found.notes and found.code.files == code.files and all(name.startswith("toys") for name in code.files):
            passed[key] = found
        return found

    return remembering


@pytest.fixture(autouse=True)
def _toys_are_checked_once(rehearse_once):
    with replaced(plan, rehearse=rehearse_once):
        yield


@pytest.fixture(autouse=True)
def _closed_environments():
    yield
    instances.close_all()


@pytest.fixture(scope="session")
def shared_ray():
    """One Ray for all tests, with logical CPUs and GPUs whatever the machine has."""
    import ray

    ray.init("local", num_cpus=4, num_gpus=2, include_dashboard=False, log_to_driver=False)
    yield ray
    ray.shutdown()


@pytest.fixture
def write(tmp_path):
    """Saves an experiment (text or a dict) in a folder that also holds the toy environments."""
    folder = tmp_path / "my project"
    folder.mkdir()
    for toys in TESTS.glob("toys*.py"):
        shutil.copy(toys, folder)

    def save(experiment, name="experiment.yaml"):
        (folder / name).write_text(experiment if isinstance(experiment, str) else json.dumps(experiment, indent=1))
        return folder / name

    return save


@pytest.fixture
def launch(write, tmp_path):
    """Runs an experiment dict into tmp_path/run0, run1 and so on."""
    count = itertools.count()
    return lambda experiment, overrides=None: raywm.launch(write(experiment), overrides, tmp_path / f"run{next(count)}")
