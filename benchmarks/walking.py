"""How well a robot walks when its experiment ends, and how soon, against Stable-Baselines3's PPO.

python -m benchmarks.walking scores EXPERIMENT [KEY=VALUE ...] [--seeds 0 1 2]
python -m benchmarks.walking race EXPERIMENT [--seeds 0 1 2]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import raywm
from benchmarks.records import write_record

SUCCESS = 0.95
TEST_EPISODES = 100
PEERS_ALLOWANCE = 10  # Times raywm's median.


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


def race(experiment: str, seeds: list[int], scratch: Path) -> list[dict]:
    """Each contestant has both cores, and its clock runs from the start of its process."""
    table = []
    for seed in seeds:
        run, seconds = timed_launch(experiment, scratch / str(seed), f"seed={seed}", f"stop.info.is_success={SUCCESS}")
        last = run.metrics.to_pylist()[-1]
        table.append(_row("raywm", seed, seconds, last["env_steps"], last["eval_info_is_success"]))
    limit = PEERS_ALLOWANCE * statistics.median(row["Seconds"] for row in table)
    for seed in seeds:
        arguments = json.dumps([str(scratch / str(seed)), seed, SUCCESS, limit, time.time()])
        printed = subprocess.check_output([sys.executable, "-m", "benchmarks.peers.ppo_walk", arguments], text=True)
        table.append(_row("Stable-Baselines3 PPO", seed, *json.loads(printed.splitlines()[-1])))
    return table


def _row(trainer: str, seed: int, seconds: float, steps: int, success: float) -> dict:
    row = {"Trainer": trainer, "Seed": seed, "Seconds": round(seconds), "Real steps": steps}
    row["Validation episodes that succeed, %"] = round(100 * success)
    print(row, flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["scores", "race"])
    parser.add_argument("experiment")
    parser.add_argument("overrides", nargs="*", help="for scores")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, help="keep the runs here")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(given.out or scratch)
        if given.study == "race":
            table = race(given.experiment, given.seeds, folder)
        else:
            table = [score(given.experiment, given.overrides, seed, folder / str(seed)) for seed in given.seeds]
            print(*table, sep="\n")
    write_record(f"walking-{given.study}-{Path(given.experiment).stem}", {"table": table})


if __name__ == "__main__":
    main()
