"""`python -m raywm.cli.serve REQUEST`: does a command for `raywm.cli.remote`, on a head or in the background."""

import json
import os
import signal
import sys
import time
import traceback
import zipfile
from pathlib import Path

from raywm import __version__
from raywm.cli import logs, protocol, status, stop
from raywm.errors import InputError, RunError
from raywm.stored import Tree

ARCHIVE_SECONDS = 6 * 3600  # that an archive waits for a download whose client has vanished


def _train(request: Tree, parcel: Path) -> None:
    from raywm import api
    from raywm.cli.served_display import ServedDisplay
    from raywm.distributed.cluster.parcel import unpack

    if "dashboard" in request:
        os.environ["RAYWM_DASHBOARD"] = request["dashboard"]
    with ServedDisplay(request).shown() as display:
        if request["command"] == "resume":
            api.resume(request["run"], request["overrides"], progress=display)
        elif "experiment" in request:
            api.launch(request["experiment"], request["overrides"], request["run"], progress=display)
        else:
            api.launch(unpack(parcel), out=request["run"], progress=display)


def _offer_archive(where: str) -> None:
    """Put the run beside this job's log, where the dashboard serves files, until the job is stopped."""
    from raywm.runs import copies
    from raywm.runs.mirror.storage import viewed

    path = Path("/proc/self/fd/1").resolve().with_name(f"raywm-pull-{os.getpid()}.zip")
    try:
        with (
            viewed(where, summary_only=False) as run,
            copies.snapshot(run.path) as frozen,
            zipfile.ZipFile(path, "w", strict_timestamps=False) as archive,
        ):
            for name in copies.contents(frozen):
                archive.write(frozen / name, name)
        print(protocol.ARCHIVE + path.name, flush=True)
        time.sleep(ARCHIVE_SECONDS)
    finally:
        path.unlink(missing_ok=True)


def _leave_the_parcel() -> Path:
    """Runs lie under the head's home. Actors are sent the user's code, so nodes need not fetch the job's folder."""
    parcel = Path.cwd()
    os.chdir(Path.home())
    if config := os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR"):
        os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"] = json.dumps(json.loads(config) | {"runtime_env": {}})
    return parcel


def _keep_output_private() -> None:
    """The launcher reads until the pipe closes, so Ray's processes must not inherit it."""
    sys.stdout = sys.stderr = os.fdopen(os.dup(1), "w", buffering=1)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)


def serve(request: Tree) -> None:
    if request["version"] != __version__:
        raise InputError(
            f"the cluster has raywm {__version__}, and this command is from {request['version']}. Install the same on "
            "both: `ray up` from this checkout does it for the cluster."
        )
    parcel = Path.cwd() if request.get("background") else _leave_the_parcel()
    run, flag = request["run"], f" {request.get('flag', '')}"
    match request["command"]:
        case "launch" | "resume":
            _train(request, parcel)
        case "status":
            status.show(run, request["as_json"])
        case "logs":
            logs.show(run, request["follow"])
        case "stop":
            stop.stop(run, flag)
        case "pull":
            _offer_archive(run)


def main() -> int:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    request = protocol.decode(sys.argv[1])
    if request.get("background"):
        _keep_output_private()
    print(protocol.BEGIN, flush=True)
    try:
        serve(request)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        expected = isinstance(error, InputError | RunError | OSError)
        print(f"{protocol.ERROR}{error if expected else traceback.format_exc()}", flush=True)
        return 2 if isinstance(error, InputError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
