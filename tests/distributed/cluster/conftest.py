import json
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.distributed.cluster.network import Network
from tests.helpers import TESTS


@pytest.fixture(scope="session")
def network():
    """A cluster that the real `ray up` has started, and that `ray down` must end."""
    with tempfile.TemporaryDirectory(prefix="raywm-cluster-") as base:
        network = Network(Path(base))
        try:
            for machine in network.machines.values():
                network.boot(machine)
            network.ray_up()
            yield network
            network.laptop.run("ray", "down", "-y", "cluster.yaml")
            assert "ray up cluster.yaml" in network.raywm("status", "runs/es", status=2)
        finally:
            network.close()


@pytest.fixture
def save(network):
    """Puts an experiment on the laptop, beside the toy environments, and gives its path from the laptop's home."""
    (folder := network.laptop.home / "my project").mkdir(exist_ok=True)
    for toys in TESTS.glob("toys*.py"):
        shutil.copy(toys, folder)

    def write(name, experiment):
        (folder / f"{name}.yaml").write_text(json.dumps(experiment, indent=1))
        return f"my project/{name}.yaml"

    return write


@pytest.fixture
def gate(network):
    """The file that holds up `toys_gated.py:Gated`. All machines see it, and it says who plays."""
    (path := network.base / "gate").touch()
    yield path
    path.unlink(missing_ok=True)
