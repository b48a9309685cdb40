"""The trials of a run, and the ranking of its configurations, as text."""

import sys

from rich.console import Console
from rich.table import Table
from rich.text import Text

from raywm.runs.run import Run
from raywm.stored import Tree


def clock(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    hours, rest = divmod(round(seconds), 3600)
    return f"{hours}:{rest // 60:02}:{rest % 60:02}" if hours else f"{rest // 60}:{rest % 60:02}"


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def cells(status: Tree) -> dict[str, str]:
    running = status["state"] == "running"
    state = "cut" if status["reason"] == "scheduler" else status["state"]
    if running and status["stage"]:
        share = status.get("stage_progress")
        state = status["stage"] + ("" if share is None else f" {share:.0%}")
    return {
        "trial": status["id"],
        "state": state,
        "iter": f"{status['iteration']:,}",
        "steps": f"{status['env_steps']:,}",
        "return": _number(status["eval_return"]),
        "best": _number(status["best_return"]),
        "steps/s": _number(status["steps_per_second"] if running else status["env_steps"] / (status["seconds"] or 1)),
        "time": clock(status["seconds"]),
        "left": clock(status["seconds_left"] if running else None),
    }


def table(statuses: list[Tree]) -> Table:
    grid = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0))
    for index, name in enumerate(cells(statuses[0]) if statuses else ()):
        grid.add_column(name, justify="left" if index < 2 else "right", no_wrap=True)
    for status in statuses:
        grid.add_row(*map(Text, cells(status).values()))
    return grid


def make_console() -> Console:
    return Console(
        file=sys.stdout, highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else 200
    )


def show_status(console: Console, run: Run) -> None:
    console.print(table(run.status()["trials"]))
    if (ranking := run.ranking()) and ranking[0]["configuration"]:
        console.print("\nConfigurations by mean validation return:")
        for entry in ranking[:10]:
            values = " ".join(
                f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in entry["values"].items()
            )
            short = "" if entry["complete"] else "  (not run to the end)"
            console.print(f"{entry['configuration']} {_number(entry['score']):>8}  {values}{short}", soft_wrap=True)
