"""CUDA graphs. A small network's update is dozens of short kernels, and launching them takes longer than they do."""

import gc
import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
WARM_UP = 2  # Plain calls before a recording, in which libraries set themselves up.
MOST_ROWS = 1024  # A larger batch keeps the GPU busy without a graph, which would only hold memory.


class _Recording:
    def __init__(self, function: Callable[..., Any], tensors: tuple[Tensor, ...]) -> None:
        self._inputs = [each.clone() for each in tensors]
        self._graph = torch.cuda.CUDAGraph()
        collecting = gc.isenabled()
        gc.disable()  # Freeing an older graph would break the recording.
        try:
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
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

    def replay_rows(self, tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """For at most as many rows as were recorded. The outputs last only until the next replay."""
        rows = len(tensors[0])
        for recorded, given in zip(self._inputs, tensors, strict=True):
            recorded[:rows] = given
        self._graph.replay()
        return tuple(each[:rows] for each in self._outputs)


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
            self._calls[key] = self._calls.get(key, 0) + 1
            if self._calls[key] <= WARM_UP:
                return function(*tensors)
            self._recordings[key] = _Recording(function, tensors)
        return self._recordings[key].replay(tensors)


class RowGraphs:
    """Replays functions that have no state and treat each row alike, for any number of rows and from any thread."""

    def __init__(self) -> None:
        self._recordings: dict[Any, _Recording] = {}

    def run(self, function: Callable[..., tuple[Tensor, ...]], *tensors: Tensor) -> tuple[Tensor, ...]:
        rows = len(tensors[0])
        if not (Graphs.enabled and tensors[0].is_cuda and rows <= MOST_ROWS):
            return function(*tensors)
        # Rounding the rows up to a power of two keeps the recordings few.
        room = 1 << (rows - 1).bit_length()
        key = function.__name__, room, *((each.shape[1:], each.dtype) for each in tensors)
        if key not in self._recordings:
            blanks = tuple(each.new_zeros(room, *each.shape[1:]) for each in tensors)
            for _ in range(WARM_UP):
                function(*blanks)
            self._recordings[key] = _Recording(function, blanks)
        return self._recordings[key].replay_rows(tensors)
