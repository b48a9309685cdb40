"""The trials of a run, and the ranking of its configurations, as text."""

import html
import sys

from rich.console import Console
from rich.table import Table
from rich.text import Text

from raywm.runs.records import TrialStatus
from raywm.runs.run import Run


def clock(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    hours, rest = divmod(round(seconds), 3600)
    return f"{hours}:{rest // 60:02}:{rest % 60:02}" if hours else f"{rest // 60}:{rest % 60:02}"


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _info_cell(status: TrialStatus) -> dict[str, str]:
    """The number in `info` that matters most, if the environment gives it."""
    name = status.metric or "is_success"
    return {name.removeprefix("is_"): _number(status.eval_info[name])} if name in status.eval_info else {}


def _bar(share: float) -> str:
    return f"[{'#' * int(10 * share):.<10}] {share:.0%}"


def rows(statuses: list[TrialStatus]) -> list[dict[str, str]]:
    """The cells of each trial, all under the same headings."""
    each = [cells(status) for status in statuses]
    headings = max(each, key=len, default={})
    return [{heading: row.get(heading, "-") for heading in headings} for row in each]


def cells(status: TrialStatus) -> dict[str, str]:
    running = status.state == "running"
    state: str = "cut" if status.cut else status.state
    if running and status.stage:
        share = status.stage_progress
        state = status.stage + ("" if share is None else f" {share:.0%}")
    if running and status.iteration_progress is not None:
        state = _bar(status.iteration_progress)
    kind = "imagined " if status.imagined else ""
    shown = {
        "trial": status.id,
        "state": state,
        "iter": f"{status.iteration:,}",
        "steps": f"{status.env_steps:,}",
        f"{kind}train": _number(status.train_return),
        f"{kind}return": _number(status.eval_return),
        f"{kind}best": _number(status.best_return),
        **_info_cell(status),
        "steps/s": _number(status.steps_per_second if running else status.env_steps / (status.seconds or 1)),
        "time": clock(status.seconds),
        "left": clock(status.seconds_left if running else None),
    }
    # A trial that takes no real steps needs the room of their columns.
    return {name: text for name, text in shown.items() if not (status.imagined and name.startswith("steps"))}


def table(statuses: list[TrialStatus]) -> Table:
    grid = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0))
    lines = rows(statuses)
    for index, heading in enumerate(lines[0] if lines else ()):
        grid.add_column(heading, justify="left" if index < 2 else "right", no_wrap=True)
    for line in lines:
        grid.add_row(*map(Text, line.values()))
    return grid


def html_table(statuses: list[TrialStatus]) -> str:
    lines = rows(statuses)
    if not lines:
        return ""
    head = "".join(f"<th>{html.escape(heading)}</th>" for heading in lines[0])
    body = ["".join(f"<td>{html.escape(cell)}</td>" for cell in line.values()) for line in lines]
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in [head, *body]) + "</table>"


def make_console() -> Console:
    return Console(
        file=sys.stdout, highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else 200
    )


def show_status(console: Console, run: Run) -> None:
    console.print(table(run.statuses()))
    ranking = run.ranking()
    if ranking and ranking[0]["configuration"]:
        console.print(f"\nConfigurations by mean validation {run.trials[0].status().score_name}:")
        for entry in ranking[:10]:
            values = " ".join(
                f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in entry["values"].items()
            )
            short = "" if entry["complete"] else "  (not run to the end)"
            console.print(f"{entry['configuration']} {_number(entry['score']):>8}  {values}{short}", soft_wrap=True)
