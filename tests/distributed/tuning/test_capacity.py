from pathlib import Path

import pytest
from ruamel.yaml import YAML

import raywm
from raywm.algorithms.experiment import Sizing
from raywm.algorithms.resources import ResourceSettings
from raywm.distributed.actors.placement import HEAD, Capacity, Node
from raywm.distributed.tuning.capacity import most_capacity, share, with_declared_limits, without_other_runs
from raywm.runs.loading import load_plan
from tests.distributed.tuning.watching import Listener
from tests.helpers import TESTS, toy

GIB = 2**30
CLOUD, OWN = TESTS.parent / "cluster.yaml", TESTS.parent / "docs" / "own-machines.yaml"


def read(path: Path):
    return YAML(typ="safe").load(path)


@pytest.mark.parametrize("path", [CLOUD, OWN])
def test_the_cluster_files_pass_rays_schema(path):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(read(path))
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert "--dashboard-host" not in str(config["head_start_ray_commands"])
    assert all((TESTS.parent / source).exists() for source in config["file_mounts"].values())


def test_the_cluster_files_set_nodes_up_alike():
    assert all(read(CLOUD)[key] == read(OWN)[key] for key in ("file_mounts", "setup_commands"))


def test_setting_a_node_up_asks_nothing_and_installs_cuda_only_for_a_gpu():
    commands = read(CLOUD)["setup_commands"]
    apt = [command for command in commands if "apt-get" in command]
    assert apt and all(command.startswith("sudo -n env DEBIAN_FRONTEND=noninteractive ") for command in apt)
    (install,) = [command for command in commands if "--editable" in command]
    assert "--torch-backend auto" in install


def test_kuberays_autoscaler_reads_the_manifest_and_grows_as_far_as_it_declares():
    import ray
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    manifest = read(TESTS.parent / "examples" / "kuberay.yaml")
    most = most_capacity(Capacity(0, 0, 0), _derive_autoscaling_config_from_ray_cr(manifest))
    (head,) = manifest["spec"]["headGroupSpec"]["template"]["spec"]["containers"]
    declared = {variable["name"]: int(variable["value"]) for variable in head["env"]}
    assert (declared["RAYWM_MAX_CPUS"], declared["RAYWM_MAX_GPUS"]) == (most.cpus, most.gpus)
    assert manifest["spec"]["rayVersion"] == ray.__version__
    assert manifest["spec"]["authOptions"] == {"mode": "token"}  # This Ray's default, which needs KubeRay's token.


def test_the_manifests_pods_pass_the_schema_of_kubernetes():
    import kubernetes_validate

    def check(template):
        pod = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "ray"}, "template": template}
        kubernetes_validate.validate(pod, "1.33", strict=True)

    spec = read(TESTS.parent / "examples" / "kuberay.yaml")["spec"]
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        check(group["template"])
        assert all(isinstance(value, str) for value in group["rayStartParams"].values())
    with pytest.raises(kubernetes_validate.ValidationError, match="limit"):
        check({"spec": {"containers": [{"name": "ray", "resources": {"limit": {}}}]}})


def test_capacity_counts_what_the_autoscaler_may_start():
    config, nothing = read(CLOUD), Capacity(0, 0, 0)
    assert most_capacity(nothing, config) == Capacity(256, 2, 0)
    assert most_capacity(nothing, config | {"max_workers": 1}) == Capacity(16, 1, 0)
    assert most_capacity(Capacity(300, 4, 1), config) == Capacity(300, 4, 1)


def test_a_request_that_can_never_be_met_leaves_no_run(shared_ray, launch, tmp_path):
    with pytest.raises(raywm.InputError, match=r"wants 5 CPUs; 4 are available.*resources\.max_cpus"):
        launch(toy(workers=5))
    assert not (tmp_path / "run0").exists()


@pytest.mark.parametrize("promise", ["ray up", "setting"])
def test_the_wait_for_an_autoscaler_is_shown_and_bounded(shared_ray, write, tmp_path, monkeypatch, promise):
    resources = {"wait": 1}
    if promise == "ray up":
        (tmp_path / "ray_bootstrap_config.yaml").write_text(CLOUD.read_text())
        monkeypatch.setenv("HOME", str(tmp_path))
    else:
        resources["max_cpus"] = 64
    listener = Listener()
    with pytest.raises(raywm.RunError, match="did not provide 40 workers within 1 s"):
        raywm.launch(write(toy(workers=40, resources=resources)), out=tmp_path / "run", progress=listener)
    assert any("autoscaler" in line for line in listener.said)
    assert any("Waiting" in line for line in listener.said)


