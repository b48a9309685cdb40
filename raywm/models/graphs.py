"""CUDA graphs. A small network's update is dozens of short kernels, and launching them takes longer than they do."""

import functools
import gc
import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
WARM_UP = 2  # Plain calls before a recording, in which libraries set themselves up.
MOST_RECORDINGS = 16  # Each keeps the memory of all its intermediate results.


@functools.cache
def _side_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def _warm_up(function: Callable[..., T], tensors: tuple[Tensor, ...]) -> T:
    """On the stream of the recording, which cannot be the default one, since libraries keep state for each."""
    side, main = _side_stream(), torch.cuda.current_stream()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        outputs = function(*tensors)
    main.wait_stream(side)
    return outputs


class _Recording:
    def __init__(self, function: Callable[..., Any], tensors: tuple[Tensor, ...]) -> None:
        self._inputs = [each.clone() for each in tensors]
        self._graph = torch.cuda.CUDAGraph()
        collecting = gc.isenabled()
        gc.disable()  # Freeing an older graph would break the recording.
        try:
            with torch.cuda.graph(self._graph, stream=_side_stream(), capture_error_mode="thread_local"):
                self._outputs = function(*self._inputs)
        finally:
            if collecting:
                gc.enable()

    def replay(self, tensors: tuple[Tensor, ...]) -> Any:
        for recorded, given in zip(self._inputs, tensors, strict=True):
            recorded.copy_(given)
        self._graph.replay()
        if isinstance(self._outputs, tuple):
            return tuple(each.clone() for each in self._outputs)
        return None if self._outputs is None else self._outputs.clone()


class Graphs:
    """Runs functions of tensors: as they are on a CPU, and from a recording for each name and shape on a GPU.

    A function must change its state in place, never wait for the GPU, and use no Python value that changes.
    """

    enabled = os.environ.get("RAYWM_CUDA_GRAPHS") == "1"  # Off until it has been seen to work on a GPU.

    def __init__(self) -> None:
        self._calls: dict[Any, int] = {}
        self._recordings: dict[Any, _Recording] = {}

    def run(self, function: Callable[..., T], *tensors: Tensor) -> T:
        if not (self.enabled and tensors[0].is_cuda):
            return function(*tensors)
        key = function.__name__, *(each.shape for each in tensors)
        if key not in self._recordings:
            if len(self._recordings) == MOST_RECORDINGS:
                return function(*tensors)
            self._calls[key] = self._calls.get(key, 0) + 1
            if self._calls[key] <= WARM_UP:
                return _warm_up(function, tensors)
            self._recordings[key] = _Recording(function, tensors)
        return self._recordings[key].replay(tensors)
