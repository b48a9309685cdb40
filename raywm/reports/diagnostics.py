"""Which charts show how an algorithm is doing. They follow from the metrics that it logged."""

from collections.abc import Iterator
from dataclasses import dataclass

from raywm.reports import figures
from raywm.reports.figures import Line
from raywm.reports.groups import Group

# A title, the unit, and metrics with their names in the legend. The first metric decides whether it is drawn.
_PANELS: tuple[tuple[str, str, dict[str, str]], ...] = (
    ("Before and after adaptation", "return", {"eval_return_before_adaptation": "before", "eval_return": "after"}),
    ("Dream against reality", "return", {"dream_return": "dream", "eval_return": "real"}),
    ("Hardest tasks", "return", {"eval_worst_tenth": "worst tenth", "eval_return": "mean"}),
    ("Returns in training", "return", {"train_return_mean": "mean", "train_return_max": "best"}),
    ("Search width", "σ", {"sigma": ""}),
    ("V's held-out error", "squared error", {"vae_error": "V", "vae_error_baseline": "average frame"}),
    ("M's held-out error, one step", "squared error", {"m_error_1": "M", "m_error_1_baseline": "no change"}),
    ("M's held-out error, open loop", "squared error", {"m_error_multi": "M", "m_error_multi_baseline": "no change"}),
    ("Model error, held out", "squared error", {"model_holdout_mse": ""}),
    ("Value bias", "(value − return) / mean return", {"value_bias_mean": "mean", "value_bias_std": "spread"}),
    ("Elites that came from gradient steps", "share", {"trained_elite_share": ""}),
)
# Starts of the names that are shown elsewhere on the page, or are only of use in `raywm plot --metric`.
_PROGRESS = (*figures.AXES, "eval_steps", "steps_per_second", "round", "stage", "episodes")
_ROUTINE = (*_PROGRESS, "eval_return", "train_return_", "worker_", "server_")
MOST_PANELS, MOST_GROUPS = 15, 5


@dataclass(frozen=True)
class Panel:
    title: str
    unit: str
    x: str
    lines: list[Line]


def panels(groups: list[tuple[Group, str | None]], statistic: str, smooth: int) -> Iterator[Panel]:
    """For one algorithm's configurations, best first, with their colours. Other metrics get a chart each."""
    seeds = [seed for group, _ in groups[:MOST_GROUPS] for seed in group.seeds]
    logged = dict.fromkeys(name for seed in seeds for name in seed.columns)
    named = {metric for _, _, metrics in _PANELS for metric in metrics}
    others = [name for name in logged if name not in named and not name.startswith(_ROUTINE)]
    others = [name for name in others if any(seed.series(name, "iteration")[1].any() for seed in seeds)]
    wanted = [each for each in _PANELS if next(iter(each[2])) in logged] + [(name, name, {name: ""}) for name in others]
    for title, unit, metrics in wanted[:MOST_PANELS]:
        # Real steps stand still while a model is fitted or a controller dreams.
        steps = [seed.series(next(iter(metrics)), "env_steps")[0] for seed in seeds]
        x = "iteration" if any((each[1:] == each[:-1]).any() for each in steps) else "env_steps"
        lines = []
        for rank, (group, colour) in enumerate(groups[:MOST_GROUPS]):
            for index, (metric, name) in enumerate(metrics.items()):
                label = name if name and len(groups) == 1 else ": ".join(filter(None, (group.label, name)))
                if line := figures.make_line(group, colour or figures.colour(rank), metric, x, statistic, smooth):
                    lines.append(Line(group, line.curve, figures.printable(label), line.colour, [], dashed=index > 0))
        yield Panel(title, unit, x, lines)
