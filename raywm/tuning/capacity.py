"""What a machine or cluster could give at most."""

from pathlib import Path

from ruamel.yaml import YAML

from raywm.actors.placement import Capacity, current_capacity


def cluster_capacity() -> Capacity:
    """What is up now, or what the autoscaler may start if that is more."""
    now = current_capacity()
    try:  # `ray up` leaves its configuration on the head
        config = YAML(typ="safe").load(Path("~/ray_bootstrap_config.yaml").expanduser())
        kinds = dict(config["available_node_types"])
        head = kinds.pop(config["head_node_type"]).get("resources", {})
    except (OSError, KeyError, TypeError):
        return now

    def most(resource: str) -> float:
        total, room = head.get(resource, 0), config.get("max_workers", 0)
        for kind in sorted(kinds.values(), key=lambda kind: -kind.get("resources", {}).get(resource, 0)):
            count = min(room, kind.get("max_workers", room))
            total, room = total + count * kind.get("resources", {}).get(resource, 0), room - count
        return total

    return Capacity(max(now.cpus, int(most("CPU"))), max(now.gpus, most("GPU")), now.head_gpus)
