"""What a machine or cluster could give at most, and how a run's trials share it."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import ray
from ruamel.yaml import YAML, YAMLError

from raywm.algorithms.experiment import Experiment, Sizing
from raywm.algorithms.resources import ResourceSettings
from raywm.distributed.actors.placement import Capacity, Layout, Node, current_capacity, lay_out
from raywm.errors import InputError
from raywm.runs.estimate import what_limits
from raywm.runs.progress import Progress
from raywm.runs.session import Session
from raywm.stored import Tree

JOIN_SECONDS = 120  # `workers: auto` waits this long for machines, and then does without them.
PROCESS_BYTES = 256 * 2**20  # What a worker or a driver takes before it holds anything; twice that with torch.


@dataclass(frozen=True)
class Share:
    """What each of a run's trials gets."""

    layout: Layout
    at_once: int
    short_of_memory: bool = False  # Memory, and not the CPUs, limits the workers or the trials that run at once.


def autoscaler_config() -> Tree:
    """`ray up` leaves its configuration on the head."""
    try:
        config = YAML(typ="safe").load(Path("~/ray_bootstrap_config.yaml").expanduser())
    except (OSError, YAMLError):
        return {}
    return config if isinstance(config, dict) and {"available_node_types", "head_node_type"} <= set(config) else {}


def most_capacity(now: Capacity, config: Tree) -> Capacity:
    """What is up now, or what the autoscaler of `ray up` may start if that is more."""
    if not config:
        return now
    room = config.get("max_workers", 0)
    head = Node(0)
    workers: list[Node] = []
    for name, kind in config["available_node_types"].items():
        node = Node.offering(kind.get("resources", {}))
        is_head = name == config["head_node_type"]
        head = node if is_head else head
        workers += [node] * min(room, kind.get("max_workers", 0 if is_head else room))
    cpus = head.cpus + sum(sorted((node.cpus for node in workers), reverse=True)[:room])
    gpus = head.gpus + sum(sorted((node.gpus for node in workers), reverse=True)[:room])
    if cpus <= now.cpus and gpus <= now.gpus:
        return now
    return Capacity(max(now.cpus, cpus), max(now.gpus, gpus), now.head_gpus, (*now.nodes, *workers))


def with_declared_limits(capacity: Capacity, resources: ResourceSettings) -> Capacity:
    """Other autoscalers, such as KubeRay's, do not say how far they grow, so the user does."""
    cpus = max(capacity.cpus, resources.max_cpus or _count_in("RAYWM_MAX_CPUS"))
    gpus = max(capacity.gpus, resources.max_gpus or _count_in("RAYWM_MAX_GPUS"))
    # Nothing is known of the nodes to come, so they are taken to be as small as a node can be.
    to_come = [Node(cpus=1)] * (cpus > capacity.cpus) + [Node(cpus=0, gpus=1)] * (gpus > capacity.gpus)
    return Capacity(cpus, gpus, capacity.head_gpus, (*capacity.nodes, *to_come))


def _count_in(variable: str) -> int:
    text = os.environ.get(variable) or "0"
    if not text.isdecimal():
        raise InputError(f"{variable} must be a whole number, not {text!r}.")
    return int(text)


def await_machines(settings: Experiment, config: Tree, say: Callable[[str], None]) -> None:
    """`ray up` returns before one's own machines have joined, and only then is it known what they hold."""
    kinds = config.get("available_node_types", {}).values()
    expected = 1 + sum(kind.get("min_workers", 0) for kind in kinds if not kind.get("resources"))
    limit = min(settings.resources.wait, JOIN_SECONDS) if settings.workers == "auto" else settings.resources.wait
    deadline = time.monotonic() + limit
    said = False
    while True:
        # A lost machine counts as joined, or every launch would wait for it.
        missing = expected - len({node["NodeManagerAddress"] for node in ray.nodes()})
        if missing <= 0:
            return
        now = current_capacity()
        if settings.workers != "auto" and settings.workers <= now.cpus and settings.resources.gpus <= now.gpus:
            return
        if time.monotonic() > deadline:
            say(f"{missing} of the cluster's machines did not join. See why with: ray monitor CLUSTER.yaml")
            return
        if not said:
            say(f"Waiting for {missing} of the cluster's machines to join, for up to {limit:g} s.")
            said = True
        time.sleep(1)  # Ray has no event for a new node.


