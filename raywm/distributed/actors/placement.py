"""How many actors a trial gets, and the placement group that holds them."""

import math
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from raywm import machine
from raywm.algorithms.experiment import Experiment
from raywm.errors import InputError

HEAD = "node:__internal_head__"
WORKERS_PER_SERVER = 8
SERVERS_PER_GPU = 8  # Each is a process with a CUDA context of its own, which takes about half a gigabyte.
# A worker leaves a sliver of its bundle's CPU, on which a learner can start again when its own node is lost.
SPARE_CPU = 0.01
Bundle = dict[str, float]
Options = dict[str, Any]


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: float = 0.0
    memory: int = 0  # In bytes, and 0 if it is not known.

    @classmethod
    def offering(cls, resources: dict[str, float]) -> "Node":
        return cls(int(resources.get("CPU", 0)), resources.get("GPU", 0), int(resources.get("memory", 0)))


@dataclass(frozen=True)
class Capacity:
    cpus: int
    gpus: float
    head_gpus: float
    nodes: tuple[Node, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Layout:
    """One trial's actors. Bundle 0 is its driver; then come workers, servers on GPUs, and the learner.

    A learner and the workers take turns, so the first workers run on the CPUs of the learner's bundle.
    """

    workers: int
    servers: int = 0
    server_gpus: float = 0.0  # Of each server.
    learner_gpus: float = 0.0
    remote_learner: bool = False  # The algorithm runs in an actor on any node, and not in the driver.
    learner_cpus: int = 0
    learner_memory: int = 0
    prefer_faster: bool = False  # A worker runs a model itself when that is faster than asking a server.

    @property
    def cpus(self) -> int:
        return max(self.workers, self.learner_cpus)

    def bundles(self) -> list[Bundle]:
        # On the head, the driver needs no shared disk and outlives any worker node.
        driver: Bundle = {HEAD: 0.001}
        learner: Bundle = {"CPU": self.learner_cpus, "memory": self.learner_memory}
        (learner if self.remote_learner else driver)["GPU"] = self.learner_gpus
        workers: list[Bundle] = [{"CPU": 1.0}] * self._lone_workers
        servers: list[Bundle] = [{"GPU": self.server_gpus}] * self.servers
        wanted = [driver, *workers, *servers, learner]
        return [{name: amount for name, amount in each.items() if amount} for each in wanted if any(each.values())]

    def worker_options(self, index: int, group: Any) -> Options:
        return _in_bundle(group, self._worker_bundle(index), num_cpus=1 - SPARE_CPU if group else 1)

    def server_options(self, index: int, group: Any) -> Options:
        if self.server_gpus:
            return _in_bundle(group, 1 + self._lone_workers + index, num_gpus=self.server_gpus)
        # Without GPUs the first server is on the head, which no loss of a node takes, and the others are by workers.
        return _in_bundle(group, self._worker_bundle(index * self.workers // self.servers) if index else 0)

    def learner_options(self, group: Any, lost_before: bool = False) -> Options:
        if lost_before and not self.learner_gpus:
            # The cluster may never have room for the lost bundle again, so any bundle with a CPU will do.
            return _in_bundle(group, -1, num_cpus=SPARE_CPU)
        return _in_bundle(group, len(self.bundles()) - 1, num_gpus=self.learner_gpus)

    def beside_driver(self, group: Any) -> Options:
        return _in_bundle(group, 0)

    @property
    def _lone_workers(self) -> int:
        return max(0, self.workers - self.learner_cpus)

    def _worker_bundle(self, index: int) -> int:
        if index >= self.learner_cpus:
            return 1 + index - self.learner_cpus
        return len(self.bundles()) - 1


def _in_bundle(group: Any, bundle: int, num_cpus: float = 0, num_gpus: float = 0) -> Options:
    """Outside Tune there may be no group, and Ray then places the actor."""
    options: Options = {"num_cpus": num_cpus, "num_gpus": num_gpus}
    if group is not None:
        options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(group, bundle)
    return options


def lay_out(settings: Experiment, jobs: int, capacity: Capacity, trials: int) -> Layout:
    """Refuses what the machine or cluster can never give, which Tune would wait for without end."""
    gpus = settings.resources.gpus
    if gpus > capacity.gpus:
        raise InputError(
            f"wants {gpus:g} GPUs; {capacity.gpus:g} are available. Lower it, or remove it.", "resources.gpus"
        )
    least = 1 if settings.workers == "auto" else settings.workers
    if least > capacity.cpus:
        raise InputError(f"wants {least} CPUs; {capacity.cpus} are available. Lower it, or use auto.", "workers")
    at_once = min(trials, int(capacity.gpus / gpus)) if gpus else trials
    workers = max(1, min(jobs, capacity.cpus // at_once)) if settings.workers == "auto" else settings.workers
    servers = _count_servers(settings, workers)
    if not gpus:
        return Layout(workers, servers)
    # The learner takes a sliver beside the servers. A fraction cannot span GPUs, so shares are cut GPU by GPU,
    # and each is made too large for one more to fit, which spreads the servers over all of them.
    cards = math.ceil(gpus)
    learner_gpus = 0.01 * min(gpus, 1) if servers else min(gpus, 1)
    server_gpus = (gpus / cards - learner_gpus) / math.ceil(servers / cards) if servers else 0.0
    return Layout(
        workers,
        servers,
        server_gpus=math.floor(server_gpus * 1e4) / 1e4,
        learner_gpus=round(learner_gpus, 4),
        remote_learner=not capacity.head_gpus,
        prefer_faster=settings.inference == "auto",
    )


def _count_servers(settings: Experiment, workers: int) -> int:
    if not settings.uses_servers:
        return 0
    if settings.resources.model_servers:
        return settings.resources.model_servers
    needed = math.ceil(workers / WORKERS_PER_SERVER)
    gpus = settings.resources.gpus
    if not gpus:
        return needed
    return max(math.ceil(gpus), min(needed, int(gpus * SERVERS_PER_GPU)))


def current_capacity() -> Capacity:
    offers = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    nodes = tuple(Node.offering(resources) for resources in offers)
    head_gpus = sum(resources.get("GPU", 0) for resources in offers if HEAD in resources)
    return Capacity(sum(node.cpus for node in nodes), sum(node.gpus for node in nodes), head_gpus, nodes)


def assigned_device() -> str:
    """The device of this actor. A GPU that Ray granted and torch cannot use is an error."""
    return machine.cuda_device() if ray.get_gpu_ids() else "cpu"
