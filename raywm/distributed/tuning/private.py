"""The Ray that raywm starts for itself. It stays on this machine, and leaves nothing on it.

Ray has no option for some of this, so this file uses its private names. The version of Ray is pinned.
"""

import contextlib
import logging
import os
import re
import secrets
import site
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from raywm import machine
from raywm.distributed.tuning.surroundings import stderr_to, unless_set, variables
from raywm.errors import InputError
from raywm.process import replaced
from raywm.user_code.scratch import Scratch

LOOPBACK = "127.0.0.1"
# A socket's path takes at most 107 bytes, or 103 on macOS, and Ray adds up to 85 to its folder's parent.
LONGEST_PARENT = 18
RAY_BYTES = 2**30  # What Ray's own processes and the launcher take.
KEPT_LOG_BYTES = 2**14  # Of each process.
DASHBOARD_SECONDS = 60
MANY_NODES = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # Despite its name, 0 binds Ray to loopback on Linux too.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_CONFIG = {
    "process_group_cleanup_enabled": True,  # The children of a killed worker go with it.
    "worker_niceness": 0,  # At Ray's default, any other busy process all but stops the rollouts.
    "preload_python_modules": ["raywm.distributed.actors.worker"],
    "idle_worker_killing_time_threshold_ms": 60_000,  # Processes that are started early wait for their actors.
}


