import json
from typing import Annotated

import typer

from raywm.cli import options

EXAMPLE = "raywm eval runs/swimmer-es --episodes 100"


def command(
    source: options.RunOrPolicy,
    episodes: Annotated[int, typer.Option(min=1, max=1_000_000, help="Test episodes to play.")] = 10,
    seed: options.Seed = 0,
    trial: options.Trial = None,
    which: options.Which = "best",
    env: options.Env = None,
    as_json: options.Json = False,
) -> None:
    """Score a policy on test seeds, in the plain environment."""
    from raywm.runs.evaluation import episode_errors, evaluate, open_subject

    subject = open_subject(source, trial, which, env)
    with episode_errors():
        result = evaluate(subject, episodes, seed)
    if as_json:
        return print(json.dumps(result))
    print(f"{result['env']}: {result['mean']:.1f} ± {result['std']:.1f} over {episodes} test episodes")
    if subject.tasks:
        print(f"worst tenth: {result['worst_tenth']:.1f}")
    if "mean_before_adaptation" in result:
        print(f"before adaptation: {result['mean_before_adaptation']:.1f}")
