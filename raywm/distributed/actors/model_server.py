"""The actor that runs models for many rollout workers."""

import os
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import ray
from ray.util import metrics

from raywm.distributed.actors.gauges import label
from raywm.distributed.actors.placement import assigned_device
from raywm.models.inference import Arrays, LocalModels, ModelRef
from raywm.rollouts.pool import one_thread

T = TypeVar("T")
MOST_WAITING = 64  # Requests that can join a batch. Ray holds back any others.
MAX_ROWS = 65_536
KNOWN_MODELS = 16
ModelKey = tuple[str, str]  # The version and the precision.


@dataclass(eq=False)
class _Request:
    model: ModelRef
    method: str
    arrays: Arrays
    answer: Arrays | None = None


def padded_rows(rows: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12 and so on. cuDNN and oneDNN choose their kernels anew for each shape."""
    step = 2 ** max(0, rows.bit_length() - 2)
    return rows + -rows % step


class ModelServer:
    """Holds no episode state: every request brings its own, so a restarted server loses nothing.

    All work is done on one thread, since CUDA's libraries keep their handles and plans for each. Requests that arrive
    while it is busy form the next batch, so none waits on a timer.
    """

    def __init__(self, name: str, code: list[Any]) -> None:
        """`code` holds a reference to the user's code. Given bare, Ray would warn that a restart may not find it."""
        import torch

        torch.set_num_threads(1)
        ray.get(code[0]).activate()  # A job may hold an object of the user's own class.
        self._name = name
        self._label = label(name)
        self._known: OrderedDict[ModelKey, ModelRef] = OrderedDict()
        self._waiting: list[_Request] = []
        self._thread = ThreadPoolExecutor(1)
        self._counts = {"requests": 0, "batches": 0, "rows": 0}
        self._rows = metrics.Histogram(
            "raywm_server_batch_rows", "Rows in a batch", [4**n for n in range(9)], ("server",)
        )
        self._latency = metrics.Histogram(
            "raywm_server_latency_seconds", "From request to answer", [0.0001 * 2**n for n in range(14)], ("server",)
        )

    def __repr__(self) -> str:
        return self._name

    def call(self, key: ModelKey, method: str, arrays: Arrays) -> Arrays | None:
        """Gives None if the model must be introduced first."""
        model = self._known.get(key)
        if model is None:
            return None
        began = time.monotonic()
        request = _Request(model, method, arrays)
        self._waiting.append(request)
        self._thread.submit(self._answer, request).result()
        self._latency.observe(time.monotonic() - began, {"server": self._label})
        return request.answer

    def run(self, work: Callable[[LocalModels], T]) -> T:
        """A whole job, such as a block of dreams."""

        def run_as_a_worker_would() -> T:
            with one_thread():
                return work(self._models)

        return self._thread.submit(run_as_a_worker_would).result()

    def introduce(self, model: ModelRef) -> None:
        """Ray tracks each copy of a reference to weights, which is slow, so requests name the model by its key."""
        self._known[model.version, model.precision] = model
        if len(self._known) > KNOWN_MODELS:
            self._known.popitem(last=False)

    def report(self) -> dict[str, Any]:
        placed = {"device": self._models.device, "gpus": ray.get_gpu_ids(), "pid": os.getpid()}
        return {**self._counts, "loads": self._models.loads, **placed}

    @cached_property
    def _models(self) -> LocalModels:
        """Made on first use, so that an unusable GPU is reported to the worker that asks."""
        return LocalModels(assigned_device())

    def _answer(self, request: _Request) -> None:
        if request.answer is not None:
            return
        try:
            self._run(self._take_batch(request))
        except Exception:  # The fault may be another request's. Each is now tried alone, in its turn.
            self._run([request])

    def _take_batch(self, first: _Request) -> list[_Request]:
        if first not in self._waiting:
            return [first]
        self._waiting.remove(first)
        batch = [first]
        rows = len(first.arrays[0])
        for other in list(self._waiting):
            alike = other.model is first.model and other.method == first.method
            if alike and rows + len(other.arrays[0]) <= MAX_ROWS:
                self._waiting.remove(other)
                batch.append(other)
                rows += len(other.arrays[0])
        return batch

    def _run(self, batch: list[_Request]) -> None:
        edges = np.cumsum([0, *(len(request.arrays[0]) for request in batch)]).tolist()
        rows = edges[-1]
        columns = zip(*(request.arrays for request in batch), strict=True)
        inputs = [np.concatenate([*each, each[0][:1].repeat(padded_rows(rows) - rows, 0)]) for each in columns]
        outputs = self._models.call(batch[0].model, batch[0].method, *inputs)
        for request, (start, stop) in zip(batch, pairwise(edges), strict=True):
            request.answer = tuple(output[start:stop] for output in outputs)
        self._counts["requests"] += len(batch)
        self._counts["batches"] += 1
        self._counts["rows"] += rows
        self._rows.observe(rows, {"server": self._label})


RemoteServer = ray.remote(max_restarts=-1, max_concurrency=MOST_WAITING)(ModelServer)
