"""A rollout's side of the model servers."""

import threading
from typing import Any

import numpy as np
import ray

from raywm.errors import RunError
from raywm.models.inference import Arrays, ModelRef

RESTART_SECONDS = 120


class ServedModels:
    def __init__(self, servers: list[Any], core: threading.Lock) -> None:
        self._servers, self._core = servers, core  # its own server first

    def call(self, model: ModelRef, method: str, *arrays: np.ndarray) -> Arrays:
        self._core.release()
        try:
            for server in self._servers:
                try:
                    return ray.get(server.call.remote(model, method, *arrays), timeout=RESTART_SECONDS)
                except (ray.exceptions.RayActorError, ray.exceptions.GetTimeoutError):
                    continue  # Ray restarts a killed server and repeats the call; this one's node is gone
            raise RunError(f"No model server answered within {RESTART_SECONDS} s. Are the GPU nodes up?")
        finally:
            self._core.acquire()
