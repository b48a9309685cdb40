"""A pool's actors, and the calls that reach them. No call waits: its answer becomes an event."""

import contextlib
import itertools
import queue
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raywm.distributed.actors.model_server import RemoteServer
from raywm.distributed.actors.placement import Layout
from raywm.distributed.actors.relay import Merge, RemoteRelay, Report
from raywm.distributed.actors.worker import RemoteWorker, Reply, send
from raywm.user_code import Code, outputs
from raywm.worlds.real import make

DIRECT_WORKERS = 64  # A pool of more workers than this starts a relay on each node.
CLOSE_SECONDS = 5  # For a worker to close its environments.


@dataclass(eq=False)
class _Relay:
    actor: Any
    adopted: dict[int, Any] = field(default_factory=dict)  # The workers that it can reach.


class Crew:
    def __init__(self, name: str, layout: Layout, code: Code, group: Any, slots: int) -> None:
        self.events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._code = ray.put(code)
        self.servers = [
            RemoteServer.options(**layout.server_options(index, group)).remote(f"{name}/server-{index}", [self._code])
            for index in range(layout.servers)
        ]
        self._name = name
        self._layout = layout
        self._group = group
        self._slots = slots
        self._workers: dict[int, Any] = {}
        self._relays: dict[str, _Relay] = {}  # By node.
        self._calls = itertools.count()

    def start(self, index: int) -> None:
        """On a lost node the new actor stays pending, and joins when the node comes back."""
        self._workers[index] = self._new_worker(index)

    def stop(self, index: int, gently: bool) -> None:
        if gently:
            self._close_environments([index])
        ray.kill(self._workers[index])

    def probe(self, index: int, answer: Callable[[str | Exception], None]) -> None:
        """Ask a worker which node it is on."""
        worker = self._workers[index]

        def take(node: str | Exception) -> None:
            answer(node)
            if isinstance(node, str) and self._workers[index] is worker and self._layout.workers > DIRECT_WORKERS:
                self._introduce(index, node)

        self._when_back(worker.ready.remote(), take)

    def send(self, node: str, jobs: dict[int, Any], merge: Merge, report: Callable[[Report], None]) -> None:
        """Give some workers of one node a job each. `report` is called until it has heard of them all."""
        relay = self._relays.get(node)
        if relay and len(jobs) > 1 and all(relay.adopted.get(index) is self._workers[index] for index in jobs):
            call = next(self._calls)
            self._follow(relay.actor.run.remote(call, jobs, merge), node, relay, call, set(jobs), report)
            return

        def take(index: int, reply: Reply | Exception) -> None:
            report({index: reply})

        for index, job in jobs.items():
            self._when_back(send(self._workers[index], job), partial(take, index))

    def live_nodes(self) -> set[str]:
        return {node["NodeID"] for node in ray.nodes() if node["Alive"]}

    def close(self, idle: list[int]) -> None:
        """Only the idle workers are given time to close their environments."""
        if idle:
            self._close_environments(idle)
        for actor in (*self._workers.values(), *(relay.actor for relay in self._relays.values()), *self.servers):
            ray.kill(actor)

    def _close_environments(self, indices: list[int]) -> None:
        closing = [self._workers[index].close.remote() for index in indices]
        closed, _ = ray.wait(closing, num_returns=len(closing), timeout=CLOSE_SECONDS)
        for answer in closed:
            with contextlib.suppress(ray.exceptions.RayError):
                outputs.keep(ray.get(answer))

    def _new_worker(self, index: int) -> Any:
        own = index * len(self.servers) // self._layout.workers
        options = self._layout.worker_options(index, self._group)
        return RemoteWorker.options(**options, max_concurrency=self._slots).remote(
            f"{self._name}/rollout-{index}", self._code, make.FACTORIES, self.servers, own, self._layout.prefer_faster
        )

    def _new_relay(self, node: str) -> Any:
        options = {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}
        return RemoteRelay.options(**options).remote(f"{self._name}/relay-{node[:8]}", self._code)

    def _introduce(self, index: int, node: str) -> None:
        """Until the relay has answered, the worker is called directly."""
        if node not in self._relays:
            self._relays[node] = _Relay(self._new_relay(node))
        relay = self._relays[node]
        worker = self._workers[index]

        def take(error: Exception | None) -> None:
            if error:
                self._lose(node, relay)
            else:
                relay.adopted[index] = worker

        if relay.adopted.get(index) is not worker:
            self._when_back(relay.actor.adopt.remote(index, worker), take)

    def _follow(
        self, answer: Any, node: str, relay: _Relay, call: int, unheard: set[int], report: Callable[[Report], None]
    ) -> None:
        def take(heard: Report | Exception) -> None:
            if isinstance(heard, Exception):
                # Nobody can say now what became of its jobs, so their workers count as lost with it.
                self._lose(node, relay)
                heard = dict.fromkeys(unheard, heard)
            if rest := unheard - heard.keys():
                self._follow(relay.actor.more.remote(call), node, relay, call, rest, report)
            report(heard)

        self._when_back(answer, take)

    def _lose(self, node: str, relay: _Relay) -> None:
        """The next worker to answer from that node starts another."""
        if self._relays.get(node) is relay:
            del self._relays[node]
            ray.kill(relay.actor)

    def _when_back(self, answer: Any, take: Callable[[Any], None]) -> None:
        answer.future().add_done_callback(
            lambda future: self.events.put(partial(take, future.exception() or future.result()))
        )