def without_other_runs(capacity: Capacity) -> Capacity:
    """Leave alone the CPUs that other runs hold, unless they hold them all and there is nothing for it but to wait."""
    held = round(ray.cluster_resources().get("CPU", 0) - ray.available_resources().get("CPU", 0))
    return replace(capacity, cpus=capacity.cpus - held) if 0 < held < capacity.cpus else capacity


def share(settings: Experiment, sizing: Sizing, capacity: Capacity, trials: int) -> Share:
    """Each trial's actors, and how many trials run at once."""
    most_trials = trials
    most_workers = sizing.jobs
    if capacity.nodes and all(node.memory for node in capacity.nodes):
        memory = sum(node.memory for node in capacity.nodes)
        process = PROCESS_BYTES * (2 if settings.learns_with_torch else 1)
        learner = process + sizing.memory
        most_trials = min(trials, max(1, memory // (learner + process)))
        memory_each = memory // min(most_trials, max(1, capacity.cpus))
        most_workers = min(sizing.jobs, max(1, (memory_each - learner) // process))
    layout = lay_out(settings, most_workers, capacity, most_trials)
    if settings.learns_with_torch:
        layout = _with_learner(layout, settings, sizing, capacity)
    fit_cpus = min(trials, capacity.cpus // layout.cpus)
    fewer_workers = settings.workers == "auto" and layout.workers == most_workers < sizing.jobs
    return Share(layout, min(most_trials, fit_cpus), most_trials < fit_cpus or fewer_workers)


def _with_learner(layout: Layout, settings: Experiment, sizing: Sizing, capacity: Capacity) -> Layout:
    """Reserve what a torch learner uses. It asks for no more than some node has, as it would then wait for good."""
    threads = min(settings.resources.threads or 1, capacity.cpus)
    suitable = [node for node in capacity.nodes if node.gpus >= layout.learner_gpus]
    if not suitable:
        return layout
    roomiest = max(suitable, key=lambda node: (min(node.cpus, threads), node.memory))
    return replace(
        layout,
        remote_learner=layout.remote_learner or len(capacity.nodes) > 1,
        learner_cpus=min(threads, roomiest.cpus),
        learner_memory=min(sizing.memory, roomiest.memory),
    )


def require_on_cluster(settings: Experiment, sizing: Sizing, progress: Progress) -> None:
    config = autoscaler_config()
    await_machines(settings, config, progress.say)
    capacity = with_declared_limits(most_capacity(current_capacity(), config), settings.resources)
    try:
        lay_out(settings, sizing.jobs, capacity, 1)
    except InputError as error:
        limit = "max_cpus" if error.key == "workers" else "max_gpus"
        hint = "" if config else f" If an autoscaler can add nodes, say how far in resources.{limit}."
        raise InputError(error.message + hint, error.key) from None


def share_out(session: Session, sizing: Sizing, progress: Progress, on_cluster: bool) -> Share:
    """Decide what each trial gets, and tell the user."""
    settings = session.plan.most_demanding
    capacity = now = current_capacity()
    if on_cluster:
        capacity = with_declared_limits(most_capacity(now, autoscaler_config()), settings.resources)
    if settings.workers == "auto":
        capacity = without_other_runs(capacity)
    chosen = share(settings, sizing, capacity, _count_tune_trials(session))
    workers = chosen.layout.workers
    busy = min(workers, sizing.jobs)
    limit = what_limits(settings, sizing, busy)
    if chosen.short_of_memory:
        limit = f"with {chosen.at_once} at once: there is no memory for more"
    idle = f", of which {busy} will be busy" if busy < workers else ""
    progress.say(f"Rollout workers for each trial: {workers}{idle} ({limit})")
    if chosen.layout.cpus * chosen.at_once > now.cpus or settings.resources.gpus > now.gpus:
        progress.say(f"The autoscaler is asked for more nodes; {now.cpus} CPUs and {now.gpus:g} GPUs are up now.")
    return chosen


def _count_tune_trials(session: Session) -> int:
    """How many could run at once. In a search, a configuration with all its seeds is one trial to Tune."""
    plan = session.plan
    unfinished = {trial.record().configuration or trial.id for trial in session.unfinished()}
    undrawn = max(0, plan.count - len(session.run.trials) // len(plan.seeds))
    count = len(unfinished) + undrawn
    return min(count, plan.tune.concurrent or count)
