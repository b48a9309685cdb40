"""A node's relay. A call through Ray takes most of a millisecond, so a large pool makes one for a whole node."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ray

from raywm.distributed.actors.worker import Reply, send
from raywm.user_code import Code

GATHER = 0.05  # A reply may wait for the others for this share of the time that it took.
MOST_GATHER_SECONDS = 0.25
Merge = Callable[[list], Any] | None
Report = dict[int, Reply | Exception]  # By worker. An exception tells of its death.


class Relay:
    """It decides nothing: the pool picks each job's worker, times it, and hears of every failure."""

    def __init__(self, name: str, code: Code) -> None:
        self._name = name
        code.activate()  # A job or its result may be of the user's own class.
        self._workers: dict[int, Any] = {}
        self._running: dict[int, tuple[dict[asyncio.Future, int], Merge, float]] = {}  # By the pool's call.

    def __repr__(self) -> str:
        return self._name

    async def adopt(self, index: int, actor: Any) -> None:
        self._workers[index] = actor

    async def run(self, call: int, jobs: dict[int, Any], merge: Merge) -> Report:
        """Give each worker its job, and report on the first to end. `more` reports on the rest."""
        began = time.monotonic()
        waiting = {asyncio.wrap_future(send(self._workers[index], job).future()): index for index, job in jobs.items()}
        self._running[call] = waiting, merge, began
        # Jobs of one length end as far apart as they were sent.
        return await self.more(call, apart=time.monotonic() - began)

    async def more(self, call: int, apart: float = 0.0) -> Report:
        waiting, merge, began = self._running[call]
        await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
        patience = min(GATHER * (time.monotonic() - began), MOST_GATHER_SECONDS)
        ended, going_on = await asyncio.wait(waiting, timeout=apart + patience)
        if not going_on:
            del self._running[call]
        report = {waiting.pop(future): _outcome(future) for future in ended}
        return merged(report, merge) if merge else report


def _outcome(future: asyncio.Future) -> Reply | Exception:
    error = future.exception()
    return RuntimeError(str(error)) if error else future.result()


def merged(report: Report, merge: Callable[[list], Any]) -> Report:
    """The same report, in which the first good reply holds the results of all."""
    good = {index: reply for index, reply in report.items() if isinstance(reply, Reply) and reply.succeeded}
    if len(good) < 2:
        return report
    first = next(iter(good))
    whole = replace(good[first], value=merge([reply.value for reply in good.values()]))
    emptied = {index: replace(reply, value=None, merged=True) for index, reply in good.items()}
    return report | emptied | {first: whole}


RemoteRelay = ray.remote(Relay)
