from pathlib import Path
from typing import Annotated

import typer

from raywm.cli import options
from raywm.errors import InputError
from raywm.runs.run import open_run

EXAMPLE = "raywm export runs/swimmer-es --out swimmer.safetensors"


def command(
    run: options.RunFolder,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .safetensors file.")],
    trial: options.Trial = None,
    which: options.Which = "best",
) -> None:
    """Write a policy as one file that loads without Ray."""
    if out.suffix.lower() != ".safetensors":
        raise InputError(f"cannot export to {out.name}. End the name in .safetensors.")
    policy = open_run(run).policy(which, trial)
    out.expanduser().parent.mkdir(parents=True, exist_ok=True)
    policy.save(out)
    print(f"Wrote {out}")
