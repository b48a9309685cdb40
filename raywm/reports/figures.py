"""Drawing curves. Figures are made without pyplot, so no display or back end is involved."""

import contextlib
import io
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter
from matplotlib.transforms import ScaledTranslation

from raywm.reports.curves import Curve, combine
from raywm.reports.groups import Group

# Paul Tol's and Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255", "#999933", "#000000")
GREY = "#c4c4c4"
AXES = {
    "env_steps": "real steps",
    "seconds": "wall time",
    "iteration": "iterations",
    "imagined_steps": "imagined steps",
}
_STYLE: Any = {
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "raywm",
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.w_pad": 0.08,
    "figure.constrained_layout.h_pad": 0.08,
}


@dataclass(frozen=True)
class Line:
    group: Group
    curve: Curve
    label: str
    colour: str | None  # None for one of many, drawn in grey
    ends: list[tuple[float, float]]  # of the flagged seeds
    dashed: bool = False


@contextlib.contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class Chart(Figure):
    """A figure that keeps its look wherever it is saved, and that a notebook shows without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with style():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=110)
        return buffer.getvalue()


def metric_label(metric: str, imagined: bool = False) -> str:
    """How an axis names a metric."""
    if imagined and "return" in metric:
        return f"imagined {metric_label(metric)}"
    if metric == "eval_return":
        return "validation return"
    for prefix, episodes in (("eval_info_", "validation"), ("train_info_", "training")):
        if metric.startswith(prefix):
            name = metric.removeprefix(prefix)
            return f"{'success rate' if name == 'is_success' else printable(name, 40)} in {episodes}"
    return metric


def colour(rank: int) -> str | None:
    return COLOURS[rank] if rank < len(COLOURS) else None


def moving_axis(groups: list[Group], metric: str) -> str:
    """Real steps, unless they stand still for much of a seed's curve, as they do while a controller dreams."""
    for x in ("imagined_steps",) if all(group.imagined for group in groups) else ("env_steps", "imagined_steps"):
        series = [seed.series(metric, x)[0] for group in groups for seed in group.seeds]
        if any(map(len, series)) and all(3 * np.count_nonzero(np.diff(each) == 0) <= len(each) for each in series):
            return x
    return "iteration"


def make_lines(groups: list[Group], metric: str, x: str, statistic: str, window: int) -> list[Line]:
    """For one environment's groups, best first. One that lacks the metric has no line."""
    lines = []
    for rank, group in enumerate(groups):
        series = [seed.series(metric, x) for seed in group.seeds]
        curve = combine(series, statistic, window)
        if curve is None:
            continue
        flags: Counter[str] = Counter()
        ends = []
        for seed, (xs, ys) in zip(group.seeds, series, strict=True):
            flag = group.flag(seed)
            if flag or not len(xs):
                flags[flag or "empty"] += 1
            if flag and len(xs):
                ends.append((xs[-1], ys[-1]))
        count = sum(len(xs) > 0 for xs, _ in series)
        seeds = f"{count} of {len(series)} seeds" if count < len(series) else f"{count} seed{'s' * (count > 1)}"
        counts = ", ".join([seeds, *(f"{number} {flag}" for flag, number in flags.items())])
        lines.append(Line(group, curve, f"{printable(group.label)} ({counts})", colour(rank), ends))
    return lines


def printable(text: str, most: int = 120) -> str:
    text = "".join(each if each.isprintable() else " " for each in text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}"


def time_unit(longest: float) -> tuple[str, int]:
    return ("hours", 3600) if longest > 7200 else ("minutes", 60) if longest > 180 else ("seconds", 1)


def draw(
    axes: Axes,
    lines: list[Line],
    x: str,
    y_label: str,
    columns: int = 80,
    log: str = "",
    baselines: Mapping[str, float] | None = None,
) -> None:
    """`log` holds the letters of the logarithmic axes. The legend goes below, and is `columns` characters wide."""
    longest = max(line.curve.x[-1] for line in lines)
    unit, scale = time_unit(longest) if x == "seconds" else ("", 1)
    legend = []
    for line in lines:
        handle = _draw_line(axes, line, scale)
        if line.colour:
            legend.append((handle, textwrap.fill(line.label, columns)))
    greys = sum(not line.colour for line in lines)
    if greys:
        legend.append((Line2D([], [], color=GREY), f"{greys} more, with lower final returns"))
    for (name, value), dashes in zip((baselines or {}).items(), cycle(("--", "-.", ":"))):
        legend.append((axes.axhline(value, color="#555555", lw=1, ls=dashes), f"{printable(name, 60)} ({value:g})"))

    # Ticks are made when the figure is drawn, which may be outside `style`.
    axes.tick_params(labelsize=_STYLE["font.size"], grid_color=_STYLE["grid.color"])
    axes.set_ylabel(y_label)
    if unit:
        axes.set_xlabel(f"{AXES[x]} ({unit})")
    else:
        count_along_x(axes, x)
    if "x" in log:
        make_logarithmic(axes, "x")
    else:
        axes.set_xlim(0, 1.03 * longest / scale or 1)
    if "y" in log:
        make_logarithmic(axes, "y")
    below = axes.transAxes + ScaledTranslation(0, -0.45, axes.figure.dpi_scale_trans)
    handles, labels = zip(*legend, strict=True)
    axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(0, 0), bbox_transform=below, borderaxespad=0)


def _draw_line(axes: Axes, line: Line, scale: int) -> Line2D:
    """Solid with a band where every seed has data, and dotted where only some have."""
    curve = line.curve
    shade = line.colour or GREY
    layer = 3 if line.colour else 2
    xs = curve.x / scale
    whole = curve.seeds == curve.seeds.max()
    marker = "o" if whole.sum() < 3 else None
    solid = np.where(whole, curve.centre, np.nan)
    (handle,) = axes.plot(xs, solid, "--" if line.dashed else "-", color=shade, marker=marker, ms=4, zorder=layer)
    if not whole.all():
        axes.plot(xs, curve.centre, color=shade, lw=1, ls=":", zorder=layer)
    if line.colour:
        axes.fill_between(xs[whole], curve.low[whole], curve.high[whole], color=shade, alpha=0.18, lw=0)
        if marker:
            axes.vlines(xs[whole], curve.low[whole], curve.high[whole], color=shade, alpha=0.5)
        for end, value in line.ends:
            axes.plot(end / scale, value, "x", color=shade, ms=6, zorder=4)
    return handle


def count_along_x(axes: Axes, x: str) -> None:
    axes.set_xlabel(AXES[x])
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def make_logarithmic(axes: Axes, letter: str) -> None:
    """If the data reach zero or below, the scale is logarithmic on both sides of a linear stretch around zero."""
    axis, set_scale = (axes.xaxis, axes.set_xscale) if letter == "x" else (axes.yaxis, axes.set_yscale)
    low, high = axis.get_data_interval()
    if low > 0:
        set_scale("log")
        # Matplotlib's own labels need its mathematical text, which is switched off.
        ticks = LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,))
        axis.set_major_locator(ticks if high > 4 * low else MaxNLocator(5))
    else:
        set_scale("symlog", linthresh=-high if high < 0 else 10 ** np.ceil(np.log10(max(high, -low) or 1) - 3))
    axis.set_major_formatter(EngFormatter(sep="") if letter == "x" and low >= 1 else "{x:g}")
    axis.set_minor_formatter(NullFormatter())


def height(lines: list[Line], columns: int = 80) -> float:
    """Inches for a panel and its legend."""
    return 3.4 + 0.19 * sum(len(textwrap.wrap(line.label, columns)) for line in lines if line.colour)
