"""Time and peak memory of `raywm plot`, and the size of `raywm report`, on 15 runs of 100,000 rows each.

The runs are short real ones on Pendulum, whose metrics are then replaced by long noisy ones with the same columns.
Every row has a validation return, and every run has its own step grid, which is the hardest case.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

import raywm
from benchmarks.records import record_table
from raywm.runs.metrics import write_table

# A child inherits its parent's peak memory at a fork, so a small process stands between.
MEASURE = "import os, subprocess, sys; _, status, use = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)\n"
MEASURE += "print(use.ru_utime + use.ru_stime, use.ru_maxrss); sys.exit(status != 0)"


def long_run(folder: Path, method: str, seed: int, rows: int) -> None:
    experiment = {"algorithm": "es", "env": {"id": "Pendulum-v1"}, "stop": {"iterations": 1}, "workers": 0}
    small = {"search": {"method": method, "population": 4}, "eval": {"episodes": 1}, "seed": seed}
    trial = raywm.launch(experiment | small, out=folder).trial()
    rng = np.random.default_rng([seed, len(method)])
    columns = {name: rng.random(rows) for name in trial.metrics.column_names}
    columns |= {"iteration": np.arange(1, rows + 1), "env_steps": rng.integers(500, 1500, rows).cumsum()}
    columns["seconds"] = (columns["seconds_rollouts"] + columns["seconds_eval"]).cumsum()
    columns["eval_return"] = rng.normal(0, 20, rows) + rng.normal(0.005, 1, rows).cumsum()
    write_table(trial.path, pa.table(columns))
    trial.update_status(
        **{key: columns[key][-1].item() for key in ("iteration", "env_steps", "seconds", "eval_return")}
    )


def measure(*arguments: object) -> tuple[float, float, float]:
    """Wall seconds, processor seconds and peak resident megabytes of a whole command."""
    began = time.perf_counter()
    printed = subprocess.check_output(
        [sys.executable, "-c", MEASURE, sys.executable, "-m", "raywm", *map(str, arguments)]
    )
    busy, peak = map(float, printed.split()[-2:])
    return time.perf_counter() - began, busy, peak / (2**20 if sys.platform == "darwin" else 2**10)


def row(command: str, taken: list[tuple[float, float, float]]) -> dict:
    seconds, busy, memory = zip(*taken, strict=True)
    return {
        "Command": command,
        "Wall time, s": round(statistics.median(seconds), 1),
        "Processor time, s": round(statistics.median(busy), 1),
        "Peak memory, MB": round(max(memory)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        runs = {Path(scratch, f"{m}-{seed}"): (m, seed) for m in ("openes", "pgpe", "ars") for seed in range(5)}
        for folder, (method, seed) in runs.items():
            long_run(folder, method, seed, given.rows)
        table = []
        for options in ([], ["--stat", "iqm", "--smooth", "100", "--csv", f"{scratch}/plot.csv"]):
            taken = [measure("plot", *runs, "--out", f"{scratch}/plot.png", *options) for _ in range(given.repeats)]
            table.append(row(f"`{' '.join(['plot', *options[:5]])}`", taken))
        taken = [measure("report", *runs, "--out", page := Path(scratch, "report.html"))]
        table.append(row(f"`report`, which makes a page of {page.stat().st_size / 1e6:.1f} MB", taken))
    record_table("report_speed", table)


if __name__ == "__main__":
    main()
