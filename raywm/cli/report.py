from typing import Annotated

import typer

from raywm.cli.plot import Runs, Smooth, Statistic

EXAMPLE = "raywm report runs/* --out report.html --episodes 20"


def command(
    runs: Runs,
    out: Annotated[str, typer.Option(metavar="FILE", help="An .html file.")],
    episodes: Annotated[
        int,
        typer.Option(
            min=0, max=1_000_000, help="Also score each best policy on this many test episodes. Runs a folder's code."
        ),
    ] = 0,
    statistic: Statistic = "mean",
    smooth: Smooth = 1,
    clips: Annotated[
        bool | None,
        typer.Option(help="Film or chart the best policies. Default: only where that runs none of a folder's code."),
    ] = None,
    csv: Annotated[str | None, typer.Option(metavar="FILE", help="Also write the scores to this .csv file.")] = None,
) -> None:
    """Write one self-contained page that compares runs."""
    from raywm.reports.page import report

    report(runs, out, episodes, statistic, smooth, clips, csv)
    print(f"Wrote {out}" + (f" and {csv}" if csv else ""))
