import shlex

from raywm.cli import options, remote
from raywm.runs import locks
from raywm.runs.copies import is_uri
from raywm.runs.mirror.storage import Mirror
from raywm.runs.run import open_run

EXAMPLE = "raywm stop runs/swimmer-es"


def command(run: options.RunAnywhere, cluster: options.Cluster = None, address: options.Address = None) -> None:
    """Have a run save and stop after its current iteration."""
    if cluster is not None or address is not None:
        remote.Head(cluster, address).ask("stop", run=run)
    else:
        stop(run)


def stop(run: str, flag: str = "") -> None:
    if is_uri(run):
        was_running = Mirror(run).stop()
    else:
        opened = open_run(run)
        was_running = opened.running
        if was_running:
            opened.stop_request.touch()
            locks.is_held(opened.lock, wait=True)
    print(f"Stopped. To go on: raywm resume {shlex.quote(run)}{flag}" if was_running else f"{run} is not running.")
