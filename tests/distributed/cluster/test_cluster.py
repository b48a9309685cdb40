"""From the laptop, on a cluster that `ray up` started."""

import json
import re

import numpy as np
import pytest

import raywm
from raywm import stored
from tests.distributed.cluster.network import finish
from tests.distributed.tuning.watching import until
from tests.helpers import toy

pytestmark = pytest.mark.cluster

_SMALL = {"policy": {"hidden": [8]}, "critic": {"hidden": [8]}, "batch_size": 16, "stop": {"iterations": 2}}
_REACH = {"env": {"id": "toys.py:Reach", "max_steps": 20}, "eval": {"episodes": 2}, "resources": {"threads": 1}}
BRIEF = {
    "es": toy(),
    "es-maml": toy(
        algorithm="es-maml",
        env={"id": "raywm.worlds.navigation:Navigation", "max_steps": 10},
        adapt={"queries": 4},
        stop={"iterations": 2},
    ),
    "world-models": {
        **_REACH,
        "algorithm": "world-models",
        "env": {"id": "toys_pixels.py:Chase", "max_steps": 20},
        "frames": {"size": 16},
        "collect": {"episodes": 6},
        "world_model": {
            "latent": 4,
            "width": 4,
            "hidden": 8,
            "vae": {"batches": 5, "batch": 8},
            "memory": {"batches": 5, "batch": 4, "sequence": 8},
        },
        "search": {"method": "cma", "population": 4},
        "stop": {"iterations": 8},
    },
    "cem-rl": {**_REACH, **_SMALL, "algorithm": "cem-rl", "learning_starts": 100},
    "mppve": {
        **_REACH,
        **_SMALL,
        "algorithm": "mppve",
        "random_steps": 100,
        "refit_every": 20,
        "critic_updates": 1,
        "actor_batch_size": 12,
        "dynamics": {"hidden": [8], "networks": 2, "elites": 2, "first_batches": 5, "batches": 5, "batch_size": 16},
        "rollouts": {"starts": 64},
        "stop": {"env_steps": 140},
    },
}


def gated(gate, **changes):
    env = {"id": "toys_gated.py:Gated", "max_steps": 20, "kwargs": {"gate": str(gate), "seconds": 1}}
    return toy(env=env, **changes)


def players(gate):
    """The machines that have begun an episode since the gate was last emptied."""
    return {line.split()[0] for line in gate.read_text().splitlines()}


def pulled(network, name):
    network.raywm("pull", f"runs/{name}")
    return raywm.open_run(network.laptop.home / "runs" / name)


def assert_equals_a_local_run(network, run, experiment, tmp_path, **overrides):
    here = raywm.launch(network.laptop.home / experiment, {"workers": 0, **overrides}, tmp_path / "here")
    np.testing.assert_equal(*(stored.unpack("policy", each.policy("last").to_bytes(), each) for each in (run, here)))


@pytest.mark.parametrize("algorithm", BRIEF)
def test_each_algorithm_gives_the_policy_of_a_local_run(network, save, tmp_path, algorithm):
    experiment = save(algorithm, BRIEF[algorithm])
    shown = network.raywm("launch", experiment, "workers=2")  # the first has to wait for the machines to join
    assert f"raywm pull runs/{algorithm} --cluster cluster.yaml" in shown
    assert "Ray dashboard: http://127.0.0.1:" in shown
    assert_equals_a_local_run(network, pulled(network, algorithm), experiment, tmp_path)


def test_a_lost_worker_node_costs_nothing_and_is_used_again(network, save, gate, tmp_path):
    experiment = save("lossy", gated(gate, workers="auto", stop={"iterations": 100}))
    launching = network.laptop.start("raywm", "launch", experiment, "--cluster", "cluster.yaml")
    until(lambda: {"worker1", "worker2"} <= players(gate))
    lost = network.workers[1]
    lost.power_off()
    network.boot(lost)  # with no Ray on it, until the autoscaler has missed it
    gate.write_text("")
    until(lambda: "worker1" in players(gate))
    until(lambda: "worker2" in players(gate), 600)
    gate.unlink()
    assert "Rollout workers for each trial: 2" in finish(launching)
    run = pulled(network, "lossy")
    assert run.metrics["worker_restarts"][-1].as_py() >= 1
    assert_equals_a_local_run(network, run, experiment, tmp_path)


