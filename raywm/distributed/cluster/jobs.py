"""A client of Ray's Jobs API.

Ray's own `JobSubmissionClient` does not serve here. It sends the token through any proxy that the environment names,
its log stream has no heartbeat with which to notice a lost head, and it cannot download the file that `pull` needs.
"""

import asyncio
import hashlib
import os
import uuid
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

import aiohttp
import requests

from raywm.errors import InputError, RunError
from raywm.stored import Tree

PATIENCE = 60  # seconds, once the cluster has answered
_TOKEN_REMEDY = (
    "Copy ~/.ray/auth_token from the machine that ran `ray up` (or from the head) to the same place here, or set "
    "RAY_AUTH_TOKEN."
)


class LostContactError(RunError):
    """The cluster answered at first, and no longer does."""


def _token() -> str:
    if token := os.environ.get("RAY_AUTH_TOKEN", "").strip():
        return token
    try:
        return Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser().read_text().strip()
    except (OSError, ValueError):
        return ""


def dashboard_url(address: str) -> str:
    try:
        parts = urlsplit(address if "://" in address else f"http://{address}")
        port = "" if parts.port or "://" in address else ":8265"
        if parts.scheme in ("http", "https") and parts.hostname:
            return f"{parts.scheme}://{parts.netloc}{port}{parts.path}".rstrip("/")
    except ValueError:
        pass
    raise InputError(f"--address {address} is not a dashboard's URL. Write it as in http://127.0.0.1:8265.")


class Jobs:
    def __init__(self, url: str, name: str, remedy: str) -> None:
        """Checks that the cluster called `name` answers, accepts our token and runs our Ray."""
        self.url, self._name, self._http = url, name, requests.Session()
        self._http.trust_env = False  # the token must not pass through a proxy that the log stream would bypass
        self._headers: dict[str, str] = {}
        try:
            reply = self._http.get(f"{url}/api/version", timeout=10)
            if reply.status_code == 401:  # a cluster without authentication refuses a token, so it is sent on demand
                if not (token := _token()) or not (token.isascii() and token.isprintable()):
                    raise InputError(f"{name} wants a token, and this machine has none. {_TOKEN_REMEDY}")
                self._headers = {"Authorization": f"Bearer {token}"}
                reply = self._http.get(f"{url}/api/version", headers=self._headers, timeout=10)
        except requests.RequestException:
            raise InputError(f"no Ray dashboard answers at {name}. {remedy}") from None
        if reply.status_code in (401, 403):
            raise InputError(f"{name} refused this machine's token. {_TOKEN_REMEDY}")
        try:
            theirs = reply.json()["ray_version"]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"what answers at {name} is not a Ray dashboard. {remedy}") from None
        if theirs != (ours := metadata.version("ray")):
            raise InputError(
                f"{name} runs Ray {theirs}, and raywm needs {ours}. Install this raywm on every node and restart Ray, "
                "as `ray up` does."
            )

    def _call(self, method: str, path: str, **options: Any) -> requests.Response:
        try:
            reply = self._http.request(
                method, f"{self.url}/api/{path}", headers=self._headers, timeout=PATIENCE, **options
            )
        except requests.RequestException:
            raise LostContactError(f"Lost contact with {self._name}.") from None
        if not reply.ok:
            raise RunError(f"{self._name} answered {reply.status_code} to {method} {path}: {reply.text[-2000:]}")
        return reply

    def submit(self, label: str, entrypoint: str, archive: bytes | None = None) -> str:
        """Start a shell command on the head, in a folder that holds what the zip `archive` does."""
        job, environment = f"raywm-{label}-{uuid.uuid4().hex[:8]}", {}
        if archive:
            package = f"_ray_pkg_{hashlib.sha256(archive).hexdigest()[:32]}.zip"
            self._call("PUT", f"packages/gcs/{package}", data=archive)
            environment = {"working_dir": f"gcs://{package}"}
        self._call("POST", "jobs/", json={"entrypoint": entrypoint, "submission_id": job, "runtime_env": environment})
        return job

    def info(self, job: str) -> Tree:
        return self._call("GET", f"jobs/{job}").json()

    def stop(self, job: str) -> None:
        self._call("POST", f"jobs/{job}/stop")

    def delete(self, job: str) -> None:
        self._call("DELETE", f"jobs/{job}")

    def follow(self, job: str, take: Callable[[str], bool]) -> Tree | None:
        """Pass on each line of a job's output. Gives the job's last state, or None as soon as `take` says True."""
        count, rest = 0, ""

        def feed(text: str) -> bool:
            nonlocal count, rest
            count += len(text)
            *lines, rest = (rest + text).split("\n")
            return any(take(line) for line in lines)

        async def listen() -> bool:
            async with (
                aiohttp.ClientSession(headers=self._headers) as http,
                http.ws_connect(f"{self.url}/api/jobs/{job}/logs/tail", heartbeat=PATIENCE, max_msg_size=0) as stream,
            ):
                async for message in stream:
                    if message.type == aiohttp.WSMsgType.TEXT and feed(message.data):
                        return True
            return False

        try:
            if asyncio.run(listen()):
                return None
        except (aiohttp.ClientError, TimeoutError):
            pass  # the job's state tells whether that matters
        if (info := self.info(job))["status"] in ("PENDING", "RUNNING"):
            raise LostContactError(f"Lost contact with {self._name}.")
        # The stream can end before the last lines.
        return None if feed(self._call("GET", f"jobs/{job}/logs").json()["logs"][count:]) else info

    def download(self, job: str, filename: str, sink: IO[bytes]) -> None:
        """A file that lies beside a job's log."""
        query = {"node_id": self.info(job)["driver_node_id"], "filename": filename, "lines": -1, "timeout": 3600}
        try:
            for chunk in self._call("GET", "v0/logs/file", params=query, stream=True).iter_content(2**20):
                sink.write(chunk)
        except requests.RequestException:
            raise LostContactError(f"Lost contact with {self._name}.") from None
