"""How many actors a trial gets, and the placement group that holds them."""

import math
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from raywm.algorithms.experiment import Experiment
from raywm.errors import InputError

HEAD = "node:__internal_head__"
Bundle = dict[str, float]


@dataclass(frozen=True)
class Capacity:
    cpus: int
    gpus: float
    head_gpus: float


@dataclass(frozen=True)
class Layout:
    """One trial's actors. Bundle 0 is its driver, which takes no CPU; then workers, servers and a remote learner."""

    workers: int
    servers: int = 0
    server_gpus: float = 0.0  # each
    learner_gpus: float = 0.0
    remote_learner: bool = False  # the head has no GPU, so the algorithm runs in an actor on a node that has

    def bundles(self) -> list[Bundle]:
        # On the head, the driver needs no shared disk and outlives any worker node.
        driver: Bundle = {HEAD: 0.001} | (
            {"GPU": self.learner_gpus} if self.learner_gpus and not self.remote_learner else {}
        )
        server: Bundle = {"GPU": self.server_gpus} if self.server_gpus else {HEAD: 0.001}
        learner = [{"GPU": self.learner_gpus}] if self.remote_learner else []
        return [driver, *[{"CPU": 1.0}] * self.workers, *[server] * self.servers, *learner]

    def options(self, bundle: int, group: Any) -> dict[str, Any]:
        """Ray's options for the actor of a bundle. Outside Tune there may be no group, and Ray then places it."""
        wants = self.bundles()[bundle]
        options: dict[str, Any] = {"num_cpus": wants.get("CPU", 0), "num_gpus": wants.get("GPU", 0)}
        if group is not None:
            options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(group, bundle)
        return options


def lay_out(settings: Experiment, jobs: int, capacity: Capacity, trials: int) -> Layout:
    """Refuses what the machine or cluster can never give, which Tune would wait for without end."""
    wanted, gpus = settings.workers, settings.resources.gpus
    if gpus > capacity.gpus:
        raise InputError(
            f"wants {gpus:g} GPUs; {capacity.gpus:g} are available. Lower it, or remove it.", "resources.gpus"
        )
    if (1 if wanted == "auto" else wanted) > capacity.cpus:
        raise InputError(f"wants {wanted} CPUs; {capacity.cpus} are available. Lower it, or use auto.", "workers")
    at_once = min(trials, int(capacity.gpus / gpus)) if gpus else trials
    workers = max(1, min(jobs, capacity.cpus // at_once)) if wanted == "auto" else wanted
    servers = (settings.resources.model_servers or max(1, math.ceil(gpus))) if settings.uses_servers else 0
    if not gpus:
        return Layout(workers, servers)
    # The learner takes a sliver beside the servers. A fraction cannot span GPUs, so shares are cut GPU by GPU,
    # and each is made too large for one more to fit, which spreads the servers over all of them.
    cards = math.ceil(gpus)
    learner = 0.01 * min(gpus, 1) if servers else min(gpus, 1)
    each = (gpus / cards - learner) / math.ceil(servers / cards) if servers else 0.0
    return Layout(workers, servers, math.floor(each * 1e4) / 1e4, round(learner, 4), not capacity.head_gpus)


def current_capacity() -> Capacity:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    head_gpus = sum(node.get("GPU", 0) for node in nodes if HEAD in node)
    return Capacity(
        sum(int(node.get("CPU", 0)) for node in nodes), sum(node.get("GPU", 0) for node in nodes), head_gpus
    )


def assigned_device() -> str:
    """Ray may grant a GPU that torch cannot use, so both must agree."""
    if not ray.get_gpu_ids():
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"
