from pathlib import Path
from typing import Annotated

import typer

from raywm.cli import options

EXAMPLE = "raywm slurm humanoid-es seed=1 --out runs/humanoid"


def command(
    experiment: options.Experiment,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run's folder, which every restart goes on from.")],
    overrides: options.Overrides = None,
) -> None:
    """In a Slurm job: train on all its nodes, or resume if the run has begun."""
    from raywm import api
    from raywm.cli.display import Display
    from raywm.distributed.cluster import slurm

    with slurm.requeued_at_time_limit(), slurm.ray_over_allocation(), Display().shown() as display:
        if (out / "run.json").is_file():
            api.resume(out, progress=display)
        else:
            api.launch(experiment, overrides, out, progress=display)
