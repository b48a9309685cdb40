"""Arguments that several commands share."""

from typing import Annotated

import typer

from raywm.experiments.shipped import shipped


def _shipped_names(incomplete: str) -> list[str]:
    return [name for name in shipped() if name.startswith(incomplete)]


Experiment = Annotated[
    str,
    typer.Argument(
        metavar="EXPERIMENT", help="A YAML file, or a name from `raywm list`.", autocompletion=_shipped_names
    ),
]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings to override.")]
EnvOverrides = Annotated[
    list[str] | None, typer.Argument(metavar="[env.KEY=VALUE]...", help="Changes to the environment, after test.env.")
]
RunOrPolicy = Annotated[str, typer.Argument(metavar="RUN|POLICY", help="A run folder, a policy file or a checkpoint.")]
Trial = Annotated[str | None, typer.Option(help="A trial's id or seed. Default: the best trial.")]
Which = Annotated[
    str,
    typer.Option(metavar="best|last|N", help="The policy that validated best, the last, or that of iteration N."),
]
Env = Annotated[str | None, typer.Option(metavar="EXPERIMENT", help="Use this experiment's environment.")]
Seed = Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Picks the test episodes.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RunAnywhere = Annotated[str, typer.Argument(metavar="RUN", help="A run's folder or URI; with a cluster, on its head.")]
Cluster = Annotated[str | None, typer.Option(metavar="FILE", help="Act on the cluster that `ray up FILE` started.")]
Address = Annotated[str | None, typer.Option(metavar="URL", help="Act on the cluster whose dashboard is at this URL.")]
Detach = Annotated[bool, typer.Option("--detach", help="Return once training has begun, and leave it running.")]
