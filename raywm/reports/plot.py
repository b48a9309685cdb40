"""`raywm plot`: one metric of several runs, as a figure and as numbers."""

import os
from collections.abc import Iterator
from typing import Any

from matplotlib.figure import Figure

from raywm.errors import InputError, nearest
from raywm.reports import figures
from raywm.reports.curves import STATISTICS, check_statistic
from raywm.reports.figures import Line
from raywm.reports.groups import Group, Runs, Say, by_env, read_groups
from raywm.reports.output import destination, replacing, write_csv

X_NAMES = {"steps": "env_steps", "time": "seconds", "iterations": "iteration", "imagined": "imagined_steps"}
_FLAGS = {"running": "is still running", "stopped": "was stopped", "cut": "was cut by the scheduler", "short": "ended"}


def plot(
    runs: Runs,
    out: str | os.PathLike[str],
    metric: str = "eval_return",
    x: str = "steps",
    statistic: str = "mean",
    smooth: int = 1,
    csv: str | os.PathLike[str] | None = None,
    title: str | None = None,
    say: Say = print,
) -> None:
    """Write a .png, .pdf or .svg with a panel for each environment, or only the numbers as .csv."""
    path, table = destination(out, ".png", ".pdf", ".svg", ".csv"), destination(csv, ".csv") if csv else None
    statistic = check_statistic(statistic)
    if (x := X_NAMES.get(x.lower(), x.lower())) not in figures.AXES:
        raise InputError(f"unknown axis {x!r}. {nearest(x, X_NAMES)}", "--x")
    panels: dict[str, list[Line]] = {}
    for env, groups in by_env(read_groups(runs, say, (metric, x), timed=x == "seconds")).items():
        for group in groups:
            _remark(group, metric, x, say)
            shade = figures.colour(len(panels.get(env, ())))
            if line := figures.make_line(group, shade, metric, x, statistic, smooth):
                panels.setdefault(env, []).append(line)
    if not panels:
        raise InputError(f"every value of {metric} in these runs is NaN or infinite. Choose another --metric.")
    if len(panels) > 1:
        say(
            f"These runs are on different environments ({', '.join(panels)}), so each has its own panel. "
            "For one panel, give the runs of one environment."
        )
    if table:
        write_csv(table, _rows(panels, metric, x, statistic))
    if path.suffix.lower() == ".csv":
        return write_csv(path, _rows(panels, metric, x, statistic))
    how = f"{STATISTICS[statistic]}, 95% bootstrap band" + (f", smoothed over {smooth}" if smooth > 1 else "")
    with figures.style(), replacing(path) as partial:
        _figure(panels, metric, x, how, title).savefig(partial, dpi=150)


def _remark(group: Group, metric: str, x: str, say: Say) -> None:
    for seed in group.seeds:
        flag, (xs, _) = group.flag(seed), seed.series(metric, x)
        if not len(xs):
            say(f"{seed.name} {f'({flag}) ' if flag else ''}has no {metric}, so it is left out.")
        elif flag:
            say(f"{seed.name} {_FLAGS.get(flag, flag)} at {seed.status['env_steps']:,} steps; a cross marks its end.")
        if len(xs) > 1 and xs[0] == xs[-1]:
            say(f"{seed.name} logged every {metric} at the same {figures.AXES[x]}. Try --x time or --x iterations.")


def _figure(panels: dict[str, list[Line]], metric: str, x: str, how: str, title: str | None) -> Figure:
    across = min(len(panels), 2 if len(panels) == 4 else 3)
    down = -(-len(panels) // across)
    figure = Figure((6.4 * across, down * max(map(figures.height, panels.values()))))
    for index, (env, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(down, across, index)
        figures.draw(axes, lines, x, "validation return" if metric == "eval_return" else metric)
        axes.set_title(figures.printable(env, 40), loc="left", fontweight="bold")
        if any(line.curve.seeds.max() > 1 for line in lines) or "smoothed" in how:
            axes.set_title(how, loc="right", fontsize=7.5, color="#666666")
    if title:
        figure.suptitle(title)
    return figure


def _rows(panels: dict[str, list[Line]], metric: str, x: str, statistic: str) -> Iterator[list[Any]]:
    yield ["environment", "configuration", "metric", x, statistic, "low", "high", "seeds"]
    for env, lines in panels.items():
        for line in lines:
            curve = line.curve
            columns = (curve.x, curve.centre, curve.low, curve.high, curve.seeds)
            for at, centre, low, high, seeds in zip(*(each.tolist() for each in columns), strict=True):
                band = (low, high) if seeds > 1 else (None, None)
                yield [env, line.group.label, metric, int(at) if at.is_integer() else at, centre, *band, seeds]
