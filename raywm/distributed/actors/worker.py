"""The rollout actor. It holds caches, and nothing that a result depends on."""

import os
import time
from dataclasses import dataclass, field
from typing import Any

import ray

from raywm import user_code
from raywm.distributed.actors.served import Core, FasterModels, ServedModels
from raywm.distributed.actors.signals import unblock_for_user_code
from raywm.errors import InputError, RunError
from raywm.models.inference import LocalModels, Models
from raywm.rollouts.pool import memory_mb, one_thread
from raywm.user_code import Code, guards, outputs, variables
from raywm.worlds.real import instances, make


@dataclass(frozen=True)
class Reply:
    value: Any
    error: Exception | None  # A failure that running the job again cannot mend.
    trace: str | None  # The traceback of one that it might.
    seconds: float
    memory_mb: float
    summary: str = ""  # That failure in one line.
    written: list[outputs.Change] = field(default_factory=list)  # To files, if the run is on another node.
    merged: bool = False  # Its value went into another reply's.

    @property
    def succeeded(self) -> bool:
        return not (self.error or self.trace)


class RolloutWorker:
    def __init__(
        self, name: str, code: Code, factories: dict[str, Any], servers: list[Any], own_server: int, prefer_faster: bool
    ) -> None:
        self._name = name
        os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Ray masks no GPU from an actor that asked for none.
        code.activate()
        make.FACTORIES.update(factories)
        self._core = Core()
        self._models: Models = LocalModels()
        if servers:
            served = ServedModels(servers, own_server, self._core)
            self._models = FasterModels(self._models, served) if prefer_faster else served

    def __repr__(self) -> str:
        return self._name

    def ready(self) -> str:
        """Gives the id of this worker's node."""
        return ray.get_runtime_context().get_node_id()

    def run(self, job: Any) -> Reply:
        unblock_for_user_code()
        value = error = trace = None
        summary = ""
        with self._core, one_thread():
            began = time.monotonic()
            try:
                # Entering the user's folder can cost more than a step of their environment, so a job does it once.
                with user_code.inside():
                    value = job.run(self._models)
            except (InputError, RunError) as lasting:
                error = variables.hidden_in(lasting)
            except (Exception, SystemExit) as fault:
                cause = guards.Exited.instead_of(fault) if isinstance(fault, SystemExit) else fault
                trace = guards.explain(cause.with_traceback(fault.__traceback__))
                summary = guards.summary(cause)
        return Reply(value, error, trace, time.monotonic() - began, memory_mb(), summary, outputs.unsent())

    def close(self) -> list[outputs.Change]:
        instances.close_all()
        user_code.release()
        return outputs.unsent()


RemoteWorker = ray.remote(RolloutWorker)


def send(worker: Any, job: Any) -> Any:
    """Ray's dashboard lists the call under the name of the job's class."""
    return worker.run.options(name=type(job).__name__).remote(job)
