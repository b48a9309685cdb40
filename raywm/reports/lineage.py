"""The picture of population-based training: who copied whom, and how each searched setting moved."""

from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from raywm.reports import figures
from raywm.reports.differences import show
from raywm.reports.groups import Group
from raywm.reports.used import Masker
from raywm.stored import Tree

MOST_SETTINGS = 8
_SETTING_INCHES = 1.3


@dataclass(frozen=True)
class Member:
    """A configuration of the population. Its seeds copy together, so one of them stands for all."""

    name: str
    colour: str
    steps: list[int]  # Where each stretch begins, and then where the last one ends.
    donors: list[str | None]  # For each stretch.
    values: list[Tree]  # For each stretch, by dotted key, with credentials masked.


@dataclass(frozen=True)
class Lineage:
    run: str
    members: list[Member]

    @property
    def settings(self) -> list[str]:
        keys = dict.fromkeys(key for member in self.members for values in member.values for key in values)
        return list(keys)[:MOST_SETTINGS]

    @property
    def _heights(self) -> list[float]:
        return [min(8, 0.6 + 0.2 * len(self.members)), *[_SETTING_INCHES] * len(self.settings)]

    @property
    def inches(self) -> float:
        return sum(self._heights) + 0.8

    def draw(self, figure: Figure | SubFigure) -> None:
        top, *below = figure.subplots(len(self._heights), sharex=True, height_ratios=self._heights, squeeze=False).flat
        top.set_title(f"Who copied whom in {figures.printable(self.run, 40)}", loc="left", fontweight="bold")
        self._draw_copies(top)
        for axes, key in zip(below, self.settings, strict=True):
            self._draw_setting(axes, key)
        top.set_xlim(left=0)
        figures.count_along_x([top, *below][-1], "env_steps")

    def _draw_copies(self, axes: Axes) -> None:
        """An arrow leads from the donor's row to the row of the member that took its state."""
        rows = {member.name: row for row, member in enumerate(self.members)}
        for row, member in enumerate(self.members):
            axes.plot([member.steps[0], member.steps[-1]], [row, row], color=member.colour, lw=2)
            for step, donor in zip(member.steps, member.donors, strict=False):
                if donor in rows:
                    colour = self.members[rows[donor]].colour
                    arrow = {"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "connectionstyle": "arc3,rad=0.15"}
                    axes.annotate("", (step, row), (step, rows[donor]), arrowprops=arrow)
        axes.set_yticks(range(len(rows)), map(figures.printable, rows))
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.grid(False)

    def _draw_setting(self, axes: Axes, key: str) -> None:
        taken: list[Any] = [values.get(key) for member in self.members for values in member.values]
        numeric = all(type(value) in (int, float) for value in taken)
        for member in self.members:
            levels = [each[key] if numeric else figures.printable(show(each.get(key)), 20) for each in member.values]
            axes.step(member.steps, [*levels, levels[-1]], where="post", color=member.colour, alpha=0.8)
        if numeric and 0 < 10 * min(taken) < max(taken):
            figures.make_logarithmic(axes, "y")
        axes.set_ylabel(figures.printable(key, 24))


def of_groups(groups: list[Group]) -> list[Lineage]:
    """For each run in which a trial was copied. `groups` come best first, which gives members their curves' colours."""
    colours = {
        (seed.run, seed.status.configuration): figures.colour(rank)
        for rank, group in enumerate(groups)
        for seed in group.seeds
        if "pbt" in group.settings
    }
    found = []
    for run in dict.fromkeys(run for run, _ in colours):
        statuses = {status.configuration: status for status in reversed(run.statuses()) if status.lineage}
        mask = Masker()
        members = [
            Member(
                name,
                colours.get((run, name)) or figures.GREY,
                [*(entry["env_steps"] for entry in status.lineage), status.env_steps],
                [entry["donor"] for entry in status.lineage],
                [mask(entry["values"]) for entry in status.lineage],
            )
            for name, status in sorted(statuses.items())
        ]
        if members:
            found.append(Lineage(run.path.name, members))
    return found