def cluster(head, *workers):
    nodes = (head, *workers)
    return Capacity(sum(node.cpus for node in nodes), sum(node.gpus for node in nodes), head.gpus, nodes)


def shared(name, capacity, trials=1, jobs=100, memory=0, **overrides):
    return share(load_plan(name, overrides).first, Sizing(1, jobs, 1, memory), capacity, trials)


def test_auto_shares_the_free_cpus_among_trials(monkeypatch):
    monkeypatch.setattr("ray.cluster_resources", lambda: {"CPU": 4})

    def shares(trials, jobs=100, free=4):
        monkeypatch.setattr("ray.available_resources", lambda: {"CPU": free})
        chosen = shared("swimmer-es", without_other_runs(cluster(Node(4))), trials, jobs)
        return chosen.layout.workers, chosen.at_once

    assert [shares(1), shares(2), shares(9), shares(1, jobs=3)] == [(4, 1), (2, 2), (1, 4), (3, 1)]
    assert [shares(1, free=3), shares(1, free=0)] == [(3, 1), (4, 1)]  # With none free, it waits for all.


def test_auto_starts_no_more_than_the_memory_holds():
    small = cluster(Node(64, memory=2 * GIB))
    alone, many = shared("swimmer-es", small), shared("swimmer-es", small, trials=20)
    assert (alone.layout.workers, alone.short_of_memory) == (7, True)
    assert (many.layout.workers, many.at_once, many.short_of_memory) == (1, 4, True)
    assert shared("swimmer-es", small, workers=30).layout.workers == 30
    assert not shared("swimmer-es", cluster(Node(64, memory=64 * GIB))).short_of_memory


def test_on_a_cluster_a_learner_reserves_its_cpus_and_memory_on_any_node():
    nodes = cluster(Node(0, memory=8 * GIB), Node(16, memory=32 * GIB), Node(16, memory=32 * GIB))
    chosen = shared("halfcheetah-cem-rl-paper", nodes, trials=8, memory=GIB, **{"resources.threads": 3})
    assert (chosen.layout.remote_learner, chosen.layout.workers, chosen.at_once) == (True, 4, 8)
    assert chosen.layout.bundles() == [{HEAD: 0.001}, {"CPU": 1}, {"CPU": 3, "memory": GIB}]


def test_a_head_with_a_gpu_does_not_get_every_learner():
    nodes = cluster(Node(4, gpus=1), Node(4, gpus=1))
    layout = shared("halfcheetah-cem-rl-paper", nodes, trials=2, **{"resources": {"gpus": 1, "threads": 2}}).layout
    assert layout.bundles() == [{HEAD: 0.001}, {"CPU": 1}, {"CPU": 1}, {"CPU": 2, "GPU": 1}]


def test_a_learner_asks_for_no_more_than_some_node_has():
    cloud = most_capacity(cluster(Node(0, memory=8 * GIB)), read(CLOUD))
    on_gpu = shared("halfcheetah-cem-rl-paper", cloud, memory=GIB, **{"resources": {"gpus": 1, "threads": 4}}).layout
    assert on_gpu.bundles()[-1] == {"GPU": 1}  # The GPU nodes offer no CPUs, and their memory is not known.
    laptop = shared(
        "halfcheetah-cem-rl-paper", cluster(Node(2, memory=4 * GIB)), memory=5 * GIB, **{"resources.threads": 4}
    )
    assert not laptop.layout.remote_learner
    assert laptop.layout.bundles() == [{HEAD: 0.001}, {"CPU": 2, "memory": 4 * GIB}]


def test_a_cluster_may_say_how_far_it_grows(monkeypatch):
    monkeypatch.setenv("RAYWM_MAX_CPUS", "128")
    assert with_declared_limits(cluster(Node(0)), ResourceSettings(max_gpus=2)) == Capacity(128, 2, 0)
    assert with_declared_limits(cluster(Node(0)), ResourceSettings(max_cpus=8)) == Capacity(8, 0, 0)
    monkeypatch.setenv("RAYWM_MAX_CPUS", "many")
    with pytest.raises(raywm.InputError, match="RAYWM_MAX_CPUS"):
        with_declared_limits(cluster(Node(0)), ResourceSettings())
