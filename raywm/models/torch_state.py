"""Torch's state as the NumPy trees that checkpoints hold, its threads, its memory and its generators."""

import contextlib
import ctypes
import functools
import platform
from collections.abc import Iterator

import numpy as np
import torch

from raywm.models import spinning
from raywm.stored import Tree

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # From malloc.h.


@functools.cache
def keep_freed_memory() -> None:
    """By default glibc hands a freed tensor back to the system, and each update then faults its memory in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(M_TRIM_THRESHOLD, 64 * 2**20)


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    with contextlib.ExitStack() as stack:
        if count != before:
            torch.set_num_threads(count)
            stack.callback(torch.set_num_threads, before)
        if count > 1:
            stack.enter_context(spinning.only_on_idle_cores())
        yield


@contextlib.contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """Within this, torch's own draws, such as dropout's, follow from `seed`. Its generators are then put back."""
    generators = [torch.default_generator]
    if device.startswith("cuda"):
        index = torch.cuda.current_device()  # This also sets up the list of generators.
        generators.append(torch.cuda.default_generators[index])
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(seed)
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()


def module_state(module: torch.nn.Module) -> Tree:
    return {name: _array(tensor) for name, tensor in module.state_dict().items()}


def load_module(module: torch.nn.Module, state: Tree) -> None:
    """Strict: a missing or misshapen weight is an error, never left random."""
    module.load_state_dict({name: torch.tensor(array) for name, array in state.items()})


def optimiser_state(optimiser: torch.optim.Optimizer) -> Tree:
    held = optimiser.state_dict()["state"]
    return {str(index): {name: _array(value) for name, value in entry.items()} for index, entry in held.items()}


def load_optimiser(optimiser: torch.optim.Optimizer, state: Tree) -> None:
    """Moments only. The learning rate stays the one in the settings, which PBT may have changed."""
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]

    def restore(array: np.ndarray, like: torch.Tensor) -> torch.Tensor:
        # Fused optimisers assume that a moment is laid out in memory as its parameter is.
        return torch.empty_like(like).copy_(torch.tensor(array)) if array.ndim else torch.tensor(array)

    held = {int(i): {name: restore(a, parameters[int(i)]) for name, a in entry.items()} for i, entry in state.items()}
    optimiser.load_state_dict({"state": held, "param_groups": optimiser.state_dict()["param_groups"]})
