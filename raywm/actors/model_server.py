"""The actor that runs models for many rollout workers."""

import asyncio
import os
import time
from typing import Any

import numpy as np
import ray
from ray.util import metrics

from raywm.actors.placement import assigned_device
from raywm.models.inference import Arrays, LocalModels, ModelRef

MAX_ROWS = 65_536


class ModelServer:
    """Holds no episode state: every call brings its own, so a restarted server loses nothing.

    Requests that arrive while the model is busy form the next batch, so none waits on a timer.
    """

    def __init__(self, name: str) -> None:
        import torch

        torch.set_num_threads(1)
        self._name, self._models = name, LocalModels(assigned_device())
        self._waiting: dict[tuple[str, str, str], list[tuple[ModelRef, Arrays, asyncio.Future[Arrays]]]] = {}
        self._serving: asyncio.Task[None] | None = None
        self._counts = {"requests": 0, "batches": 0, "rows": 0}
        self._rows = metrics.Histogram(
            "raywm_server_batch_rows", "Rows in a batch", [4**n for n in range(9)], ("server",)
        )
        self._latency = metrics.Histogram(
            "raywm_server_latency_seconds", "From request to answer", [0.0005 * 2**n for n in range(12)], ("server",)
        )

    def __repr__(self) -> str:
        return self._name

    async def call(self, model: ModelRef, method: str, *arrays: np.ndarray) -> Arrays:
        began, answer = time.monotonic(), asyncio.get_running_loop().create_future()
        self._waiting.setdefault((model.version, model.precision, method), []).append((model, arrays, answer))
        if self._serving is None or self._serving.done():
            self._serving = asyncio.create_task(self._serve())
        result = await answer
        self._latency.observe(time.monotonic() - began, {"server": self._name})
        return result

    async def report(self) -> dict[str, Any]:
        placed = {"device": self._models.device, "gpus": ray.get_gpu_ids(), "pid": os.getpid()}
        return {**self._counts, "loads": self._models.loads, **placed}

    async def _serve(self) -> None:
        while self._waiting:
            key = next(iter(self._waiting))
            queue = self._waiting.pop(key)
            ends = np.cumsum([len(arrays[0]) for _, arrays, _ in queue])
            count = max(1, int(np.searchsorted(ends, MAX_ROWS, "right")))
            if queue[count:]:
                self._waiting[key] = queue[count:]
            models, requests, answers = zip(*queue[:count], strict=True)
            try:
                joined = [np.concatenate(column) for column in zip(*requests, strict=True)]
                outputs = await asyncio.to_thread(self._models.call, models[0], key[2], *joined)
            except Exception as error:
                for answer in answers:
                    answer.set_exception(error)
                continue
            for answer, *parts in zip(answers, *(np.split(each, ends[: count - 1]) for each in outputs), strict=True):
                answer.set_result(tuple(parts))
            for name, added in (("requests", count), ("batches", 1), ("rows", len(joined[0]))):
                self._counts[name] += added
            self._rows.observe(len(joined[0]), {"server": self._name})


RemoteServer = ray.remote(max_restarts=-1, max_task_retries=-1)(ModelServer)
