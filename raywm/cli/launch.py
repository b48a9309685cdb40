import sys
from typing import Annotated

import typer

from raywm.cli import options, remote

EXAMPLE = "raywm launch swimmer-es seed=1 stop.env_steps=2e6 --out runs/swimmer"


def command(
    experiment: options.Experiment,
    overrides: options.Overrides = None,
    out: Annotated[
        str | None, typer.Option(metavar="RUN", help="The run's folder, or a URI such as s3://. Default: runs/NAME.")
    ] = None,
    detach: options.Detach = False,
    cluster: options.Cluster = None,
    address: options.Address = None,
) -> None:
    """Train, here or on a cluster."""
    if cluster is not None or address is not None:
        from raywm.distributed.cluster.parcel import pack
        from raywm.runs.loading import load_plan

        head = remote.Head(cluster, address)
        plan = load_plan(experiment, overrides)
        # The head gets only a parcel, so the files that the environment uses must be found here.
        with plan.located():
            plan.rehearse(for_training=False)
        for note in plan.findings.notes:
            print(note, file=sys.stderr)
        head.train("launch", detach, pack(plan), run=out)
    elif detach:
        remote.in_background("launch", detach=True, experiment=experiment, overrides=overrides, run=out)
    else:
        from raywm import api
        from raywm.cli.display import Display

        with Display().shown() as display:
            api.launch(experiment, overrides, out, progress=display)