def test_typed_text_is_not_shell_and_a_failure_is_not_success(network, save):
    text = 'it\'s $(touch x); `touch x` "é" ${HOME}'
    home = network.base / "home"  # Each machine sees its own there.
    env = {"id": "toys.py:Faulty", "max_steps": 20, "kwargs": {"fault": "raise", "armed": str(home / "armed")}}
    (network.head.home / "armed").touch()
    experiment = save(text, toy(env=env))
    shown = network.raywm("launch", experiment, f"env.kwargs.log={json.dumps(str(home / text))}", status=1)
    assert "the gearbox fell off" in shown
    assert (network.head.home / "runs" / text / "run.json").exists()
    assert (network.head.home / text).read_text().startswith("opened")
    assert not list(network.base.rglob("x"))


def test_bad_input_is_refused_with_its_remedy(network, save):
    experiment = save("refused", toy(workers=2))
    for arguments, variables, remedy in [
        (["workers=3"], {}, "wants 3 CPUs; 2 are available"),
        (["--out", "/proc/run"], {}, "cannot write to /proc/run"),
        ([], {"RAY_AUTH_TOKEN_PATH": "absent"}, "wants a token"),
        ([], {"RAY_AUTH_TOKEN": "0" * 64}, "refused this machine's token"),
    ]:
        assert remedy in network.raywm("launch", experiment, *arguments, status=2, **variables)
    assert not (network.head.home / "runs" / "refused").exists()


def test_on_the_head_a_plain_launch_finds_the_cluster(network, save, gate):
    for toys in (network.laptop.home / "my project").glob("toys*.py"):
        (network.head.home / toys.name).write_bytes(toys.read_bytes())
    (network.head.home / "plain.yaml").write_text(json.dumps(gated(gate, workers=2, stop={"iterations": 1})))
    network.head.run("raywm", "launch", "plain.yaml")
    assert {"worker1", "worker2"} <= players(gate)


def test_a_run_outlives_the_laptop_and_the_head(network, save, gate, tmp_path):
    experiment = save("long", gated(gate, workers=2, stop={"iterations": 10_000}, checkpoint={"every": 0}))
    on_head = network.head.home / "runs" / "long"

    def iteration():
        return raywm.open_run(on_head).trial().status().iteration

    def state():
        return json.loads(network.raywm("status", "runs/long", "--json"))["trials"][0]["state"]

    following = network.laptop.start("sh", "-c", 'echo $$; exec raywm launch "$0" --cluster cluster.yaml', experiment)
    pid = following.stdout.readline().strip()
    assert any("Rollout workers" in line for line in following.stdout)
    network.laptop.run("sh", "-c", f"kill -9 {int(pid)}")
    following.communicate()
    until(lambda: iteration() > 0)
    assert state() == "running"
    assert "raywm resume runs/long --cluster cluster.yaml" in network.raywm("stop", "runs/long")
    assert re.search(r"seed0 +stopped", network.raywm("logs", "runs/long", "--follow", status=130))

    stopped_at = iteration()
    assert "raywm stop runs/long" in network.raywm("resume", "runs/long", "--detach")
    until(lambda: iteration() > stopped_at)
    network.head.power_off()
    assert "ray up cluster.yaml" in network.raywm("status", "runs/long", status=2)
    gate.unlink()
    network.boot(network.head)
    network.ray_up()
    assert state() == "stopped"
    iterations = iteration() + 3
    assert "Resumed from the checkpoint" in network.raywm("resume", "runs/long", f"stop.iterations={iterations}")
    run = pulled(network, "long")
    assert_equals_a_local_run(network, run, experiment, tmp_path, **{"stop.iterations": iterations})
