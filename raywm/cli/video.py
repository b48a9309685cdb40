from typing import Annotated, Any

import typer

from raywm.cli import options

EXAMPLE = "raywm video runs/swimmer-es --out swimmer.mp4"


def command(
    source: options.RunOrPolicy,
    out: Annotated[str, typer.Option(metavar="FILE", help="An .mp4 or .gif file.")],
    overrides: options.EnvOverrides = None,
    dream: Annotated[
        bool, typer.Option("--dream", help="For World Models: the real frame, its reconstruction and M's dream.")
    ] = False,
    horizon: Annotated[int, typer.Option(min=1, help="Decisions that M dreams before it sees reality again.")] = 50,
    episodes: Annotated[int, typer.Option(min=1, max=1000, help="Test episodes to film.")] = 1,
    seconds: Annotated[float, typer.Option(help="The most that is filmed of each episode.")] = 30,
    seed: options.Seed = 0,
    trial: options.Trial = None,
    which: options.Which = "best",
    env: options.Env = None,
) -> None:
    """Film a policy. It needs no display."""
    from raywm.reports.video import record

    choice: dict[str, Any] = {"trial": trial, "which": which, "experiment": env, "overrides": overrides}
    played = record(source, out, episodes, seed, seconds, dream=dream, horizon=horizon, **choice)
    for each in played:
        cut = f", cut at {seconds:g} s (raise --seconds for the rest)" if each["cut"] else ""
        print(f"{each['env']}: a return of {each['return']:.1f} in {each['steps']:,} steps{cut}")
    print(f"Wrote {out}")
