"""What a machine or cluster could give at most, and how a run's trials share it."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import ray
from ruamel.yaml import YAML, YAMLError

from raywm.actors.placement import Capacity, Layout, current_capacity, lay_out
from raywm.algorithms.experiment import Experiment
from raywm.stored import Tree

JOIN_SECONDS = 120  # that `workers: auto` waits for machines, before it does without them


def autoscaler_config() -> Tree:
    """`ray up` leaves its configuration on the head."""
    try:
        config = YAML(typ="safe").load(Path("~/ray_bootstrap_config.yaml").expanduser())
    except (OSError, YAMLError):
        return {}
    return config if isinstance(config, dict) and {"available_node_types", "head_node_type"} <= set(config) else {}


def most_capacity(now: Capacity, config: Tree) -> Capacity:
    """What is up now, or what the autoscaler may start if that is more."""
    if not config:
        return now
    kinds = config["available_node_types"]

    def most(resource: str) -> float:
        def each(kind: Tree) -> float:
            return kind.get("resources", {}).get(resource, 0)

        total, room = each(kinds[config["head_node_type"]]), config.get("max_workers", 0)
        for kind in sorted(kinds.values(), key=each, reverse=True):
            count = min(room, kind.get("max_workers", 0 if kind is kinds[config["head_node_type"]] else room))
            total, room = total + count * each(kind), room - count
        return total

    return Capacity(max(now.cpus, int(most("CPU"))), max(now.gpus, most("GPU")), now.head_gpus)


def await_machines(settings: Experiment, config: Tree, say: Callable[[str], None]) -> None:
    """`ray up` returns before one's own machines have joined, and only then is it known what they hold."""
    kinds = config.get("available_node_types", {}).values()
    expected = 1 + sum(kind.get("min_workers", 0) for kind in kinds if not kind.get("resources"))
    limit = min(settings.resources.wait, JOIN_SECONDS) if settings.workers == "auto" else settings.resources.wait
    deadline, said = time.monotonic() + limit, False
    # A lost machine counts as joined, or every launch would wait for it. Ray has no event for a new node.
    while (missing := expected - len({node["NodeManagerAddress"] for node in ray.nodes()})) > 0:
        now = current_capacity()
        if settings.workers != "auto" and settings.workers <= now.cpus and settings.resources.gpus <= now.gpus:
            return
        if time.monotonic() > deadline:
            return say(f"{missing} of the cluster's machines did not join. See why with: ray monitor CLUSTER.yaml")
        if not said:
            say(f"Waiting for {missing} of the cluster's machines to join, for up to {limit:g} s.")
            said = True
        time.sleep(1)


def share(settings: Experiment, jobs: int, capacity: Capacity, trials: int) -> tuple[Layout, int]:
    """Each trial's actors, and how many trials run at once. `auto` leaves alone the CPUs that other runs hold."""
    held = int(ray.cluster_resources().get("CPU", 0) - ray.available_resources().get("CPU", 0))
    if settings.workers == "auto" and 0 < held < capacity.cpus:
        capacity = replace(capacity, cpus=capacity.cpus - held)
    layout = lay_out(settings, jobs, capacity, trials)
    return layout, min(trials, capacity.cpus // layout.workers)
