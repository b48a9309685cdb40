"""What an Algorithm needs to run alone, where no trial of `raywm launch` provides it: a pool, a store and a device."""

import contextlib
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import ray
from ray.tune import PlacementGroupFactory

from raywm import machine
from raywm.algorithms.base import Host
from raywm.algorithms.experiment import Experiment
from raywm.algorithms.registry import IDLE_RULE, ignores_rule
from raywm.data.store import Store
from raywm.distributed.actors.placement import HEAD, Capacity, Layout, current_capacity, lay_out
from raywm.distributed.actors.pool import RayPool
from raywm.errors import InputError, RunError
from raywm.rllib.config import rllib_name
from raywm.rollouts.pool import LocalPool, Pool
from raywm.user_code import Code
from raywm.worlds.real import instances

_BOUNDLESS = 10**6


@contextlib.contextmanager
def own_host(name: str, settings: Experiment) -> Iterator[Host]:
    """Checks the settings against the environment and the machine first."""
    with contextlib.ExitStack() as stack:
        stack.callback(instances.close_all)
        device = _device(settings)
        settings.size(settings.described)
        settings.check_inputs(settings.described)
        if ignores_rule(settings):
            warnings.warn(f"terminated {IDLE_RULE}", stacklevel=1)
        pool = stack.enter_context(contextlib.closing(_pool(name, settings, device)))
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="raywm-"))
        store = Store(Path(folder))
        if getattr(settings, "data", None):
            settings.take_inputs(store)
        yield Host(pool, store, device)


def resource_request(settings: Experiment, strategy: str) -> PlacementGroupFactory:
    driver, *others = _layout(settings).bundles()
    if not settings.workers:
        driver["CPU"] = settings.resources.threads or 1
    if driver.keys() != {HEAD}:  # It need not be on the head, which may have no CPU or GPU to give.
        del driver[HEAD]
    return PlacementGroupFactory([driver, *others], strategy=strategy)


def _device(settings: Experiment) -> str:
    try:
        return machine.cuda_device() if settings.resources.gpus else "cpu"
    except RunError as error:
        raise RunError(str(error).replace("resources.gpus", "num_gpus_per_learner")) from None


def _pool(name: str, settings: Experiment, device: str) -> Pool:
    if not settings.workers:
        return LocalPool(settings.resources.deadline, device)
    return RayPool(name, _layout(settings), settings.resources, Code(), ray.util.get_current_placement_group())


def _layout(settings: Experiment) -> Layout:
    """The learner is the Algorithm's own process, wherever that was placed."""
    capacity = current_capacity() if ray.is_initialized() else Capacity(_BOUNDLESS, _BOUNDLESS, 0)
    try:
        layout = lay_out(settings, 1, capacity, 1)
    except InputError as error:
        cause = error.message.partition(". ")[0]
        raise InputError(f"{cause}. Lower it.", rllib_name(error.key)) from None
    return replace(layout, remote_learner=False)
