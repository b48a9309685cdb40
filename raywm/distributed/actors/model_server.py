"""The actor that runs models for many rollout workers."""

import contextlib
import os
import socket
import threading
import time
from collections import OrderedDict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import ray
from ray.util import metrics

from raywm.distributed.actors.channel import BROKEN, Address, admit, listen
from raywm.distributed.actors.gauges import label
from raywm.distributed.actors.placement import assigned_device
from raywm.models.inference import Arrays, LocalModels, ModelRef

MAX_ROWS = 65_536
KNOWN_MODELS = 16
ModelKey = tuple[str, str]  # The version and the precision.


@dataclass(eq=False)
class _Request:
    model: ModelRef
    method: str
    arrays: Arrays
    answer: Arrays | Exception | None = None


class ModelServer:
    """Holds no episode state: every request brings its own, so a restarted server loses nothing.

    Each connection has a thread. Requests that arrive while the model is busy form the next batch, which the first
    of their threads to get the model runs for them all, so none waits on a timer.
    """

    def __init__(self, name: str) -> None:
        import torch

        torch.set_num_threads(1)
        self._name = name
        self._label = label(name)
        self._known: OrderedDict[ModelKey, ModelRef] = OrderedDict()
        self._waiting: list[_Request] = []
        self._busy = threading.Lock()
        self._counts = {"requests": 0, "batches": 0, "rows": 0}
        self._rows = metrics.Histogram(
            "raywm_server_batch_rows", "Rows in a batch", [4**n for n in range(9)], ("server",)
        )
        self._latency = metrics.Histogram(
            "raywm_server_latency_seconds", "From request to answer", [0.0001 * 2**n for n in range(14)], ("server",)
        )
        self._listener, self._address = listen(ray.util.get_node_ip_address())
        threading.Thread(target=self._accept, daemon=True).start()

    def __repr__(self) -> str:
        return self._name

    def address(self) -> Address:
        return self._address

    def introduce(self, model: ModelRef) -> None:
        """A reference to weights can only travel through Ray. Requests then name the model by its key."""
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

    def _accept(self) -> None:
        while True:
            try:
                peer, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(peer,), daemon=True).start()
            except (OSError, RuntimeError):  # The peer gave up, or descriptors or threads are short for now.
                time.sleep(0.1)

    def _serve(self, peer: socket.socket) -> None:
        """Answers with the outputs, with an exception, or with None if the model must be introduced first."""
        with contextlib.suppress(*BROKEN), admit(peer, self._address.key) as connection:
            while True:
                key, method, arrays = connection.recv()
                model = self._known.get(key)
                connection.send(self._answer(_Request(model, method, arrays)) if model else None)

    def _answer(self, request: _Request) -> Arrays | Exception | None:
        began = time.monotonic()
        self._waiting.append(request)
        with self._busy:
            if request.answer is None:
                self._run(self._take_batch(request))
        self._latency.observe(time.monotonic() - began, {"server": self._label})
        return request.answer

    def _take_batch(self, first: _Request) -> list[_Request]:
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
        first = batch[0]
        try:
            columns = zip(*(request.arrays for request in batch), strict=True)
            inputs = [np.concatenate(column) for column in columns] if batch[1:] else first.arrays
            outputs = self._models.call(first.model, first.method, *inputs)
        except Exception as error:
            for request in batch:
                request.answer = error
            return
        rows = 0
        for request in batch:
            end = rows + len(request.arrays[0])
            request.answer = tuple(output[rows:end] for output in outputs)
            rows = end
        self._counts["requests"] += len(batch)
        self._counts["batches"] += 1
        self._counts["rows"] += rows
        self._rows.observe(rows, {"server": self._label})


RemoteServer = ray.remote(max_restarts=-1, max_task_retries=-1)(ModelServer)
