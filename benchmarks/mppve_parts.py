"""What each part of `hopper-mppve` adds, and the signs of an unsteady learner without it.

python -m benchmarks.mppve_parts VARIANT ... [--seeds 0] [--out FOLDER]

A run that is in the folder already is read, and not repeated. So `shipped` can share the runs of `benchmarks.scores`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import raywm
from benchmarks.records import record_table
from raywm.runs.evaluation import evaluate, open_subject

ONE_CORE = ["workers=0", "resources.threads=1"]
VARIANTS = {
    "shipped": [],
    "plain-critic": ["critic.kind=mlp", "critic.kwargs=null", "alpha=0.3"],
    "no-plans": ["plan_length=1"],
    "no-model": ["plan_length=1", "real_share=1"],
}
EPISODES = 20


def signs(rows: list[dict]) -> dict:
    """From the validations that came after the warm-up."""

    def column(name: str) -> np.ndarray:
        return np.array([row[name] for row in rows if row.get(name) is not None and row.get("saturation") is not None])

    returns = column("eval_return")
    last_fifth = returns[-len(returns) // 5 :]
    model_errors = column("model_holdout_mse")
    return {
        "Validations in the last fifth": f"{last_fifth.min():,.0f} to {last_fifth.max():,.0f}",
        "Largest value bias": round(float(column("value_bias_mean").max()), 2),
        "Median model error": float(f"{np.median(model_errors):.2g}") if len(model_errors) else None,
        "Largest saturation": round(float(column("saturation").max()), 2),
    }


def measure(variant: str, seed: int, folder: Path) -> dict:
    if not folder.exists():
        raywm.launch("hopper-mppve", [*ONE_CORE, *VARIANTS[variant], f"seed={seed}"], folder)
    rows = raywm.open_run(folder).trial().metrics.to_pylist()
    tested = evaluate(open_subject(folder, which="last"), EPISODES)
    row = {"Variant": variant, "Seed": seed, "Test return of `last`": round(tested["mean"])}
    return row | signs(rows) | {"Minutes": round(rows[-1]["seconds"] / 60)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("variants", nargs="+", choices=VARIANTS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path, help="keep the runs here")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for variant in given.variants:
            runs = Path(given.out or scratch, variant)
            table = [measure(variant, seed, runs / f"seed{seed}") for seed in given.seeds]
            record_table(f"mppve_parts-{variant}", table)


if __name__ == "__main__":
    main()
