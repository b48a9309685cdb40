"""ES and PPO with nothing but an environment and a budget, and Stable-Baselines3's default PPO, on twelve tasks.

Each run has one core to itself, and ends early once its validation passes the task's threshold.

    python -m benchmarks.three_keys es|ppo|sb3 [--tasks ID ...] [--seeds 0 1 2] [--minutes 3] [--set KEY=VALUE ...]
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import raywm
from benchmarks.records import write_record

TEST_EPISODES = 100
VALIDATION_EPISODES = 50  # With fewer, a lucky validation would end a run whose policy misses the threshold.


@dataclass(frozen=True)
class Task:
    threshold: float  # Gymnasium's `reward_threshold`. Pendulum has none, and −200 is the usual mark.
    held_out: bool = False  # No default or rule was chosen with it in view.


TASKS = {
    "CartPole-v1": Task(475),
    "Pendulum-v1": Task(-200),
    "MountainCarContinuous-v0": Task(90),
    "FrozenLake-v1": Task(0.7),
    "LunarLander-v3": Task(200),
    "InvertedDoublePendulum-v5": Task(9100),
    "Reacher-v5": Task(-3.75),
    "Swimmer-v5": Task(360),
    "Acrobot-v1": Task(-100, held_out=True),
    "MountainCar-v0": Task(-110, held_out=True),
    "BipedalWalker-v3": Task(300, held_out=True),
    "InvertedPendulum-v5": Task(950, held_out=True),
}


def ours(given: argparse.Namespace, task: str, seed: int, folder: Path) -> tuple[float, float, int]:
    """The test return of `best`, and the seconds and real steps of training."""
    experiment = {
        "algorithm": given.trainer,
        "env": task,
        "stop": {"minutes": given.minutes, "reward": TASKS[task].threshold},
        "eval": {"episodes": VALIDATION_EPISODES},
        "seed": seed,
        "workers": 0,
        "resources": {"threads": 1},
    }
    run = raywm.launch(experiment, given.set, folder)
    (status,) = run.status()["trials"]
    return run.evaluate(episodes=TEST_EPISODES)["mean"], status["seconds"], status["env_steps"]


def sb3(given: argparse.Namespace, task: str, seed: int, folder: Path) -> tuple[float, float, int]:
    from benchmarks.peers.ppo_defaults import train

    return train(task, seed, 60 * given.minutes, TASKS[task].threshold, VALIDATION_EPISODES, TEST_EPISODES)


def run_one(given: argparse.Namespace, scratch: Path, task_and_seed: tuple[str, int]) -> dict:
    task, seed = task_and_seed
    trainer = sb3 if given.trainer == "sb3" else ours
    test_return, seconds, steps = trainer(given, task, seed, scratch / f"{task}-{seed}")
    run = {"task": task, "seed": seed, "return": test_return, "seconds": seconds, "env_steps": steps}
    print(run, flush=True)
    return run


def table_row(task: str, runs: list[dict]) -> dict:
    threshold = TASKS[task].threshold
    digits = 2 if abs(threshold) < 10 else 0
    returns = [run["return"] for run in runs]
    return {
        "Task": task + (" (held out)" if TASKS[task].held_out else ""),
        "Threshold": threshold,
        "Test return, by seed": "; ".join(f"{each:,.{digits}f}" for each in returns).replace("-", "−"),
        "Seconds": "; ".join(f"{run['seconds']:.0f}" for run in runs),
        "Median real steps": round(statistics.median(run["env_steps"] for run in runs)),
        "Median reaches it": "yes" if statistics.median(returns) >= threshold else "no",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainer", choices=["es", "ppo", "sb3"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides for raywm")
    parser.add_argument("--out", type=Path, help="keep the runs here")
    given = parser.parse_args()
    wanted = [(task, seed) for task in given.tasks for seed in given.seeds]
    spawn = multiprocessing.get_context("spawn")
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(cores, spawn) as pool:
        runs = list(pool.map(partial(run_one, given, given.out or Path(scratch)), wanted))
    table = [table_row(task, [run for run in runs if run["task"] == task]) for task in given.tasks]
    print(*table, sep="\n")
    if given.tasks == list(TASKS) and not given.set:
        write_record(f"three_keys-{given.trainer}", {"table": table, "runs": runs})


if __name__ == "__main__":
    main()
