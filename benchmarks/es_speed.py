"""Steps a second on two cores: raywm through Tune and Ray, the bare physics, and on HalfCheetah the peers.

python -m benchmarks.es_speed halfcheetah|quadruped [--rounds 3] [--peers]
"""

import argparse
import tempfile
import time

from benchmarks.rates import CORES, alternate, measure
from benchmarks.records import write_record

ENV, MEMBERS, STEPS = "HalfCheetah-v5", 64, 1000
LINEAR = "Linear(obs_length, act_length, bias=False)"
TRAINING = "benchmarks.rates:training_rate"
PHYSICS = "benchmarks.rates:physics_rate"


def evotorch_rate(network: object, generations: int, vectorised: bool = True) -> float:
    import ray
    from evotorch.algorithms import PGPE
    from evotorch.neuroevolution import GymNE, VecGymNE

    ray.init("local", num_cpus=CORES, include_dashboard=False, log_to_driver=False)
    kind = VecGymNE if vectorised else GymNE
    problem = kind(ENV, network=network, observation_normalization=True, num_actors=CORES)
    search = PGPE(problem, popsize=MEMBERS, stdev_init=0.03, center_learning_rate=0.02, stdev_learning_rate=0.1)
    search.step()
    before = problem.interaction_count
    began = time.perf_counter()
    search.run(generations)
    return (problem.interaction_count - before) / (time.perf_counter() - began)


def sb3_rate(generations: int) -> float:
    from sb3_contrib import ARS
    from sb3_contrib.common.vec_env import AsyncEval
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    def make() -> VecNormalize:
        return VecNormalize(make_vec_env(ENV), norm_reward=False)

    model = ARS("LinearPolicy", make(), n_delta=MEMBERS // 2, n_top=4, delta_std=0.03, learning_rate=0.02)
    workers = AsyncEval([make] * CORES, model.policy)
    workers.close = lambda: None  # Otherwise `learn` would end the workers after the warm-up.
    model.learn(1, async_eval=workers)
    began = time.perf_counter()
    model.learn(generations * MEMBERS * STEPS, async_eval=workers)
    return model.num_timesteps / (time.perf_counter() - began)


def halfcheetah(scratch: str, peers: bool) -> dict:
    """All use a linear policy and normalised observations, and 64 members unless the name says otherwise."""

    def ours(name: str, overrides: dict, generations: int = 25):
        settings = {"search.population": MEMBERS, "workers": CORES, **overrides}
        return lambda n: measure(TRAINING, "halfcheetah-es", settings, generations, f"{scratch}/{name}{n}")

    set_ups = {
        "raywm, 2 workers": ours("", {}),
        "Bare physics, 2 processes": lambda n: measure(PHYSICS, f"{scratch}/{n}", 0.05, STEPS, 32, 15, copies=CORES),
        "raywm with `lag: 1`": ours("lag", {"lag": 1}),
        "raywm with 256 members": ours("wide", {"search.population": 256}, 6),
        "raywm with no dashboard": ours("quiet", {"resources.dashboard": False}),
    }
    if peers:
        set_ups["EvoTorch `VecGymNE`, 2 actors"] = lambda _: measure("benchmarks.es_speed:evotorch_rate", LINEAR, 2)
        set_ups["sb3-contrib ARS, 2 processes"] = lambda _: measure("benchmarks.es_speed:sb3_rate", 1)
    return set_ups


def quadruped(scratch: str, peers: bool) -> dict:
    """The shipped experiment as it is, whose jobs on two workers are 16 episodes of 200 steps."""

    def ours(name: str, generations: int, overrides: dict):
        settings = {"workers": CORES, **overrides}
        return lambda n: measure(TRAINING, "quadruped-walk", settings, generations, f"{scratch}/{name}{n}")

    return {
        "raywm, 2 workers": ours("", 50, {}),
        "Bare physics, 2 processes": lambda n: measure(PHYSICS, f"{scratch}/{n}", 0.04, 200, 16, 60, copies=CORES),
        "raywm with 128 members": ours("wide", 12, {"search.population": 128}),
        "raywm with no dashboard": ours("quiet", 30, {"resources.dashboard": False}),
    }


def main() -> None:
    bodies = {"halfcheetah": halfcheetah, "quadruped": quadruped}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("body", choices=bodies)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        table = alternate(bodies[given.body](scratch, given.peers), given.rounds)
    print(*table, sep="\n")
    write_record(f"es_speed-{given.body}", {"table": table})


if __name__ == "__main__":
    main()
