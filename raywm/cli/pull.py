import shlex
from pathlib import Path, PurePosixPath
from typing import Annotated

import typer

from raywm.cli import options, remote
from raywm.errors import InputError
from raywm.runs import copies
from raywm.runs.mirror.storage import Mirror
from raywm.runs.receiving import receiving

EXAMPLE = "raywm pull runs/swimmer-es --cluster cluster.yaml"


def command(
    run: options.RunAnywhere,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Where to put it. Default: runs/NAME.")] = None,
    cluster: options.Cluster = None,
    address: options.Address = None,
) -> None:
    """Copy a run from a cluster or a URI to this machine. Pulling again refreshes the copy."""
    on_head = cluster is not None or address is not None
    if not on_head and not copies.is_uri(run):
        raise InputError(f"{run} names a folder on this machine. Add --cluster or --address, or give a URI.")
    location = run.partition("?")[0] if copies.is_uri(run) else run
    out = (out or Path("runs", PurePosixPath(location).name)).expanduser()
    with receiving(out) as folder:
        if on_head:
            remote.Head(cluster, address).fetch(run, folder)
        else:
            Mirror(run).fetch(folder)
    print(f"Pulled to {out}. Next: raywm eval {shlex.quote(str(out))}")
