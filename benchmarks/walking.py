"""How well a robot walks when its experiment ends.

python -m benchmarks.walking scores EXPERIMENT [KEY=VALUE ...] [--seeds 0 1 2]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import raywm
from benchmarks.records import write_record

SUCCESS = 0.95
TEST_EPISODES = 100


def timed_launch(experiment: str, folder: Path, *overrides: str) -> tuple[raywm.Run, float]:
    began = time.perf_counter()
    command = [sys.executable, "-m", "raywm", "launch", experiment, *overrides, "--out", str(folder)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return raywm.open_run(folder), time.perf_counter() - began


def score(experiment: str, overrides: list[str], seed: int, folder: Path) -> dict:
    run, _ = timed_launch(experiment, folder, *overrides, f"seed={seed}")
    info = run.evaluate(episodes=TEST_EPISODES)["info"]
    rows = run.metrics.to_pylist()
    walking = [row["seconds"] for row in rows if (row["eval_info_is_success"] or 0) >= SUCCESS]
    return {
        "Seed": seed,
        "Test episodes that succeed, %": round(100 * info["is_success"]),
        "Mean speed, m/s": round(info["speed"], 2),
        "First full validation, s of training": round(walking[0]) if walking else None,
        "Real steps": rows[-1]["env_steps"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["scores"])
    parser.add_argument("experiment")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, help="keep the runs here")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(given.out or scratch)
        table = [score(given.experiment, given.overrides, seed, folder / str(seed)) for seed in given.seeds]
    print(*table, sep="\n")
    write_record(f"walking-{given.study}-{Path(given.experiment).stem}", {"table": table})


if __name__ == "__main__":
    main()
