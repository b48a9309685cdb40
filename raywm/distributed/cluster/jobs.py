"""Commands on a cluster's head, through Ray's client of its Jobs API."""

import asyncio
import contextlib
import logging
import tempfile
import uuid
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

import aiohttp
import ray
import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobSubmissionClient

from raywm.distributed.tuning.surroundings import variables
from raywm.errors import InputError, RunError

PATIENCE = 60  # Seconds, once the cluster has answered.
_TOKEN_REMEDY = (
    "Copy ~/.ray/auth_token from the machine that ran `ray up` (or from the head) to the same place here, or set "
    "RAY_AUTH_TOKEN."
)
for _module in ("dashboard_sdk", "job.sdk"):  # They report each upload and each stream's end.
    logging.getLogger(f"ray.dashboard.modules.{_module}").setLevel(logging.ERROR)


class LostContactError(RunError):
    """The cluster answered at first, and no longer does."""


def dashboard_url(address: str) -> str:
    try:
        parts = urlsplit(address if "://" in address else f"http://{address}")
        port = "" if parts.port or "://" in address else ":8265"
        if parts.scheme in ("http", "https") and parts.hostname:
            return f"{parts.scheme}://{parts.netloc}{port}{parts.path}".rstrip("/")
    except ValueError:
        pass
    raise InputError(f"--address {address} is not a dashboard's URL. Write it as in http://127.0.0.1:8265.")


class _Client(JobSubmissionClient):
    def _do_request(self, method: str, endpoint: str, **options: Any) -> requests.Response:
        """Ray's would wait without end, and show the token to any proxy that the environment names."""
        seconds = 10 if endpoint == "/api/version" else PATIENCE
        return super()._do_request(method, endpoint, timeout=seconds, proxies={"no_proxy": "*"}, **options)


def _connect(url: str) -> _Client:
    """A cluster without authentication refuses a token, so ours is sent only on demand."""
    with variables({"RAY_API_SERVER_ADDRESS": url}):  # Or RAY_ADDRESS would take the place of `url`.
        try:
            return _Client(url, headers={"Authorization": ""})
        except AuthenticationError:
            return _Client(url)


class Jobs:
    def __init__(self, url: str, name: str, remedy: str) -> None:
        """Checks that the cluster called `name` answers, accepts our token and runs our Ray."""
        self.url = url
        self._name = name
        try:
            self._client = _connect(url)
        except (AuthenticationError, requests.exceptions.InvalidHeader) as error:
            if "Authentication failed" in str(error):
                raise InputError(f"{name} refused this machine's token. {_TOKEN_REMEDY}") from None
            raise InputError(f"{name} wants a token, and this machine has none. {_TOKEN_REMEDY}") from None
        except (ConnectionError, requests.Timeout):
            raise InputError(f"no Ray dashboard answers at {name}. {remedy}") from None
        except (requests.RequestException, RuntimeError, ValueError, KeyError, TypeError):
            raise InputError(f"what answers at {name} is not a Ray dashboard. {remedy}") from None
        theirs = self._client._server_ray_version
        if theirs != ray.__version__:
            raise InputError(
                f"{name} runs Ray {theirs}, and raywm needs {ray.__version__}. Install this raywm on every node and "
                "restart Ray, as `ray up` does."
            )

    @contextlib.contextmanager
    def _explained(self) -> Iterator[JobSubmissionClient]:
        try:
            yield self._client
        except (requests.HTTPError, RuntimeError, AuthenticationError) as error:
            raise RunError(f"{self._name} refused: {str(error)[-2000:]}") from None
        except requests.RequestException:
            raise LostContactError(f"Lost contact with {self._name}.") from None

    def submit(self, label: str, entrypoint: str, archive: bytes | None = None) -> str:
        """Start a shell command on the head, in a folder that holds what the zip `archive` does."""
        job = f"raywm-{label}-{uuid.uuid4().hex[:8]}"
        with self._explained() as client, tempfile.TemporaryDirectory(prefix="raywm-") as scratch:
            environment = {}
            if archive:
                file = Path(scratch, "parcel.zip")
                file.write_bytes(archive)
                environment["working_dir"] = str(file)
            return client.submit_job(entrypoint=entrypoint, submission_id=job, runtime_env=environment)

    def info(self, job: str) -> JobDetails:
        with self._explained() as client:
            return client.get_job_info(job)

    def is_running(self, job: str) -> bool:
        return not self.info(job).status.is_terminal()

    def remove(self, job: str) -> None:
        """Stop a job, and take it off the dashboard's list."""
        with self._explained() as client:
            client.stop_job(job)
        for _ in self._stream(job):  # It ends with the job.
            pass
        with self._explained() as client:
            client.delete_job(job)

    def output(self, job: str) -> Iterator[str]:
        """The lines that a job prints, as they come, until it has ended."""
        count = 0
        rest = ""
        for text in self._stream(job):
            *lines, rest = (rest + text).split("\n")
            count += len(lines)
            yield from lines
        if self.is_running(job):
            raise LostContactError(f"Lost contact with {self._name}.")
        with self._explained() as client:
            whole = client.get_job_logs(job)
        yield from whole.split("\n")[count:-1]  # The stream can end before the last lines.

    def _stream(self, job: str) -> Iterator[str]:
        """However it ends, the job's state tells why."""
        texts = self._client.tail_job_logs(job)
        with asyncio.Runner() as runner:
            while (text := runner.run(self._next(job, texts))) is not None:
                yield text

    async def _next(self, job: str, texts: AsyncIterator[str]) -> str | None:
        text = asyncio.ensure_future(anext(texts))
        while not (await asyncio.wait([text], timeout=PATIENCE))[0]:
            if not self.is_running(job):  # The stream has no heartbeat, so this is what notices a lost head.
                return None
        try:
            return text.result()
        except (StopAsyncIteration, aiohttp.ClientError, RuntimeError, TimeoutError):
            return None

    def download(self, job: str, filename: str, sink: IO[bytes]) -> None:
        """A file that lies beside a job's log."""
        query = {"node_id": self.info(job).driver_node_id, "filename": filename, "lines": -1, "timeout": 3600}
        with self._explained() as client:
            reply = client._do_request("GET", "/api/v0/logs/file", params=query, stream=True)
            reply.raise_for_status()
            sink.writelines(reply.iter_content(2**20))
