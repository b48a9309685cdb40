"""Having a command served elsewhere: as a job on a cluster's head, or by a process that outlives this one.

`raywm.cli.serve` takes a request as its argument. What it prints is shown here, until it gives its answer.
"""

import contextlib
import json
import shlex
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from raywm import __version__
from raywm.errors import InputError, RunError
from raywm.stored import Tree

if TYPE_CHECKING:
    from raywm.distributed.cluster.jobs import Jobs

SERVE = ("-P", "-m", "raywm.cli.serve")
BEGIN = "raywm has the request."  # The lines before it are Ray's.
_ANSWER = "raywm answers: "


class Answer(NamedTuple):
    """The command's exit status, with an error's message or the name of a file to download."""

    status: int
    text: str = ""

    def send(self) -> None:
        print(_ANSWER + json.dumps(self), flush=True)

    def result(self) -> str:
        if self.status == 130:
            raise KeyboardInterrupt
        if self.status:
            raise InputError(self.text) if self.status == 2 else RunError(self.text)
        return self.text


def encode(request: Tree) -> str:
    """Letters and digits only, so nothing that a user typed means anything to a shell."""
    return json.dumps(request).encode().hex()


def decode(text: str) -> Tree:
    return json.loads(bytes.fromhex(text))


def _relay(lines: Iterator[str]) -> Answer | None:
    for line in lines:
        _, marker, answer = line.partition(_ANSWER)  # The user's code may have left its last line open.
        if marker:
            return Answer(*json.loads(answer))
        print(line.rstrip("\n"), flush=True)
    return None


def in_background(command: str, **arguments: Any) -> None:
    """Relay a training command's output until it has begun, and then let go of it."""
    request = encode({"command": command, "version": __version__, "flag": "", **arguments})
    child = subprocess.Popen(
        [sys.executable, *SERVE, request],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        answer = _relay(iter(child.stdout or ()))
    except KeyboardInterrupt:
        child.terminate()
        child.communicate()
        raise
    if not answer:
        raise RunError(f"The background process ended with status {child.wait()}.")
    answer.result()


class Head:
    """The head of the cluster that `--cluster` or `--address` names."""

    def __init__(self, cluster: str | None, address: str | None) -> None:
        if cluster and address:
            raise InputError("--cluster and --address each name a cluster. Keep one.")
        if not cluster and not address:
            raise InputError("--cluster or --address is empty. Name the cluster, or leave the option out.")
        self._cluster = cluster
        self._address = str(address)
        self._flag = shlex.join(["--cluster", cluster] if cluster else ["--address", self._address])

    def train(self, command: str, detach: bool, parcel: bytes | None = None, **arguments: Any) -> None:
        """Launch or resume. The run does not depend on this process, whatever becomes of it."""
        from raywm.distributed.cluster.jobs import LostContactError

        with self._reached() as jobs:
            dashboard = self._dashboard(jobs, detach)
            job = self._submit(jobs, command, parcel, dashboard=dashboard, detach=detach, **arguments)
            again = f"To follow it: raywm logs RUN --follow {self._flag}. To end it: raywm stop RUN {self._flag}"
            try:
                answer = _follow(jobs, job)
            except LostContactError as error:
                raise RunError(f"{error} The run goes on, unless the head is lost; then resume it.\n{again}") from None
            except KeyboardInterrupt:
                print(f"\nThe run goes on. {again}", file=sys.stderr)
                raise
        answer.result()

    def ask(self, command: str, **arguments: Any) -> None:
        with self._errand(command, **arguments) as (jobs, job):
            _follow(jobs, job).result()

    def fetch(self, run: str, folder: Path) -> None:
        with self._errand("pull", run=run) as (jobs, job), tempfile.TemporaryFile(dir=folder) as file:
            jobs.download(job, _follow(jobs, job).result(), file)
            try:
                with zipfile.ZipFile(file) as archive:
                    archive.extractall(folder)
            except zipfile.BadZipFile as error:
                raise RunError(f"The download of {run} is incomplete ({error}). Pull again.") from None

    @contextlib.contextmanager
    def _errand(self, command: str, **arguments: Any) -> Iterator[tuple["Jobs", str]]:
        """A job that is of no use once this process has gone, nor in the dashboard's list once it has ended."""
        with self._reached() as jobs:
            job = self._submit(jobs, command, **arguments)
            try:
                yield jobs, job
            finally:
                with contextlib.suppress(RunError):
                    jobs.remove(job)

    @contextlib.contextmanager
    def _reached(self) -> Iterator["Jobs"]:
        from raywm.distributed.cluster.jobs import Jobs, dashboard_url
        from raywm.distributed.cluster.tunnel import tunnel

        if self._cluster:
            with tunnel(self._cluster) as url:
                yield Jobs(url, f"the head of {self._cluster}", f"Start Ray there: ray up {self._cluster}")
        else:
            url = dashboard_url(self._address)
            yield Jobs(url, url, "Give the dashboard's URL (usually port 8265), or use --cluster, which tunnels to it.")

    def _submit(self, jobs: "Jobs", command: str, parcel: bytes | None = None, **arguments: Any) -> str:
        request = encode({"command": command, "version": __version__, "flag": self._flag, **arguments})
        if len(request) > 125_000:  # Linux takes 128 KiB in one argument.
            raise InputError("the command line is too long to send. Put the settings in the experiment's file.")
        return jobs.submit(command, shlex.join(["exec", "python", *SERVE, request]), parcel)

    def _dashboard(self, jobs: "Jobs", detach: bool) -> str:
        """How the user reaches it. Our own tunnel ends with this process."""
        if not self._cluster:
            return jobs.url
        lasting = f"http://127.0.0.1:8265, after: ray dashboard {shlex.quote(self._cluster)}"
        return lasting if detach else f"{jobs.url} meanwhile, or {lasting}"


def _follow(jobs: "Jobs", job: str) -> Answer:
    lines = jobs.output(job)
    has_begun = any(line == BEGIN for line in lines)
    if answer := _relay(lines):
        return answer
    info = jobs.info(job)
    if info.status == "STOPPED":
        return Answer(130)
    if has_begun or not info.driver_exit_code:
        return Answer(1, f"The job {job} failed: {info.message}")
    raise InputError(
        f"the head could not start raywm: {str(info.message).strip().splitlines()[-1]}\nInstall raywm {__version__} "
        "in the Python environment that runs Ray, and have that on the PATH of `ray start`."
    )
