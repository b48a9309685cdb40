from typing import Annotated, Any

import typer

EXAMPLE = "raywm plot runs/hopper-es runs/hopper-mppve --out hopper.png --csv hopper.csv"

Runs = Annotated[list[str], typer.Argument(metavar="RUN...", help="Run folders.")]
Statistic = Annotated[
    str,
    typer.Option(
        "--stat",
        metavar="mean|iqm",
        help="Mean or interquartile mean over seeds.",
        autocompletion=lambda: ["mean", "iqm"],
    ),
]
Smooth = Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="Average each seed over N of its points.")]
_AXES = ["auto", "steps", "time", "iterations", "imagined"]


def command(
    runs: Runs,
    out: Annotated[str, typer.Option(metavar="FILE", help="A .png, .pdf or .svg file; .csv for the numbers alone.")],
    metric: Annotated[str, typer.Option(metavar="NAME", help="Any logged metric.")] = "eval_return",
    x: Annotated[
        str, typer.Option("--x", metavar="AXIS", help=f"One of {', '.join(_AXES)}.", autocompletion=lambda: _AXES)
    ] = "auto",
    statistic: Statistic = "mean",
    smooth: Smooth = 1,
    csv: Annotated[str | None, typer.Option(metavar="FILE", help="Also write the numbers to this .csv file.")] = None,
    title: Annotated[str | None, typer.Option(help="A heading for the figure.")] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="A name in the legend: once for each run, or each curve.")
    ] = None,
    baseline: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]VALUE", help="A level line. It may be repeated.")
    ] = None,
    log: Annotated[str, typer.Option(metavar="x|y|xy", help="The axes that are logarithmic.")] = "",
) -> None:
    """Draw learning curves, with a band over seeds."""
    from raywm.reports.plot import plot

    levels: dict[str, Any] = {}
    for text in baseline or ():
        name, _, value = text.rpartition("=")
        levels[name or ("baseline" if "baseline" not in levels else f"baseline {len(levels) + 1}")] = value
    look: dict[str, Any] = {"title": title, "labels": label or (), "baseline": levels, "log": log}
    plot(runs, out, metric=metric, x=x, statistic=statistic, smooth=smooth, csv=csv, **look)
    print(f"Wrote {out}" + (f" and {csv}" if csv else ""))
