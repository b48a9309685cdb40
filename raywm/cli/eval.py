import atexit
import json
import os
from typing import Annotated, Any

import typer

from raywm.cli import options
from raywm.process import output_to_stderr

EXAMPLE = "raywm eval runs/swimmer-es --episodes 100"


def command(
    source: options.RunOrPolicy,
    overrides: options.EnvOverrides = None,
    episodes: Annotated[int, typer.Option(min=1, max=1_000_000, help="Test episodes to play.")] = 10,
    seed: options.Seed = 0,
    trial: options.Trial = None,
    which: options.Which = "best",
    env: options.Env = None,
    record: Annotated[str | None, typer.Option(metavar="FILE", help="Write every step to this .parquet file.")] = None,
    as_json: options.Json = False,
) -> None:
    """Score a policy on test seeds, in the plain environment with test.env laid over it."""
    from raywm.reports import gait
    from raywm.reports.steps import recording
    from raywm.runs.evaluation import evaluate, open_subject

    with output_to_stderr(), recording(record) as recorded:
        subject = open_subject(source, trial, which, env, overrides)
        result = evaluate(subject, episodes, seed, recorded)
    if as_json:
        print(json.dumps(result), flush=True)
        # A library may also print as the process ends. The handler that was registered last runs first.
        atexit.register(os.dup2, 2, 1)
        return
    _show_returns(subject.env_name, result)
    if subject.tasks and result["worst_tenth"] is not None:
        print(f"worst tenth: {result['worst_tenth']:.1f}")
    if result.get("mean_before_adaptation") is not None:
        print(f"before adaptation: {result['mean_before_adaptation']:.1f}")
    info = result["info"]
    measures = gait.MEASURES if gait.has_gait(info) else {}
    for name, value in info.items():
        print(f"{name}: {measures[name].shown(value)}" if name in measures else f"{name}: {value:.4g}")
    if measures:
        print(gait.verdict(info))
    if record:
        print(f"Wrote {sum(result['lengths']):,} steps to {record}")


def _show_returns(env: str, result: dict[str, Any]) -> None:
    episodes = len(result["returns"])
    if not result["non_finite"]:
        print(f"{env}: {result['mean']:.1f} ± {result['std']:.1f} over {episodes} test episodes")
        return
    print(f"{env}: the returns of {result['non_finite']} of {episodes} test episodes were not finite.")
    finite = [value for value in result["returns"] if value is not None]
    if finite:
        print(f"The other {len(finite)} have a mean of {sum(finite) / len(finite):.1f}.")
    print("Check the environment's rewards and observations.")
