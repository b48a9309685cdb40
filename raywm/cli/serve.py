"""`python -m raywm.cli.serve REQUEST`: does a command for `raywm.cli.remote`, on a head or in the background.

The request's `flag` is the option that names the cluster, and is empty in the background.
"""

import json
import os
import shlex
import signal
import sys
import time
import traceback
import zipfile
from pathlib import Path

from raywm import __version__
from raywm.cli import logs, status, stop
from raywm.cli.display import Display, typed
from raywm.cli.remote import BEGIN, Answer, decode
from raywm.errors import InputError, RunError
from raywm.process import discard
from raywm.runs import copies
from raywm.runs.mirror.storage import viewed
from raywm.runs.run import Run
from raywm.stored import Tree
from raywm.user_code import variables

ARCHIVE_SECONDS = 6 * 3600  # How long an archive waits for a download whose client has vanished.


class _ServedDisplay(Display):
    """The user is elsewhere, so the commands that it suggests must reach the run from there."""

    def __init__(self, request: Tree) -> None:
        super().__init__()
        self._given = request["run"]
        self._flag = request["flag"]
        self._detach = request["detach"]

    def _commands(self, run: Run, *names: str) -> list[str]:
        where = shlex.quote(self._given) if copies.is_uri(self._given) else typed(run.path)
        return [f"raywm {name} {where} {self._flag}".rstrip() for name in names]

    def started(self) -> None:
        if self.run and self._detach:
            self._suggest(self._commands(self.run, "status", "logs --follow", "stop"))
            Answer(0).send()
        if not self._flag:  # Nobody reads on, and log.txt has it all.
            discard(sys.stdout.fileno(), inheritable=False)

    def _next_commands(self, run: Run, unfinished: bool) -> list[str]:
        if not self._flag:
            return super()._next_commands(run, unfinished)
        return self._commands(run, "resume", "pull") if unfinished else self._commands(run, "pull")


def _train(request: Tree, parcel: Path) -> None:
    from raywm import api
    from raywm.distributed.cluster.parcel import unpack

    if "dashboard" in request:
        os.environ["RAYWM_DASHBOARD"] = request["dashboard"]
    with _ServedDisplay(request).shown() as display:
        if request["command"] == "resume":
            api.resume(request["run"], request["overrides"], progress=display)
        else:
            experiment = request["experiment"] if "experiment" in request else unpack(parcel)
            api.launch(experiment, request.get("overrides"), request["run"], progress=display)


def _offer_archive(where: str) -> None:
    """Put the run beside this job's log, where the dashboard serves files, until the job is stopped."""
    path = Path("/proc/self/fd/1").resolve().with_name(f"raywm-pull-{os.getpid()}.zip")
    try:
        with (
            viewed(where, summary_only=False) as run,
            copies.snapshot(run.path) as frozen,
            zipfile.ZipFile(path, "w", strict_timestamps=False) as archive,
        ):
            for name in copies.contents(frozen):
                archive.write(frozen / name, name)
        Answer(0, path.name).send()
        time.sleep(ARCHIVE_SECONDS)
    finally:
        path.unlink(missing_ok=True)


def _leave_the_parcel() -> None:
    """Runs lie under the head's home. Actors are sent the user's code, so nodes need not fetch the job's folder."""
    os.chdir(Path.home())
    if config := os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR"):
        os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"] = json.dumps(json.loads(config) | {"runtime_env": {}})


def serve(request: Tree) -> None:
    if request["version"] != __version__:
        raise InputError(
            f"the cluster has raywm {__version__}, and this command is from {request['version']}. Install the same on "
            "both: `ray up` from this checkout does it for the cluster."
        )
    parcel = Path.cwd()
    if request["flag"]:
        _leave_the_parcel()
    match request["command"]:
        case "launch" | "resume":
            _train(request, parcel)
        case "status":
            status.show(request["run"], request["as_json"])
        case "logs":
            logs.show(request["run"], request["follow"])
        case "stop":
            stop.stop(request["run"], f" {request['flag']}")
        case "pull":
            _offer_archive(request["run"])


def main() -> int:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    request = decode(sys.argv[1])
    if request["flag"]:
        print(BEGIN, flush=True)
    else:  # The launcher reads until the pipe closes, so Ray's processes must not inherit it.
        sys.stdout = sys.stderr = os.fdopen(os.dup(1), "w", buffering=1)
        discard(1)
        discard(2)
    try:
        serve(request)
        answer = Answer(0)
    except KeyboardInterrupt:
        answer = Answer(130)
    except (InputError, RunError, OSError) as error:
        answer = Answer(2 if isinstance(error, InputError) else 1, str(error))
    except Exception:
        answer = Answer(1, variables.hide(traceback.format_exc()))
    answer.send()
    return answer.status


if __name__ == "__main__":
    sys.exit(main())
