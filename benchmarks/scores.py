"""Whole-command time and test score of an experiment, for each of several seeds.

python -m benchmarks.scores swimmer-es [key=value ...] [--seeds 0 1 2] [--episodes 20] [--out FOLDER]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RAYWM = [sys.executable, "-m", "raywm"]


def ask(*arguments: object) -> dict:
    return json.loads(subprocess.check_output([*RAYWM, *map(str, arguments), "--json"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--out", type=Path, help="keep the runs here")
    given = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in given.seeds:
            run, began = Path(given.out or scratch, f"seed{seed}"), time.perf_counter()
            command = [*RAYWM, "launch", given.experiment, *given.overrides, f"seed={seed}", "--out", str(run)]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            row = {"command_seconds": time.perf_counter() - began}
            row |= {key: ask("status", run)["trials"][0][key] for key in ("seconds", "env_steps")}
            result = ask("eval", run, "--episodes", given.episodes)
            rows.append(row | {key: value for key, value in result.items() if isinstance(value, float)})
            print(
                given.experiment, f"seed {seed}:", {key: round(value, 2) for key, value in rows[-1].items()}, flush=True
            )
    print("median:", {key: round(statistics.median(row[key] for row in rows), 2) for key in rows[0]})


if __name__ == "__main__":
    main()
