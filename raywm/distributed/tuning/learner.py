"""Where a trial's algorithm lives: in its driver or, on a cluster, in an actor on any node that has room for it."""

import pickle
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import cloudpickle
import ray

from raywm import user_code
from raywm.algorithms.base import Algorithm, Host
from raywm.algorithms.experiment import Experiment
from raywm.algorithms.registry import registration
from raywm.data.store import Store
from raywm.distributed.actors.placement import Layout, assigned_device
from raywm.distributed.actors.pool import RayPool
from raywm.distributed.actors.signals import unblock_for_user_code
from raywm.errors import RunError
from raywm.rollouts.pool import one_thread
from raywm.user_code import Code, outputs, resolve
from raywm.worlds.real import instances


class LearnerLost(BaseException):
    """The learner's process or node has gone. It is no Exception, because the trial loop would call that a failure."""


class Builder:
    """Builds algorithms in this process, all on one pool."""

    def __init__(self, name: str, layout: Layout, settings: Experiment, code: Code, group: Any) -> None:
        code.activate()
        overlap = bool(layout.servers) and settings.described.world.width > 1
        self._pool = RayPool(name, layout, settings.resources, code, group, overlap)

    def build(self, settings: Experiment, store: Store) -> Algorithm:
        host = Host(self._pool, store, assigned_device())
        rllib_config = registration(settings.algorithm).rllib
        if rllib_config and not settings.env.is_absent:  # RLlib cannot do without an environment.
            return resolve(rllib_config, "algorithm")().adapt(settings, host)
        return settings.build(host)

    def wait_until_ready(self) -> None:
        self._pool.wait_until_ready()

    def close(self) -> None:
        self._pool.close()


class LearnerActor(Builder):
    """The same in an actor, which keeps what it builds and is told what to call."""

    def __init__(self, name: str, layout: Layout, settings: bytes, code: Code, group: Any) -> None:
        """Settings travel as bytes, since they may hold classes that only the user's code defines."""
        unblock_for_user_code()
        code.activate()
        self._name = name
        self._store: Any = None
        super().__init__(name, layout, pickle.loads(settings), code, group)
        # By seed, so that under a scheduler each configuration frees the networks and replay of the one before.
        self._built: dict[int, Algorithm] = {}

    def __repr__(self) -> str:
        return f"{self._name}/learner"

    def hold(self, pickled: bytes, store: Any) -> bool:
        """Build an algorithm on a store that is an actor. Gives its `atomic_step`."""
        settings = pickle.loads(pickled)
        self._store = _Proxy(store.call.remote)
        self._built.pop(settings.seed, None)
        with one_thread():
            self._built[settings.seed] = self.build(settings, self._store)
        return self._built[settings.seed].atomic_step

    def call(self, seed: int, method: str, *arguments: Any) -> Any:
        with one_thread():
            result = attrgetter(method)(self._built[seed])(*arguments)
        self._send_outputs()
        return result

    def close(self) -> None:
        super().close()
        instances.close_all()
        user_code.release()
        self._send_outputs()

    def _send_outputs(self) -> None:
        """What the environment has written here, or on this learner's workers, belongs in the run."""
        if self._store and (changes := outputs.unsent()):
            self._store.keep_outputs(changes)

    def ready(self) -> None:
        pass


class _StoreOnHead(Store):
    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self, method)(*arguments)

    def keep_outputs(self, changes: list[outputs.Change]) -> None:
        outputs.keep(changes)


class _Proxy:
    """Stands in for an object in an actor. Any attribute but those given is a method, which `submit` calls."""

    def __init__(self, submit: Callable[..., Any], **attributes: Any) -> None:
        self._submit = submit
        vars(self).update(attributes)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: _result(self._submit(method, *arguments))


def _result(reference: Any, timeout: float | None = None) -> Any:
    try:
        return ray.get(reference, timeout=timeout)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except (ray.exceptions.RayActorError, ray.exceptions.ObjectLostError, ray.exceptions.OutOfMemoryError) as error:
        raise LearnerLost(str(error)) from None


class RemoteBuilder:
    def __init__(
        self, name: str, layout: Layout, settings: Experiment, code: Code, group: Any, lost_before: bool = False
    ) -> None:
        options = layout.learner_options(group, lost_before)
        pickled = cloudpickle.dumps(settings)
        self._actor = ray.remote(LearnerActor).options(**options).remote(name, layout, pickled, code, group)
        self._beside_driver = layout.beside_driver(group)

    def build(self, settings: Experiment, store: Store) -> Any:
        files = ray.remote(_StoreOnHead).options(**self._beside_driver).remote(store.folder)
        wait = settings.resources.wait
        try:
            _result(self._actor.ready.remote(), wait)
        except ray.exceptions.GetTimeoutError:
            raise RunError(f"No node took the learner within {wait:g} s. See `ray status`, then resume.") from None
        atomic_step = _result(self._actor.hold.remote(cloudpickle.dumps(settings), files))
        submit = partial(self._actor.call.remote, settings.seed)
        pool = SimpleNamespace(health=lambda: _result(submit("pool.health")))

        def limit_waits(seconds: float, show: Any = None) -> None:
            submit("limit_waits", seconds)  # `show` writes to the run folder, which is on the head.

        # The store's actor lives for as long as the proxy holds its handle.
        return _Proxy(submit, atomic_step=atomic_step, pool=pool, limit_waits=limit_waits, files=files)

    def wait_until_ready(self) -> None:
        _result(self._actor.wait_until_ready.remote())

    def close(self) -> None:
        ray.wait([self._actor.close.remote()], timeout=10)
        ray.kill(self._actor)
