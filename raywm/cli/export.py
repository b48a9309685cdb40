from typing import Annotated

import typer

from raywm.cli import options

EXAMPLE = "raywm export runs/swimmer-es --out swimmer.onnx"


def command(
    source: options.RunOrPolicy,
    out: Annotated[str, typer.Option(metavar="FILE", help="A .safetensors or .onnx file.")],
    what: Annotated[str, typer.Option(metavar="policy|model", help="The policy, or the learned model.")] = "policy",
    trial: options.Trial = None,
    which: options.Which = "best",
    env: options.Env = None,
) -> None:
    """Write a policy or a learned model as one file that runs without Ray."""
    from raywm.reports.exporting import export

    notes = export(source, out, trial, which, env, what)
    print(f"Wrote {out}", *notes, sep="\n")
