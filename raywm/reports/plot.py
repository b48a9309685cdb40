"""`raywm plot`: one metric of several runs, as a figure and as numbers."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from raywm.errors import InputError, nearest
from raywm.reports import figures, lineage
from raywm.reports.curves import STATISTICS, check_statistic
from raywm.reports.figures import Line
from raywm.reports.groups import Group, Runs, Say, by_env, minimizes, read_groups
from raywm.reports.output import destination, replacing, write_csv
from raywm.runs.records import usual_name

X_NAMES = {"steps": "env_steps", "time": "seconds", "iterations": "iteration", "imagined": "imagined_steps"}
_FLAGS = {"running": "is still running", "stopped": "was stopped", "cut": "was cut by the scheduler", "short": "ended"}
_PANEL_INCHES = 6.4


def plot(
    runs: Runs,
    out: str | os.PathLike[str] | None = None,
    *,
    metric: str = "eval_return",
    x: str = "auto",
    statistic: str = "mean",
    smooth: int = 1,
    csv: str | os.PathLike[str] | None = None,
    title: str | None = None,
    labels: Sequence[str] = (),
    baseline: float | Mapping[str, float] | None = None,
    log: str = "",
    say: Say = print,
) -> Figure:
    """A figure with a panel for each environment. `out` gets it as .png, .pdf or .svg, or its numbers as .csv."""
    path = destination(out, ".png", ".pdf", ".svg", ".csv") if out else None
    tables = [destination(csv, ".csv")] if csv else []
    statistic = check_statistic(statistic)
    baselines = _baselines(baseline)
    if log not in ("", "x", "y", "xy"):
        raise InputError(f"must be x, y or xy, not {log!r}.", "--log")
    x = X_NAMES.get(x.lower(), x.lower())
    if x not in ("auto", *figures.AXES):
        raise InputError(f"unknown axis {x!r}. {nearest(x, ['auto', *X_NAMES])}", "--x")

    labels = [labels] if isinstance(labels, str) else labels
    runs = list(runs)
    metric = usual_name(metric)
    of_functions = minimizes(runs)
    if of_functions and metric == "eval_return":
        metric = "best_value"
    groups = read_groups(runs, say, metric, timed=x == "seconds", labels=labels)
    if x == "auto":
        x = figures.moving_axis(groups, metric)
        if x != "env_steps":
            say(f"Real steps stand still between values of {metric}, so the axis is {figures.AXES[x]}.")
    panels = _panels(groups, metric, x, statistic, smooth, say)
    how = f"{STATISTICS[statistic]}, 95% bootstrap band" + (f", smoothed over {smooth}" if smooth > 1 else "")
    with figures.style():
        figure, places = _frame(panels, groups)
        for axes, (env, lines) in zip(places, panels.items(), strict=True):
            figures.draw(
                axes, lines, x, figures.metric_label(metric, lines[0].group.imagined), log=log, baselines=baselines
            )
            if of_functions and x == "env_steps":
                axes.set_xlabel("calls of the function")
            axes.set_title(figures.printable(env, 40), loc="left", fontweight="bold")
            if smooth > 1 or any(line.curve.seeds.max() > 1 for line in lines):
                axes.set_title(how, loc="right", fontsize=7.5, color="#666666")
        if title:
            figure.suptitle(title)

    if path and path.suffix.lower() == ".csv":
        tables.append(path)
    elif path:
        with replacing(path) as partial:
            figure.savefig(partial, dpi=150)
    for table in tables:
        write_csv(table, _rows(panels, metric, x, statistic))
    return figure


def _baselines(given: float | Mapping[str, float] | None) -> dict[str, float]:
    if given is None:
        return {}
    named = dict(given) if isinstance(given, Mapping) else {"baseline": given}
    for name, value in named.items():
        try:
            named[name] = float(value)
        except (TypeError, ValueError):
            named[name] = math.nan
        if not math.isfinite(named[name]):
            raise InputError(f"{value!r} is not a finite number. Write VALUE or NAME=VALUE.", "--baseline")
    return named


def _panels(groups: list[Group], metric: str, x: str, statistic: str, smooth: int, say: Say) -> dict[str, list[Line]]:
    panels = {}
    for env, alike in by_env(groups).items():
        for group in alike:
            _remark(group, metric, x, say)
        lines = figures.make_lines(alike, metric, x, statistic, smooth)
        if lines:
            panels[env] = lines
    if not panels:
        raise InputError(f"every value of {metric} in these runs is NaN or infinite. Choose another --metric.")
    if len(panels) > 1:
        say(
            f"These runs are on different environments ({', '.join(panels)}), so each has its own panel. "
            "For one panel, give the runs of one environment."
        )
    return panels


def _frame(panels: dict[str, list[Line]], groups: list[Group]) -> tuple[Figure, list[Axes]]:
    """A figure with empty axes for each panel. Below them is the lineage of each PBT run."""
    across = min(len(panels), 2 if len(panels) == 4 else 3)
    down = math.ceil(len(panels) / across)
    lineages = [each for alike in by_env(groups).values() for each in lineage.of_groups(alike)]
    heights = [down * max(map(figures.height, panels.values())), *(each.inches for each in lineages)]
    figure = figures.Chart((_PANEL_INCHES * across, sum(heights)))
    rows = figure.add_gridspec(len(heights), height_ratios=heights)
    top = figure.add_subfigure(rows[0])
    places = [top.add_subplot(down, across, index + 1) for index in range(len(panels))]
    for row, each in enumerate(lineages, 1):
        each.draw(figure.add_subfigure(rows[row]))
    return figure, places


def _rows(panels: dict[str, list[Line]], metric: str, x: str, statistic: str) -> Iterator[list[Any]]:
    yield ["environment", "configuration", "metric", x, statistic, "low", "high", "seeds"]
    for env, lines in panels.items():
        for line in lines:
            curve = line.curve
            name = line.group.seeds[0].status.column(metric)
            columns = (curve.x, curve.centre, curve.low, curve.high, curve.seeds)
            for at, centre, low, high, seeds in zip(*(each.tolist() for each in columns), strict=True):
                band = (low, high) if seeds > 1 else (None, None)
                yield [env, line.group.label, name, int(at) if at.is_integer() else at, centre, *band, seeds]


def _remark(group: Group, metric: str, x: str, say: Say) -> None:
    for seed in group.seeds:
        flag = group.flag(seed)
        xs, _ = seed.series(metric, x)
        if not len(xs):
            say(f"{seed.name} {f'({flag}) ' if flag else ''}has no {metric}, so it is left out.")
        elif flag:
            say(f"{seed.name} {_FLAGS.get(flag, flag)} at {seed.status.env_steps:,} steps; a cross marks its end.")
        if len(xs) > 1 and xs[0] == xs[-1]:
            say(f"{seed.name} logged every {metric} at the same {figures.AXES[x]}. Try --x auto or --x time.")
