"""ES-MAML and robust ES against their baselines, on test tasks.

python -m benchmarks.tasks navigation|direction|hopper|speed [key=value ...] [--seeds 0 1 2]
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import raywm
from benchmarks.records import record_table
from benchmarks.scores import only_place
from raywm import seeds
from raywm.runs.evaluation import Subject, evaluate, open_subject

EPISODES = 50


class Runs:
    def __init__(self, folder: Path, overrides: list[str]) -> None:
        self._folder, self._overrides = folder, overrides

    def train(self, name: str, seed: int, *changes: str) -> tuple[Subject, dict]:
        out = self._folder / f"{name}-{seed}-{len(list(self._folder.iterdir()))}"
        run = raywm.launch(name, [*self._overrides, *changes, f"seed={seed}"], out)
        return open_subject(str(out), which="last"), run.status()["trials"][0]


def adapted_alike(robust: Subject, maml: Subject) -> float:
    """The test return of robust ES's policy, after the adaptation that ES-MAML's policy gets."""
    policy = replace(robust.policy, adaptation=maml.policy.adaptation)
    return evaluate(replace(robust, policy=policy), EPISODES)["mean"]


def navigation(runs: Runs, seed: int) -> dict:
    maml, status = runs.train("navigation-es-maml", seed)
    as_es = ("algorithm=es", "adapt=null", "block=null", "episodes=4", "stop.iterations=60")
    robust = runs.train("navigation-es-maml", seed, *as_es, "tasks={}")[0]
    oracle = evaluate(
        runs.train("navigation-es-maml", seed, *as_es, "tasks.oracle=true", "stop.iterations=100")[0], EPISODES
    )["mean"]
    result = evaluate(maml, EPISODES)
    before, after = result["mean_before_adaptation"], result["mean"]
    scores = {"before": before, "after": after, "oracle": oracle, "gap closed": (after - before) / (oracle - before)}
    return scores | {"adapted from robust ES": adapted_alike(robust, maml), "seconds": status["seconds"]}


def direction(runs: Runs, seed: int) -> dict:
    subject, status = runs.train("halfcheetah-direction-es-maml", seed)
    ends: dict[float, list[float]] = {-1.0: [], 1.0: []}
    with subject.open_env() as env:
        for start in seeds.episodes(0, seeds.Purpose.TEST, EPISODES).tolist():
            task = env.task(start)
            replace(subject.policy).adapt(env, task, start).play(env, start, task)
            ends[task["direction"]].append(env.unwrapped.data.qpos[0])
    as_es = ("algorithm=es", "adapt=null", "tasks={direction: [-1, 1]}", "episodes=4", "same_episodes=true")
    robust = runs.train("halfcheetah-direction-es-maml", seed, *as_es, "eval.every=100")[0]
    result = {"after": evaluate(subject, EPISODES)["mean"], "adapted from robust ES": adapted_alike(robust, subject)}
    result |= {f"metres when told {way:+.0f}": np.mean(xs) for way, xs in ends.items()}
    right = sum(np.sign(x) == way for way, xs in ends.items() for x in xs)
    return result | {
        "share the right way": right / EPISODES,
        "seconds": status["seconds"],
        "million steps": status["env_steps"] / 1e6,
    }


def hopper(runs: Runs, seed: int) -> dict:
    robust, status = runs.train("hopper-robust-es", seed)
    plain = runs.train("hopper-robust-es", seed, "tasks=null", "same_episodes=null")[0]
    ours, theirs = (evaluate(replace(robust, policy=each.policy), EPISODES) for each in (robust, plain))
    scores = {
        f"{who} {key}": each[key]
        for who, each in (("robust", ours), ("plain", theirs))
        for key in ("mean", "worst_tenth")
    }
    return scores | {"ratio": ours["worst_tenth"] / theirs["worst_tenth"], "seconds": status["seconds"]}


def speed(runs: Runs, seed: int) -> dict:
    short = ("stop.env_steps=2e5", "eval.every=1e6", "eval.episodes=1", "policy.kind=linear")
    as_es = (*short, "algorithm=es", "adapt=null")
    rates = {}
    for name, changes in {
        "plain ES": (*as_es, "tasks=null"),
        "robust ES": (*as_es, "tasks={mass: [0.5, 2], friction: [0.7, 1.3]}"),
        "ES-MAML": short,
    }.items():
        status = runs.train("halfcheetah-direction-es-maml", seed, *changes)[1]
        rates[name] = status["env_steps"] / status["seconds"]
    return rates


def main() -> None:
    studies = {study.__name__: study for study in (navigation, direction, hopper, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    table = []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in given.seeds:
            result = studies[given.study](Runs(Path(scratch), given.overrides), seed)
            figures = {name[0].upper() + name[1:]: round(float(value), 2) for name, value in result.items()}
            table.append({"Seed": seed, **figures})
            print(table[-1], flush=True)
    if only_place(given.overrides):
        record_table(f"tasks-{given.study}", table)


if __name__ == "__main__":
    main()
