"""Finding a running Ray, or starting a private one."""

import contextlib
import io
import logging
import os
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil

from raywm import machine
from raywm.distributed.actors.signals import blocked_in_new_processes
from raywm.errors import InputError

LOOPBACK = "127.0.0.1"
# A socket's path takes at most 107 bytes, or 103 on macOS, and Ray adds up to 65 to its temporary folder.
LONGEST_FOLDER = 38
RAY_BYTES = 2**30  # What Ray's own processes and the launcher take.
# Ray reads these when it is imported, and its processes inherit them.
_OWN_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_process_group_cleanup_enabled": "1",  # The children of a killed worker go with it.
    "RAY_worker_niceness": "0",  # At Ray's default, any other busy process all but stops the rollouts.
    # Ray would start a worker for each core and wait for them all. Tune's actors have a runtime_env, and use none.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
_ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # Despite its name, this binds Ray to loopback on Linux too.
_TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}
_dashboards: list[str | None] = []  # Of the Ray that `connected` joined, for calls nested inside it.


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
    left_by_ray_start = _usual_folder() / "ray_current_cluster"
    if not _is_ours(left_by_ray_start):
        return None
    address = left_by_ray_start.read_text().strip()
    return address if _listens(address) else None


def _usual_folder() -> Path:
    """Where Ray keeps its sessions unless it is told otherwise."""
    root = os.environ.get("RAY_TMPDIR") or (sys.platform == "linux" and os.environ.get("TMPDIR")) or "/tmp"
    return Path(root, "ray")


def _is_ours(path: Path) -> bool:
    try:
        return path.stat().st_uid == os.getuid()
    except OSError:
        return False


def _listens(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=3).close()
    except (OSError, ValueError):
        return False
    return True


@contextlib.contextmanager
def ray_folder(private: bool = False) -> Iterator[Path]:
    """Ray's usual folder or, if that is another user's or too long for a socket's path, a temporary one."""
    usual = _usual_folder().absolute()
    with contextlib.suppress(OSError):
        usual.mkdir(exist_ok=True)
    if not private and _is_ours(usual) and len(bytes(usual)) <= LONGEST_FOLDER:
        yield usual
        return
    fits = len(bytes(usual)) + len("-12345678") <= LONGEST_FOLDER and os.access(usual.parent, os.W_OK)
    parent = usual.parent if fits else "/tmp"
    with tempfile.TemporaryDirectory(prefix="ray-", dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def node_resources() -> dict[str, int]:
    """What this machine offers Ray. Left alone, Ray ignores CPU affinity and the limits of a nested cgroup."""
    resources = {"num_cpus": machine.cores()}
    memory = machine.memory()
    if memory < psutil.virtual_memory().total:
        shared = psutil.disk_usage("/dev/shm").free
        resources["object_store_memory"] = max(80 * 2**20, min(int(0.3 * memory), int(0.9 * shared)))
        resources["memory"] = max(memory - RAY_BYTES, memory // 4)
    return resources


@contextlib.contextmanager
def connected(address: str | None, dashboard: bool, log: Path, host: str = LOOPBACK) -> Iterator[str | None]:
    """Be in Ray for a while, with its output sent to `log`. Gives the dashboard's address. Calls may nest.

    With no `address`, this starts a Ray that listens on `host`.
    """
    own = _OWN_RAY | _ON_LOOPBACK if host == LOOPBACK else _OWN_RAY
    with contextlib.ExitStack() as stack:
        stack.enter_context(_environment(_TUNE if address else _TUNE | own))
        import ray

        if not ray.is_initialized():
            context = stack.enter_context(_joined(address, log) if address else _started(dashboard, log, host))
            _dashboards.append(context.dashboard_url)
            stack.callback(_dashboards.clear)
        import_module("ray.tune")
        stack.enter_context(_ray_logs_to(log))
        yield next((f"http://{url}" for url in _dashboards if url), None)


@contextlib.contextmanager
def _joined(address: str, log: Path) -> Iterator[Any]:
    import ray

    try:
        try:
            context = _init(address, log)
        except (ray.exceptions.AuthenticationError, RuntimeError, ConnectionError) as error:
            raise InputError(
                f"cannot join the Ray at {address}: {str(error).strip()}\nIt needs the same Ray, Python and "
                "token (~/.ray/auth_token) as this command. For a private Ray instead, set RAY_ADDRESS=local."
            ) from None
        yield context
    finally:
        with _stderr_to(log):
            ray.shutdown()


@contextlib.contextmanager
def _started(dashboard: bool, log: Path, host: str) -> Iterator[Any]:
    resources: dict[str, Any] = node_resources()
    resources["_memory"] = resources.pop("memory", None)
    others = set(psutil.Process().children())
    with ray_folder(private=host != LOOPBACK) as folder, contextlib.ExitStack() as stack:
        try:
            context = _init(
                "local", log, include_dashboard=dashboard, _node_ip_address=host, _temp_dir=str(folder), **resources
            )
        finally:
            stack.callback(_end, set(psutil.Process().children()) - others, log)
        yield context


def _init(address: str, log: Path, **options: Any) -> Any:
    import ray

    # Ray's start is mostly waiting, so Tune is imported meanwhile.
    importing = threading.Timer(0.5, import_module, ("ray.tune",))
    with blocked_in_new_processes(), _stderr_to(log), contextlib.redirect_stdout(io.StringIO()):
        importing.start()
        try:
            return ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
        finally:
            importing.join()


def _end(children: set[psutil.Process], log: Path) -> None:
    """End the processes that Ray's start made, and all of theirs. Those of a watcher or a callback go on."""
    import ray

    processes = set(children)
    for child in children:
        with contextlib.suppress(psutil.Error):
            processes.update(child.children(recursive=True))
    node = ray._private.worker._global_node
    if node:
        # Ray would send each a SIGTERM, which they block, and wait a second for it.
        node.all_processes.clear()
    with _stderr_to(log):
        ray.shutdown()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(children, timeout=5)


@contextlib.contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    added = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


@contextlib.contextmanager
def _stderr_to(log: Path) -> Iterator[None]:
    """Ray's C++ writes straight to the descriptor, and its child processes inherit it."""
    _flush_stderr()
    saved = os.dup(2)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        _flush_stderr()
        os.dup2(saved, 2)
        os.close(saved)


def _flush_stderr() -> None:
    with contextlib.suppress(OSError):  # After a hang-up, the terminal is gone.
        sys.stderr.flush()


@contextlib.contextmanager
def _ray_logs_to(log: Path) -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.rllib")]
    before = [(logger.handlers, logger.propagate) for logger in loggers]
    with contextlib.closing(logging.FileHandler(log)) as handler:
        for logger in loggers:
            logger.handlers = [handler]
            logger.propagate = False
        try:
            yield
        finally:
            for logger, (handlers, propagate) in zip(loggers, before, strict=True):
                logger.handlers = handlers
                logger.propagate = propagate
