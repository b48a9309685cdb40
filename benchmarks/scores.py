"""Whole-command time and test score of an experiment, for each of several seeds.

python -m benchmarks.scores swimmer-es [key=value ...] [--seeds 0 1 2] [--episodes 20] [--which best] [--out FOLDER]

A run that is in the folder already is resumed, and its earlier training counts toward the time.
A search is scored by its winner, and its steps are those of all its trials.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.records import write_record
from raywm.experiments.shipped import shipped
from raywm.runs.loading import load_plan

RAYWM = [sys.executable, "-m", "raywm"]
PLACEMENT = ("workers=", "resources.")  # Overrides that say where an experiment runs, and not what it does.


def ask(*arguments: object) -> dict:
    return json.loads(subprocess.check_output([*RAYWM, *map(str, arguments), "--json"]))


def progress(folder: Path) -> dict:
    trials = ask("status", folder)["trials"]
    return {key: sum(trial[key] for trial in trials) for key in ("seconds", "env_steps")}


def seeding(given: argparse.Namespace, seed: int) -> str:
    """An experiment that averages several seeds keeps their number, and shares none with another measurement."""
    count = len(load_plan(given.experiment, given.overrides).seeds)
    return f"seeds={list(range(seed * count, (seed + 1) * count))}" if count > 1 else f"seed={seed}"


def measure(given: argparse.Namespace, seed: int, folder: Path) -> dict:
    if folder.exists():
        earlier_seconds = progress(folder)["seconds"]
        command = ["resume", str(folder), *given.overrides]
    else:
        earlier_seconds = 0
        command = ["launch", given.experiment, *given.overrides, seeding(given, seed), "--out", str(folder)]
    began = time.perf_counter()
    subprocess.run([*RAYWM, *command], check=True, stdout=subprocess.DEVNULL)
    run = {"seed": seed, "command_seconds": earlier_seconds + time.perf_counter() - began, **progress(folder)}
    result = ask("eval", folder, "--episodes", given.episodes, "--which", given.which)
    run |= {key: value for key, value in result.items() if isinstance(value, float)}
    print(given.experiment, {key: round(value, 2) for key, value in run.items()}, flush=True)
    return run


def only_place(overrides: list[str]) -> bool:
    return all(each.startswith(PLACEMENT) for each in overrides)


def record_name(given: argparse.Namespace) -> str | None:
    """A record named `scores-` stands for a shipped experiment as it is shipped."""
    if given.record:
        return given.record
    as_shipped = given.experiment in shipped() and only_place(given.overrides)
    return f"scores-{given.experiment}" if as_shipped else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--which", choices=["best", "last"], default="best")
    parser.add_argument("--out", type=Path, help="keep the runs here")
    parser.add_argument("--record", help="the name under which to record a changed experiment")
    given = parser.parse_args()
    method = {"which": given.which, "episodes": given.episodes, "cores": len(os.sched_getaffinity(0))}
    runs = []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in given.seeds:
            runs.append(measure(given, seed, Path(given.out or scratch, f"seed{seed}")))
            # A seed can take an hour, so the record is kept up to date in case the next one is cut short.
            if name := record_name(given):
                write_record(name, {"experiment": given.experiment, **method, "runs": runs})


if __name__ == "__main__":
    main()
