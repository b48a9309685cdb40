import math
import statistics
from typing import TYPE_CHECKING

from raywm.cli import options
from raywm.process import output_to_stderr

if TYPE_CHECKING:
    from raywm.experiments.plan import Plan
    from raywm.runs.estimate import Estimate

EXAMPLE = "raywm check hopper-es search.population=64"


def command(experiment: options.Experiment, overrides: options.Overrides = None) -> None:
    """Validate an experiment, step its environment, and estimate time and memory."""
    from raywm.distributed.tuning.on_ray import count_cpus
    from raywm.runs.estimate import estimate, what_limits
    from raywm.runs.loading import load_plan
    from raywm.runs.watchers.registry import make_watchers
    from raywm.runs.watchers.status_table import clock

    with output_to_stderr():
        plan = load_plan(experiment, overrides)
        make_watchers(plan)
        # With only logs, there is nothing to play and to time.
        found = None if plan.first.env.is_absent else estimate(plan, count_cpus(plan.first))
        described, sizing = (found.described, found.sizing) if found else plan.check()
    lines = {
        "algorithm": plan.first.algorithm,
        "environment": f"{plan.first.env.id}, {described.note}",
        "observations": " ".join(str(described.observation_space).split()),
        "actions": " ".join(str(described.action_space).split()),
        "time limit": _time_limit(plan, described.world.max_steps),
        "policy": f"{sizing.parameters:,} parameters",
        "random play": found and _random_score(found),
        "trials": f"{plan.trials:,}",
        "workers": found and f"{found.workers:,} busy in each trial ({what_limits(plan.first, sizing, found.workers)})",
        "rate": found and f"about {found.steps_per_second:,.0f} real steps a second in each trial",
        "memory": f"about {max(1, sizing.memory >> 20):,} MB of state and buffers a trial, beside 250 MB a process",
        "time": found and ("not known from this stop" if found.seconds is None else f"about {clock(found.seconds)}"),
    }
    for name, text in lines.items():
        if text:
            print(f"{name:<13}{text}")
    for remark in (*sizing.notes, plan.remark, *(found.warnings if found else ())):
        if remark:
            print(remark)
    print("The experiment is valid.")


def _time_limit(plan: "Plan", limit: int | None) -> str:
    if plan.findings.truncated_at:
        return f"{plan.findings.truncated_at:,} steps, after which the environment truncated each random episode"
    return f"{limit:,} steps" if limit else "none"


def _random_score(found: "Estimate") -> str:
    returns = found.random.returns[0].tolist()
    non_finite = sum(not math.isfinite(each) for each in returns)
    if non_finite:
        return f"{non_finite} of {len(returns)} returns were not finite (check rewards and observations)"
    return f"scores {statistics.mean(returns):.1f}" + (f" in up to {found.cut_at:,} steps" if found.cut_at else "")
