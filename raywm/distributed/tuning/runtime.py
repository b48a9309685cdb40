"""Being in Ray for a while: in one that is running, or in a private one."""

import contextlib
import io
import logging
import os
import socket
import sys
import threading
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from raywm.distributed.actors.signals import blocked_in_new_processes
from raywm.distributed.tuning.private import LOOPBACK, PrivateRay
from raywm.distributed.tuning.surroundings import ray_logs_to, stderr_to, unless_set, variables
from raywm.errors import InputError
from raywm.process import replaced

_TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


def running_cluster() -> str | None:
    """The address of a Ray that this process is in, was pointed at, or that this user started on this machine."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return "auto"
    address = os.environ.get("RAY_ADDRESS")
    if address == "local":
        return None
    if address:
        if "://" in address:
            raise InputError(f"RAY_ADDRESS is {address}. To run there, pass --address with the dashboard's URL.")
        if address != "auto" and not _listens(address):
            raise InputError(f"RAY_ADDRESS is {address}, and nothing answers there. Start Ray, or unset it.")
        return address
    root = os.environ.get("RAY_TMPDIR") or (sys.platform == "linux" and os.environ.get("TMPDIR")) or "/tmp"
    left_by_ray_start = Path(root, "ray", "ray_current_cluster")
    with contextlib.suppress(OSError):
        address = left_by_ray_start.read_text().strip()
        if left_by_ray_start.stat().st_uid == os.getuid() and _listens(address):
            return address
    return None


def _listens(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=3).close()
    except (OSError, ValueError):
        return False
    return True


@contextlib.contextmanager
def connected(
    address: str | None, dashboard: bool, log: Path, host: str = LOOPBACK, workers: int = 0
) -> Iterator[str | None]:
    """Be in Ray for a while, with its output sent to `log`. Gives the dashboard's address. Calls may nest.

    With no `address`, this starts a Ray that listens on `host`. It comes with processes for a trial's driver and
    for `workers` rollout workers, which have done their imports.
    """
    with variables(unless_set(_TUNE)), contextlib.ExitStack() as stack:
        import ray

        if not ray.is_initialized():
            stack.enter_context(_joined(address, log) if address else _started(dashboard, log, host, workers))
        import_module("ray.tune")
        # To count their users, Tune would import MLflow, Weights & Biases and more, which takes over a second.
        stack.enter_context(replaced(import_module("ray.air._internal.usage"), tag_callbacks=lambda callbacks: False))
        stack.enter_context(ray_logs_to(log))
        url = ray._private.worker.get_dashboard_url()
        yield f"http://{url}" if url else None


def token_file() -> str:
    """Where the user finds the token that the dashboard of the connected Ray asks for."""
    return os.environ.get("RAY_AUTH_TOKEN_PATH", "~/.ray/auth_token")


def ensure_ray() -> None:
    """Be in Ray from now on, as after `ray.init()`. One that has to be started is private, and ends with us."""
    import ray

    if ray.is_initialized():
        return
    address = running_cluster()
    with variables({}), contextlib.ExitStack() as on_failure:
        if address:
            ray.init(address)
        else:
            on_failure.enter_context(contextlib.closing(PrivateRay(Path(os.devnull)))).start()
        on_failure.pop_all()


@contextlib.contextmanager
def _joined(address: str, log: Path) -> Iterator[None]:
    import ray

    try:
        with _starting(log):
            try:
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except (ray.exceptions.AuthenticationError, RuntimeError, ConnectionError) as error:
                raise InputError(
                    f"cannot join the Ray at {address}: {str(error).strip()}\nIt needs the same Ray, Python and "
                    "token (~/.ray/auth_token) as this command. For a private Ray instead, set RAY_ADDRESS=local."
                ) from None
        yield
    finally:
        with stderr_to(log):
            ray.shutdown()


@contextlib.contextmanager
def _started(dashboard: bool, log: Path, host: str, workers: int) -> Iterator[None]:
    with contextlib.closing(PrivateRay(log)) as private:
        with _starting(log):
            private.start(host, dashboard, processes=workers + 1 if workers else 0, quiet=True)
        private.await_dashboard()
        # Tune would pass some variables to its actors, which then could not use the waiting processes. Here they
        # inherit them all.
        with (
            replaced(import_module("ray.tune.execution.class_cache"), DEFAULT_ENV_VARS={}, ENV_VARS_TO_PROPAGATE=set()),
            variables({"RAY_AUTH_TOKEN_PATH": str(private.token_file)}),
        ):
            yield


@contextlib.contextmanager
def _starting(log: Path) -> Iterator[None]:
    """Keep Ray's start quiet. It is mostly waiting, so Tune is imported meanwhile."""
    importing = threading.Timer(0.5, import_module, ("ray.tune",))
    with blocked_in_new_processes(), stderr_to(log), contextlib.redirect_stdout(io.StringIO()):
        importing.start()
        try:
            yield
        finally:
            importing.join()
