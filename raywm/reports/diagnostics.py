"""Which charts show how an algorithm is doing. They follow from the metrics that it logged."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from raywm.reports import figures
from raywm.reports.figures import Line
from raywm.reports.groups import Group, Seed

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
    ("Change of the policy in an update", "KL divergence", {"kl": ""}),
    ("Actor's learning rate", "rate", {"actor_lr": ""}),
    ("Exploration", "entropy", {"entropy": ""}),
    ("Critic's loss", "loss", {"critic_loss": ""}),
)
# Starts of the names that are shown elsewhere on the page, or are only of use in `raywm plot --metric`.
_PROGRESS = (*figures.AXES, "eval_steps", "steps_per_second", "round", "stage", "episodes", "replayed_steps")
_ROUTINE = (*_PROGRESS, "eval_return", "train_return_", "worker_", "server_")
MOST_PANELS = 15
MOST_GROUPS = 5


@dataclass(frozen=True)
class Panel:
    title: str
    unit: str
    x: str
    lines: list[Line]
    minor: bool  # True for a metric that is not listed above.


def panels(groups: list[Group], algorithm: str, statistic: str, smooth: int) -> Iterator[Panel]:
    """For one algorithm among an environment's groups, which come best first. Constant charts are left out."""
    own = [group for group in groups if group.algorithm == algorithm][:MOST_GROUPS]
    seeds = [seed for group in own for seed in group.seeds]
    logged = dict.fromkeys(name for seed in seeds for name in seed.columns)
    named = {metric for _, _, metrics in _PANELS for metric in metrics}
    others = [name for name in logged if name not in named and not name.startswith(_ROUTINE)]
    wanted = [each for each in _PANELS if next(iter(each[2])) in logged]
    wanted += [(figures.metric_label(name), name, {name: ""}) for name in others]
    wanted = [each for each in wanted if any(_varies(seed, each[2]) for seed in seeds)]
    colours = {group: figures.colour(groups.index(group)) or figures.colour(own.index(group)) for group in own}
    for title, unit, metrics in wanted[:MOST_PANELS]:
        first = next(iter(metrics))
        x = figures.moving_axis(own, first)
        lines = []
        for metric, name in metrics.items():
            for line in figures.make_lines(own, metric, x, statistic, smooth):
                label = name if name and len(own) == 1 else ": ".join(filter(None, (line.group.label, name)))
                label = figures.printable(label)
                lines.append(replace(line, label=label, colour=colours[line.group], ends=[], dashed=metric != first))
        shown_unit = f"imagined {unit}" if own[0].imagined and "_return" in first else unit
        yield Panel(title, shown_unit, x, lines, minor=first in others)


def _varies(seed: Seed, metrics: dict[str, str]) -> bool:
    values = np.concatenate([seed.series(metric, "iteration")[1] for metric in metrics])
    return len(values) > 1 and not np.allclose(values, values[0], rtol=1e-6, atol=0)
