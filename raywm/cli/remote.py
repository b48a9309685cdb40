"""Having a command served elsewhere: as a job on a cluster's head, or by a process that outlives this one."""

import contextlib
import shlex
import signal
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raywm import __version__
from raywm.cli.protocol import Relay, encode
from raywm.errors import InputError, RunError

if TYPE_CHECKING:
    from raywm.distributed.cluster.jobs import Jobs

SERVE = "raywm.cli.serve"


def in_background(command: str, **arguments: Any) -> None:
    """Relay a training command's output until it has begun, and then let go of it."""
    request = encode({"command": command, "version": __version__, "background": True, **arguments})
    relay = Relay(detach=True)
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", SERVE, request],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        detached = any(relay.take(line.rstrip("\n")) for line in child.stdout or ())
    except KeyboardInterrupt:
        child.send_signal(signal.SIGTERM)
        child.communicate()
        raise
    if not detached:
        relay.finish(child.wait(), f"The background process ended with status {child.returncode}.")


class Head:
    """The head of the cluster that `--cluster` or `--address` names."""

    def __init__(self, cluster: str | None, address: str | None) -> None:
        if cluster and address:
            raise InputError("--cluster and --address each name a cluster. Keep one.")
        if not cluster and not address:
            raise InputError("--cluster or --address is empty. Name the cluster, or leave the option out.")
        self._cluster = cluster
        self._address = address
        self._flag = shlex.join(["--cluster", cluster] if cluster else ["--address", str(address)])

    @contextlib.contextmanager
    def _reached(self) -> Iterator["Jobs"]:
        from raywm.distributed.cluster.jobs import Jobs, dashboard_url
        from raywm.distributed.cluster.tunnel import tunnel

        if self._cluster:
            with tunnel(self._cluster) as url:
                yield Jobs(url, f"the head of {self._cluster}", f"Start Ray there: ray up {self._cluster}")
        else:
            url = dashboard_url(str(self._address))
            yield Jobs(
                url, url, "Give the dashboard's URL (port 8265 by default), or use --cluster, which tunnels to it."
            )

    def _submit(self, jobs: "Jobs", command: str, parcel: bytes | None = None, **arguments: Any) -> str:
        request = encode({"command": command, "version": __version__, "flag": self._flag, **arguments})
        if len(request) > 100_000:  # Linux takes 128 KiB in one argument
            raise InputError("the command line is too long to send. Put the settings in the experiment's file.")
        return jobs.submit(command, f"exec python -P -m {SERVE} {request}", parcel)

    def _follow(self, jobs: "Jobs", job: str, relay: Relay) -> None:
        info = jobs.follow(job, relay.take)
        if info is None:
            return
        if info.status == "STOPPED":
            raise KeyboardInterrupt
        if not relay.begun and info.driver_exit_code:
            raise InputError(
                f"the head could not start raywm: {' '.join(relay.before[-1:])}\nInstall raywm {__version__} in the "
                "Python environment that runs Ray, and have that on the PATH of `ray start`."
            )
        relay.finish(info.driver_exit_code, f"The job {job} failed: {info.message}")

    def _dashboard(self, jobs: "Jobs", detach: bool) -> str:
        """How the user reaches it. Our own tunnel ends with this process."""
        if not self._cluster:
            return jobs.url
        lasting = f"http://127.0.0.1:8265, after: ray dashboard {shlex.quote(self._cluster)}"
        return lasting if detach else f"{jobs.url} meanwhile, or {lasting}"

    def train(self, command: str, detach: bool, parcel: bytes | None = None, **arguments: Any) -> None:
        """Launch or resume. The run does not depend on this process, whatever becomes of it."""
        from raywm.distributed.cluster.jobs import LostContactError

        with self._reached() as jobs:
            dashboard = self._dashboard(jobs, detach)
            job = self._submit(jobs, command, parcel, dashboard=dashboard, detach=detach, **arguments)
            again = f"To follow it: raywm logs RUN --follow {self._flag}. To end it: raywm stop RUN {self._flag}"
            try:
                self._follow(jobs, job, Relay(detach))
            except LostContactError as error:
                raise RunError(f"{error} The run goes on, unless the head is lost; then resume it.\n{again}") from None
            except KeyboardInterrupt:
                if jobs.is_running(job):
                    print(f"\nThe run goes on. {again}", file=sys.stderr)
                raise

    @contextlib.contextmanager
    def _errand(self, command: str, **arguments: Any) -> Iterator[tuple["Jobs", str, Relay]]:
        """A job that is of no use once this process has gone, nor in the dashboard's list once it has ended."""
        with self._reached() as jobs:
            job = self._submit(jobs, command, **arguments)
            relay = Relay()
            try:
                self._follow(jobs, job, relay)
                yield jobs, job, relay
            finally:
                with contextlib.suppress(RunError):
                    jobs.remove(job)

    def ask(self, command: str, **arguments: Any) -> None:
        with self._errand(command, **arguments):
            pass

    def fetch(self, run: str, folder: Path) -> None:
        with self._errand("pull", run=run) as (jobs, job, relay), tempfile.TemporaryFile(dir=folder) as file:
            jobs.download(job, relay.archive, file)
            try:
                with zipfile.ZipFile(file) as archive:
                    archive.extractall(folder)
            except zipfile.BadZipFile as error:
                raise RunError(f"The download of {run} is incomplete ({error}). Pull again.") from None
