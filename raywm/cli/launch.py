from typing import Annotated

import typer

from raywm.cli import options

EXAMPLE = "raywm launch swimmer-es seed=1 stop.env_steps=2e6 --out runs/swimmer"


def command(
    experiment: options.Experiment,
    overrides: options.Overrides = None,
    out: Annotated[str | None, typer.Option(metavar="RUN", help="The run folder. Default: runs/NAME.")] = None,
) -> None:
    """Train."""
    from raywm import api
    from raywm.cli.display import following

    with following() as display:
        api.launch(experiment, overrides, out, progress=display)
