"""The report's tables, as plain text cells."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from raywm.reports.curves import STATISTICS, estimate
from raywm.reports.differences import differing, show
from raywm.reports.groups import Group, Seed
from raywm.reports.used import Masker
from raywm.runs.run import Run

MOST_SETTINGS = 40_000  # cells


@dataclass(frozen=True)
class Table:
    head: list[str]
    rows: list[list[str]]
    numbers: tuple[int, ...] = ()  # the columns to align right


def number(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def duration(seconds: float) -> str:
    if seconds > 7200:
        return f"{seconds / 3600:.1f} h"
    if seconds > 180:
        return f"{seconds / 60:.1f} min"
    return f"{seconds:.1f} s"


def _interval(values: list[Any], statistic: str) -> list[float | None]:
    """The statistic and its 95% interval, over the seeds that have a value."""
    values = [value for value in values if value is not None and np.isfinite(value)]
    if not values:
        return [None] * 3
    centre, low, high = estimate(np.array(values, float)[:, None], statistic)[:, 0].tolist()
    return [centre, low, high] if len(values) > 1 else [centre, None, None]


def scores(group: Group, statistic: str, tested: Mapping[Seed, float]) -> dict[str, Any]:
    """One row of the CSV."""
    row: dict[str, Any] = {"environment": group.env, "configuration": group.label, "algorithm": group.algorithm}
    row |= {"seeds": len(group.finals), "flagged": sum(group.flag(seed) is not None for seed in group.seeds)}
    returns = {
        "final": [seed.status.eval_return for seed in group.seeds],
        "best": [seed.status.best_return for seed in group.seeds],
        "test": [tested.get(seed) for seed in group.seeds],
    }
    for name, values in returns.items():
        row[name], row[f"{name}_low"], row[f"{name}_high"] = _interval(values, statistic)
    row["env_steps"] = float(np.mean([seed.status.env_steps for seed in group.seeds]))
    row["seconds"] = float(np.mean([seed.status.seconds for seed in group.seeds]))
    return row


def score_table(rows: list[dict[str, Any]], statistic: str, imagined: bool = False) -> Table:
    kind = "imagined validation" if imagined else "validation"
    titles = {"test": "Test, best policy", "final": f"Final {kind}", "best": f"Best {kind}"}
    if all(row["test"] is None for row in rows):
        del titles["test"]

    def cell(row: dict[str, Any], name: str) -> str:
        band = "" if row[f"{name}_low"] is None else f" [{number(row[f'{name}_low'])}, {number(row[f'{name}_high'])}]"
        return number(row[name]) + band

    head = ["Configuration", "Algorithm", "Seeds", *(f"{t} ({STATISTICS[statistic]})" for t in titles.values())]
    body = [
        [
            row["configuration"],
            row["algorithm"],
            f"{row['seeds']}" + (f" ({row['flagged']} flagged)" if row["flagged"] else ""),
            *(cell(row, name) for name in titles),
            f"{row['env_steps']:,.0f}",
            duration(row["seconds"]),
        ]
        for row in rows
    ]
    return Table([*head, "Real steps", "Time"], body, tuple(range(2, len(head) + 2)))


def trial_table(groups: list[Group]) -> Table:
    rows = []
    for group in groups:
        for seed in group.seeds:
            status = seed.status
            state = group.flag(seed) or f"done ({status.reason})"
            error = seed.secrets.scrub(status.error or "") if state == "failed" else ""
            error = error.strip().rpartition("\n")[2][:300]
            returns = number(status.eval_return), number(status.best_return)
            rows.append([seed.name, state, *returns, f"{status.env_steps:,}", duration(status.seconds), error])
    kind = ", imagined" if groups[0].imagined else ""
    return Table(["Trial", "State", f"Final{kind}", f"Best{kind}", "Real steps", "Time", "Error"], rows, (2, 3, 4, 5))


def settings_table(groups: list[Group]) -> Table | None:
    """The settings that differ, budgets and hardware included, and those that an algorithm chose for itself.

    The longer side runs down the page.
    """
    seeds = [seed for group in groups for seed in group.seeds]
    chosen = [key for seed in seeds for key in seed.status.chosen if key in seed.used]
    keys = [key for key in dict.fromkeys(differing([seed.used for seed in seeds]) + chosen) if key != "seed"]
    if not keys:
        return None
    grid = [["Configuration", *keys]]
    for group in groups[: MOST_SETTINGS // len(keys)]:
        values = ((show(seed.used[key]) if key in seed.used else "–" for seed in group.seeds) for key in keys)
        grid.append([group.label, *("; ".join(dict.fromkeys(each))[:200] for each in values)])
    if len(keys) > len(groups):
        grid = [list(column) for column in zip(*grid, strict=True)]
        grid[0][0] = "Setting"
    return Table(grid[0], grid[1:])


def time_spent(group: Group) -> dict[str, float]:
    """Mean seconds of a seed in each part of its iterations."""
    parts: dict[str, float] = {}
    total = 0.0
    for seed in group.seeds:
        total += float(seed.columns["seconds"][-1]) if "seconds" in seed.columns else 0
        for name, column in seed.columns.items():
            if name.startswith("seconds_"):
                part = "validation" if name == "seconds_eval" else name.removeprefix("seconds_").replace("_", " ")
                parts[part] = parts.get(part, 0) + float(np.nansum(column))
    parts["other"] = max(0, total - sum(parts.values()))
    return {part: seconds / len(group.seeds) for part, seconds in parts.items()}


def ranking_table(run: Run) -> Table | None:
    """A search's configurations in the order that chose its winner. None if no setting was searched."""
    ranking = run.ranking()
    if not ranking or ranking[0]["values"].keys() <= {"algorithm"}:
        return None
    mask = Masker()
    for entry in ranking:
        entry["values"] = mask(entry["values"])
    keys = list(dict.fromkeys(key for entry in ranking for key in entry["values"]))
    rows = [
        [
            str(rank),
            entry["configuration"],
            number(entry["score"]),
            *(show(entry["values"].get(key))[:200] for key in keys),
            "" if entry["complete"] else "not run to the end",
        ]
        for rank, entry in enumerate(ranking, 1)
    ]
    score = "Mean imagined validation return" if ranking[0]["imagined"] else "Mean validation return"
    return Table(["Rank", "Configuration", score, *keys, "Note"], rows, (0, 2))