def node_resources() -> dict[str, int]:
    """What this machine offers Ray. Left alone, Ray ignores CPU affinity and the limits of a nested cgroup."""
    resources = {"num_cpus": machine.cores()}
    memory = machine.memory()
    if memory < psutil.virtual_memory().total:
        shared = psutil.disk_usage("/dev/shm").free
        resources["object_store_memory"] = max(80 * 2**20, min(int(0.3 * memory), int(0.9 * shared)))
        resources["memory"] = max(memory - RAY_BYTES, memory // 4)
    return resources


class PrivateRay:
    """Once started, it ends with `close` or with `ray.shutdown()`, which Ray also calls as Python exits."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._ending = contextlib.ExitStack()
        self._folder = self._ending.enter_context(ray_folder())
        self._ending.callback(self._keep_errors)
        self._ending.callback(self._end_processes)
        self._processes: list[psutil.Process] = []
        self._descendants: set[psutil.Process] = set()
        self._dashboard: subprocess.Popen[bytes] | None = None
        self.token_file = self._folder / "token"

    def start(self, host: str = LOOPBACK, dashboard: bool = False, processes: int = 0, quiet: bool = False) -> None:
        """Start Ray with this many worker processes. Unless it is `quiet`, what they print is shown here."""
        import ray
        from ray._private import ray_constants, services
        from ray._private.node import Node

        self._write_token()
        inherited = unless_set(ONE_THREAD) | {
            MANY_NODES: "0" if host == LOOPBACK else "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_TOKEN_PATH": str(self.token_file),
            "RAYWM_TMPDIR": str(self._folder),  # For the user's code: an actor is killed, and cannot remove its copy.
        }
        steps: dict[str, Any] = {"start_api_server": _without_waiting(Node.start_api_server)}
        if not dashboard:
            steps = {"start_api_server": _skip, "start_monitor": _skip}  # The monitor only feeds the Cluster page.
        if quiet:
            steps["start_log_monitor"] = _skip
        resources: dict[str, Any] = node_resources()
        with (
            variables(inherited),
            # Ray read these two when it was imported. Under `uv run`, it would install the project again for workers.
            replaced(ray_constants, ENABLE_RAY_CLUSTER=host != LOOPBACK, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
            replaced(services, start_ray_process=partial(self._spawn, services.start_ray_process, processes)),
            replaced(Node, **steps),
        ):
            ray.init(
                "local",
                include_dashboard=dashboard,
                resources={"TPU": 0},  # Ray would ask Google's metadata server about any that it found.
                log_to_driver=not quiet,
                logging_level=logging.ERROR,
                _node_ip_address=host,
                _temp_dir=str(self._folder),
                _memory=resources.pop("memory", None),
                _system_config=_CONFIG | {"worker_maximum_startup_concurrency": max(processes, machine.cores())},
                **resources,
            )
        # Ray would send each process a SIGTERM, which it may block, and wait a second for it.
        ray._private.worker._global_node.kill_all_processes = lambda **_: self._ending.close()

    def await_dashboard(self) -> None:
        """Tell Ray its address. Training can do without one that fails, and the log will say why it did."""
        from ray._private import worker
        from ray._private.ray_constants import DASHBOARD_ADDRESS, KV_NAMESPACE_DASHBOARD
        from ray.experimental.internal_kv import _internal_kv_get

        address = None
        deadline = time.monotonic() + DASHBOARD_SECONDS
        while self._dashboard and self._dashboard.poll() is None and time.monotonic() < deadline:
            if address := _internal_kv_get(DASHBOARD_ADDRESS, namespace=KV_NAMESPACE_DASHBOARD):
                break
            time.sleep(0.05)
        worker._global_node._webui_url = address and address.decode()

    def close(self) -> None:
        import ray

        self._find_descendants()  # While their parents live.
        node = ray._private.worker._global_node
        with self._ending, stderr_to(self._log):
            if node and node.temp_dir == str(self._folder):
                ray.shutdown()

    def _write_token(self) -> None:
        """The user's own if there is one, so that their browser and Ray's commands are let in."""
        from ray._raylet import AuthenticationTokenLoader
        from ray.exceptions import AuthenticationError

        tokens = AuthenticationTokenLoader.instance()
        tokens.reset_cache()
        try:
            known = tokens.has_token(ignore_auth_mode=True)
        except AuthenticationError as error:
            raise InputError(f"cannot read Ray's token: {error}") from None
        self.token_file.write_text(tokens.get_raw_token(ignore_auth_mode=True) if known else secrets.token_hex(32))
        tokens.reset_cache()
        self._ending.callback(tokens.reset_cache)

    def _spawn(self, spawn: Callable[..., Any], processes: int, command: list[str], kind: str, **options: Any) -> Any:
        """Start one of Ray's processes with its own `spawn`, and with our changes."""
        if kind == "raylet":
            count = "--num_prestart_python_workers="  # Ray's is one for each core.
            command = [f"{count}{processes}" if word.startswith(count) else word for word in command]
            # Another Ray on this machine may have the agent's usual port.
            command = [re.sub(r"(?<= --listen-port=)\d+", "0", word) for word in command]
        if kind == "dashboard":
            command.remove("--gcs-is-passive")
            # It asks cloud-metadata addresses who hosts it unless its home has this file, and has sockets in TMPDIR.
            (self._folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
            folder = str(self._folder)
            options["env_updates"] = {"HOME": folder, "TMPDIR": folder, "PYTHONUSERBASE": site.getuserbase()}
        started = spawn(command, kind, **options)
        self._processes.append(psutil.Process(started.process.pid))
        if kind == "dashboard":
            self._dashboard = started.process
        return started

    def _find_descendants(self) -> None:
        for process in self._processes:
            with contextlib.suppress(psutil.Error):
                self._descendants.update(process.children(recursive=True))

    def _end_processes(self) -> None:
        """End the processes that Ray's start made, and all of theirs. Those of a watcher or a callback go on."""
        self._find_descendants()
        for process in (*self._processes, *self._descendants):
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(self._processes, timeout=5)

    def _keep_errors(self) -> None:
        """Ray's folder is about to go, and only it says why a process crashed."""
        with contextlib.suppress(OSError), self._log.open("ab") as log:
            for path in sorted(self._folder.glob("session_latest/logs/*.err")):
                with path.open("rb") as file:
                    file.seek(max(0, path.stat().st_size - KEPT_LOG_BYTES))
                    lines = [line for line in file if not line.startswith(b":")]  # Ray marks its tasks with those.
                if lines:
                    log.writelines([f"--- {path.name}\n".encode(), *lines])


def _skip(node: Any, **arguments: Any) -> None:
    pass


def _without_waiting(start_dashboard: Callable[..., None]) -> Callable[..., None]:
    """Ray waits seconds for the dashboard before it starts the rest, unless it takes this head for a standby."""
    return lambda node, **arguments: start_dashboard(node, **arguments | {"gcs_is_passive": True})


@contextlib.contextmanager
def ray_folder() -> Iterator[Path]:
    """A private folder whose path suits Ray's sockets and command lines. It goes even if this process is killed."""
    parents = [os.environ.get("RAY_TMPDIR", ""), os.environ.get("TMPDIR", ""), "/tmp", "/var/tmp", "/dev/shm"]
    parent = next((parent for parent in parents if _suits_ray(parent)), None)
    if parent is None:
        raise InputError(f"Ray needs a folder to write in. Set RAY_TMPDIR to one of at most {LONGEST_PARENT} letters.")
    with contextlib.closing(Scratch("ray-", parent)) as scratch:
        yield scratch.path


def _suits_ray(parent: str) -> bool:
    plain = re.fullmatch(r"/[\w./-]*", parent, re.ASCII) and len(parent) <= LONGEST_PARENT
    return bool(plain) and os.path.isdir(parent) and os.access(parent, os.W_OK | os.X_OK)
