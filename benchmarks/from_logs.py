"""Training from logs alone. The real environment writes the logs and gives the last score, and training never has it.

python -m benchmarks.from_logs pendulum|halfcheetah|catch [--seeds 0 1 2] [--minutes M] [--out FOLDER]
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.csv

import raywm
from benchmarks.catch import Catch
from benchmarks.records import write_record
from scripts.measured import score

ACTION_NOISE = 0.2  # On the middling policy's actions, as an agent that is still learning would have.
MIDDLING = {"algorithm": "ppo", "env": "HalfCheetah-v5", "stop": {"env_steps": 250_000}, "seed": 100, "workers": 0}


def episodes(env: gym.Env, act: Callable[[Any], Any], steps: int, seed: int) -> Iterator[dict]:
    """Whole episodes, as many as fit in these steps."""
    env.action_space.seed(seed)
    env.reset(seed=seed)
    while True:
        observations = [env.reset()[0]]
        actions, rewards = [], []
        terminated = truncated = False
        while not (terminated or truncated):
            actions.append(act(observations[-1]))
            observation, reward, terminated, truncated, _ = env.step(actions[-1])
            observations.append(observation)
            rewards.append(reward)
        steps -= len(actions)
        if steps < 0:
            return
        yield {"observations": observations, "actions": actions, "rewards": rewards, "terminated": terminated}


def write_csv(path: Path, played: list[dict]) -> dict:
    """As a plant's historian would, with a column for each number. Gives the `data` setting."""
    observations = np.concatenate([each["observations"][:-1] for each in played])
    actions = np.concatenate([each["actions"] for each in played])
    sensors = {f"sensor{index}": column for index, column in enumerate(observations.T)}
    motors = {f"motor{index}": column for index, column in enumerate(actions.T)}
    numbers = np.concatenate([[number] * len(each["rewards"]) for number, each in enumerate(played)])
    rewards = np.concatenate([each["rewards"] for each in played])
    pyarrow.csv.write_csv(pa.table({"episode": numbers, **sensors, **motors, "reward": rewards}), path)
    return {"path": str(path), "observations": list(sensors), "actions": list(motors)}


def mean_return(played: list[dict]) -> float:
    return float(np.mean([np.sum(each["rewards"]) for each in played]))


def pendulum(folder: Path, seed: int) -> tuple[dict, dict]:
    env = gym.make("Pendulum-v1")
    played = list(episodes(env, lambda _: env.action_space.sample(), 20_000, seed))
    return {"algorithm": "mppve", "data": write_csv(folder / "log.csv", played)}, {"logged": mean_return(played)}


def halfcheetah(folder: Path, seed: int) -> tuple[dict, dict]:
    middling = raywm.launch(MIDDLING, {"eval.every": 1000, "resources.threads": 1}, folder / "middling")
    policy = middling.policy("last")
    rng = np.random.default_rng(seed)

    def act(observation: np.ndarray) -> np.ndarray:
        return (policy.act(observation) + rng.normal(0, ACTION_NOISE, 6)).clip(-1, 1).astype(np.float32)

    played = list(episodes(gym.make("HalfCheetah-v5"), act, 100_000, seed))
    logs = {"logged": mean_return(played), "without_noise": middling.evaluate(20, which="last")["mean"]}
    return {"algorithm": "mppve", "data": write_csv(folder / "log.csv", played)}, logs


def catch(folder: Path, seed: int) -> tuple[dict, dict]:
    env = Catch()
    played = list(episodes(env, lambda _: env.action_space.sample(), 50_000, seed))
    data = raywm.write_episodes(folder / "log", played, env)
    return {"algorithm": "world-models", "data": str(data)}, {"logged": mean_return(played)}


@dataclass(frozen=True)
class Task:
    logs: str
    write: Callable[[Path, int], tuple[dict, dict]]
    env: str
    minutes: float
    test_episodes: int
    target: Callable[[dict], float]


CATCH = "benchmarks.catch:Catch"
TASKS = {
    "pendulum": Task("Pendulum, 20,000 random steps", pendulum, "Pendulum-v1", 5, 100, lambda logs: -200),
    "halfcheetah": Task(
        "HalfCheetah, 100,000 steps of a middling policy",
        *(halfcheetah, "HalfCheetah-v5", 30, 20, lambda logs: 1.3 * logs["without_noise"]),
    ),
    "catch": Task("Catch, 50,000 random frames", catch, CATCH, 5, 100, lambda logs: 4.5),
}


def measure(task: Task, seed: int, minutes: float, overrides: list[str], folder: Path) -> dict:
    folder.mkdir(parents=True)
    experiment, logs = task.write(folder, seed)
    began = time.perf_counter(), time.process_time()
    run = raywm.launch(
        experiment | {"stop": {"minutes": minutes}, "seed": seed, "workers": 0}, overrides, folder / "run"
    )
    seconds = {"seconds": time.perf_counter() - began[0], "processor_seconds": time.process_time() - began[1]}
    (status,) = run.status()["trials"]
    real = {"algorithm": "es", "env": task.env, "stop": {"iterations": 1}}
    scores = {which: run.evaluate(task.test_episodes, which=which, env=real)["mean"] for which in ("best", "last")}
    imagined = {"imagined_best": status["best_return"], "imagined_steps": status["imagined_steps"]}
    return {"seed": seed, **logs, "target": task.target(logs), **scores, **imagined, **seconds}


def table_row(task: Task, runs: list[dict]) -> dict:
    def by_seed(key: str) -> str:
        return "; ".join(score(run[key]) for run in runs)

    return {
        "Logs": task.logs,
        "Their return": by_seed("logged"),
        "Target": score(runs[0]["target"]),
        "Real return of `best`, by seed": by_seed("best"),
        "Its imagined return": by_seed("imagined_best"),
        "Real return of `last`": by_seed("last"),
        "Minutes": round(max(run["seconds"] for run in runs) / 60, 1),
        "Processor minutes": "; ".join(f"{run['processor_seconds'] / 60:.1f}" for run in runs),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, help="in place of the target's")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides")
    parser.add_argument("--out", type=Path, help="keep the logs and the runs here")
    given = parser.parse_args()
    task = TASKS[given.task]
    runs = []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in given.seeds:
            folder = Path(given.out or scratch, f"{given.task}-{seed}")
            runs.append(measure(task, seed, given.minutes or task.minutes, given.set, folder))
            print(runs[-1], flush=True)
            figures = {"table": [table_row(task, runs)], "cores": len(os.sched_getaffinity(0)), "runs": runs}
            write_record(f"from_logs-{given.task}", figures)


if __name__ == "__main__":
    main()
