"""Large networks, a user's module and pixels, on two cores.

python -m benchmarks.networks rates        steps a second on HalfCheetah, for 3×256 and for a user's module
python -m benchmarks.networks race         time to a return of 3,000 with low-rank and with dense noise
python -m benchmarks.networks pixels       Catch and MiniGrid with default settings
"""

import argparse
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

import raywm
from benchmarks import es_speed
from benchmarks.rates import CORES, alternate, measure
from benchmarks.records import write_record

LARGE = "halfcheetah-large-es"
DENSE = {"search.rank": None}
WIDE = {"search.population": 256, "block": 128}
CATCH = {"env": {"id": "benchmarks.catch:Catch"}, "stop": {"minutes": 4, "reward": 5}}
MINIGRID = {"env": {"id": "minigrid:MiniGrid-Empty-5x5-v0"}, "stop": {"minutes": 4, "reward": 0.9}}


def rates(scratch: Path, seeds: list[int]) -> list[dict]:
    def ours(name: str, overrides: dict, generations: int = 30):
        return lambda n: measure(es_speed.TRAINING, LARGE, overrides, generations, f"{scratch}/{name}{n}")

    large = {
        "3×256, rank 1": ours("rank", {}),
        "Linear": ours("linear", DENSE | {"policy": {"kind": "linear", "hidden": None}, "block": 32}),
        "3×256, dense noise": ours("dense", DENSE, 12),
    }
    own = {"policy": {"kind": "benchmarks.torch_net:Net", "hidden": None}}
    module = {
        "A 64×64 module in raywm": ours("own", DENSE | own),
        "The same in EvoTorch": lambda _: measure("benchmarks.networks:evotorch_module_rate"),
        "The module in raywm, at rank 1": ours("own-rank", own),
        "The module in raywm, with 256 members": ours("own-wide", DENSE | own | WIDE, 8),
    }
    return alternate(large, len(seeds)) + alternate(module, len(seeds))


def evotorch_module_rate() -> float:
    from evotorch.decorators import pass_info

    from benchmarks.torch_net import Net

    @pass_info
    def network(obs_length: int, act_length: int, **_: object) -> Net:
        return Net(gym.spaces.Box(-np.inf, np.inf, (obs_length,)), act_length)

    return es_speed.evotorch_rate(network, 2)


def race(scratch: Path, seeds: list[int]) -> list[dict]:
    table = []
    for seed in seeds:
        for noise, overrides in {"Rank 1": {}, "Dense": DENSE}.items():
            run = raywm.launch(LARGE, {"seed": seed, "stop.minutes": 5} | overrides, scratch / f"{noise}{seed}")
            table.append({"Noise": noise, **_outcome(run, seed)})
    return table


def pixels(scratch: Path, seeds: list[int]) -> list[dict]:
    table = []
    for name, task in (("Catch", CATCH), ("MiniGrid-Empty-5x5", MINIGRID)):
        for seed in seeds:
            experiment = {"algorithm": "es", "policy": {"kind": "cnn"}, "seed": seed, "workers": CORES, **task}
            run = raywm.launch(experiment, out=scratch / f"{name}{seed}")
            table.append({"Task": name, **_outcome(run, seed, 100)})
    return table


def _outcome(run: raywm.Run, seed: int, episodes: int = 10) -> dict:
    status = run.status()["trials"][0]
    outcome = {
        "Seed": seed,
        "Ended by": status["reason"],
        "Seconds of training": round(status["seconds"]),
        "Real steps": status["env_steps"],
        "Test return": round(run.evaluate(episodes=episodes)["mean"], 2),
    }
    print(outcome, flush=True)
    return outcome


def main() -> None:
    studies = {study.__name__: study for study in (rates, race, pixels)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="or, for rates, as many rounds")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        table = studies[given.study](Path(scratch), given.seeds)
    print(*table, sep="\n")
    write_record(f"networks-{given.study}", {"table": table})


if __name__ == "__main__":
    main()
