"""Finding a running Ray, or starting a private one."""

import contextlib
import logging
import os
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import psutil

from raywm.errors import InputError

# Ray reads these when it is imported, and its processes inherit them.
_EMBEDDED = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this binds Ray to loopback on every system
    "RAY_process_group_cleanup_enabled": "1",  # children of a killed worker go with it
    "RAY_worker_niceness": "0",  # at Ray's default, any other busy process all but stops the rollouts
    # Ray would start a worker for each core and wait for them all. Tune's actors have a runtime_env, and use none.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
_TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}
_dashboards: list[str | None] = []  # of the Ray that `connected` joined, for calls nested inside it


def running_cluster() -> str | None:
    """The address of a Ray that this process is in, was pointed at, or that `ray start` left on this machine."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return "auto"
    if (address := os.environ.get("RAY_ADDRESS")) == "local":
        return None
    if address:
        if "://" in address:
            raise InputError(f"RAY_ADDRESS is {address}. To run there, pass --address with the dashboard's URL.")
        if address != "auto" and not _listens(address):
            raise InputError(f"RAY_ADDRESS is {address}, and nothing answers there. Start Ray, or unset it.")
        return address
    root = os.environ.get("RAY_TMPDIR") or (sys.platform == "linux" and os.environ.get("TMPDIR")) or "/tmp"
    with contextlib.suppress(OSError):
        address = Path(root, "ray", "ray_current_cluster").read_text().strip()
        return address if _listens(address) else None
    return None


def _listens(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=3).close()
    except (OSError, ValueError):
        return False
    return True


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
    sys.stderr.flush()
    saved = os.dup(2)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)


@contextlib.contextmanager
def _ray_logs_to(log: Path) -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.rllib")]
    before = [(logger.handlers, logger.propagate) for logger in loggers]
    with contextlib.closing(logging.FileHandler(log)) as handler:
        for logger in loggers:
            logger.handlers, logger.propagate = [handler], False
        try:
            yield
        finally:
            for logger, (handlers, propagate) in zip(loggers, before, strict=True):
                logger.handlers, logger.propagate = handlers, propagate


@contextlib.contextmanager
def connected(address: str | None, dashboard: bool, log: Path) -> Iterator[str | None]:
    """Be in Ray for a while, with its output sent to `log`. Gives the dashboard's address. Calls may nest."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_environment(_TUNE | ({} if address else _EMBEDDED)))
        import ray

        if not ray.is_initialized():
            others = set(psutil.Process().children(recursive=True))
            stack.callback(_leave, others, log)
            # Ray's start is mostly waiting, so Tune is imported meanwhile.
            importing = threading.Timer(0.5, import_module, ("ray.tune",))
            importing.start()
            local = {} if address else {"include_dashboard": dashboard, "_node_ip_address": "127.0.0.1"}
            with _stderr_to(log), tempfile.TemporaryFile("w") as sink, contextlib.redirect_stdout(sink):
                try:
                    context = ray.init(address or "local", log_to_driver=False, logging_level=logging.ERROR, **local)
                except (ray.exceptions.AuthenticationError, RuntimeError, ConnectionError) as error:
                    if not address:
                        raise
                    raise InputError(
                        f"cannot join the Ray at {address}: {str(error).strip()}\nIt needs the same Ray, Python and "
                        "token (~/.ray/auth_token) as this command. For a private Ray instead, set RAY_ADDRESS=local."
                    ) from None
                finally:
                    importing.join()
            _dashboards.append(context.dashboard_url)
            stack.callback(_dashboards.clear)
        import_module("ray.tune")
        stack.enter_context(_ray_logs_to(log))
        yield next((f"http://{url}" for url in _dashboards if url), None)


def _leave(others: set[psutil.Process], log: Path) -> None:
    """Ray's shutdown does not wait for its agents and workers, so whatever it started is ended here."""
    import ray

    started = set(psutil.Process().children(recursive=True)) - others
    with _stderr_to(log):
        ray.shutdown()
    for process in started:
        with contextlib.suppress(psutil.Error):
            process.kill()
