import time
from typing import Annotated

import typer

from raywm.cli import options, remote
from raywm.errors import RunError
from raywm.runs.copies import is_uri
from raywm.runs.mirror.storage import viewed

EXAMPLE = "raywm logs runs/swimmer-es --follow --cluster cluster.yaml"


def command(
    run: options.RunAnywhere,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the run ends, and exit as it did.")
    ] = False,
    cluster: options.Cluster = None,
    address: options.Address = None,
) -> None:
    """Show what a run has printed."""
    if cluster is not None or address is not None:
        remote.Head(cluster, address).ask("logs", run=run, follow=follow)
    else:
        show(run, follow)


def show(run: str, follow: bool) -> None:
    shown = 0
    while True:
        with viewed(run) as opened:
            running = opened.running  # It is asked before the log is read, or the last lines could be missed.
            log = opened.path / "log.txt"
            if log.exists():
                with log.open("rb") as file:
                    file.seek(shown)
                    whole = b"".join(file.read().rpartition(b"\n")[:2])
                shown += len(whole)
                print(whole.decode(errors="replace"), end="", flush=True)
            if not (follow and running):
                states = {trial["state"] for trial in opened.status()["trials"]} if follow else set()
                break
        time.sleep(10 if is_uri(run) else 0.5)  # a file that grows gives nothing to wait on
    if "failed" in states:
        raise RunError(f"A trial of {run} failed.")
    if "stopped" in states:
        print("The run was stopped before its end.")
        raise KeyboardInterrupt
