from pathlib import Path
from typing import Annotated

import typer

from raywm.cli import options
from raywm.errors import InputError
from raywm.runs.copies import is_uri
from raywm.runs.mirror.storage import Mirror

EXAMPLE = "raywm slurm ant-es seed=1 --out runs/ant"


def command(
    experiment: options.Experiment,
    out: Annotated[str, typer.Option(metavar="RUN", help="The run's folder or URI, which every restart goes on from.")],
    overrides: options.Overrides = None,
) -> None:
    """In a Slurm job: train on all its nodes, or resume if the run has begun."""
    from raywm import api
    from raywm.cli.display import Display
    from raywm.distributed.cluster import slurm

    with slurm.requeued_at_time_limit(), slurm.ray_over_allocation(), Display().shown() as display:
        if _has_begun(out):
            api.resume(out, progress=display)
        else:
            api.launch(experiment, overrides, out, progress=display)


def _has_begun(run: str) -> bool:
    if not is_uri(run):
        return Path(run, "run.json").expanduser().is_file()
    try:
        Mirror(run).manifest()
    except InputError:  # If the storage is at fault, the launch says so.
        return False
    return True
