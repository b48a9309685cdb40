"""The share of a slow simulator's limit that training reaches on 16 logical CPUs, beside the peers.

python -m benchmarks.slow_simulator [PART ...] [--seconds 60]

The limit is one step at a time in each process. Everyone's clock starts once its processes are up and it has finished
an iteration, and for a gradient learner once it learns. Only training steps count, though raywm also validates.
"""

import argparse
import tempfile
import time
from dataclasses import dataclass, field
from functools import partial

from benchmarks.rates import measure
from benchmarks.records import record_table
from benchmarks.sleeping import Sleeping

CPUS = 16
EVEN = "Pendulum-v1"  # 200 steps.
UNEVEN = "LunarLanderContinuous-v3"  # From 50 to 1,000 steps.
MEMBERS = 32  # As in raywm's ES.
RANDOM_STEPS = 320  # Of both SACs.


def start_ray() -> None:
    import ray

    ray.init("local", num_cpus=CPUS, include_dashboard=False, log_to_driver=False)


def raywm_rate(inner: str, step_seconds: float, seconds: float, keys: dict) -> float:
    """By the launcher's clock between the trial's reports, so that Tune's time counts."""
    import raywm
    from raywm.runs.progress import Progress

    warm_up = keys.get("learning_starts") or keys.get("random_steps") or 0
    reports: dict[int, float] = {}  # When each count of steps was first reported.

    class Timer(Progress):
        def update(self, status) -> None:
            super().update(status)
            if status.env_steps > warm_up:
                reports.setdefault(status.env_steps, time.perf_counter())

    env = {"id": "benchmarks/sleeping.py:Sleeping", "kwargs": {"inner": inner, "seconds": step_seconds}}
    start_ray()
    with tempfile.TemporaryDirectory() as scratch:
        raywm.launch({"env": env, "stop": {"minutes": seconds / 60}, **keys}, out=f"{scratch}/run", progress=Timer())
    # The last report comes after the final validation, and so is left out.
    timed = sorted(reports)[:-1]
    if len(timed) < 2:
        raise SystemExit("Too few iterations ended. Raise --seconds.")
    return (timed[-1] - timed[0]) / (reports[timed[-1]] - reports[timed[0]])


def evotorch_rate(inner: str, step_seconds: float, seconds: float, keys: dict) -> float:
    """`GymNE` plays one episode at a time on each actor. `VecGymNE` would step an actor's episodes in turn."""
    from evotorch.algorithms import PGPE
    from evotorch.neuroevolution import GymNE

    start_ray()
    make = partial(Sleeping, inner, step_seconds)
    problem = GymNE(make, "Linear(obs_length, act_length)", observation_normalization=True, num_actors=CPUS)
    search = PGPE(problem, popsize=MEMBERS, stdev_init=0.1, center_learning_rate=0.02, stdev_learning_rate=0.1)
    search.step()
    before = problem.interaction_count
    began = time.perf_counter()
    while time.perf_counter() - began < seconds:
        search.step()
    return (problem.interaction_count - before) / (time.perf_counter() - began)


def sb3_rate(inner: str, step_seconds: float, seconds: float, keys: dict) -> float:
    from stable_baselines3 import SAC
    from stable_baselines3.common.vec_env import SubprocVecEnv

    envs = SubprocVecEnv([partial(Sleeping, inner, step_seconds)] * CPUS, start_method="fork")
    model = SAC("MlpPolicy", envs, learning_starts=RANDOM_STEPS, device="cpu", **keys)
    model.learn(RANDOM_STEPS + CPUS)
    before = model.num_timesteps
    began = time.perf_counter()
    while time.perf_counter() - began < seconds:
        model.learn(10 * CPUS, reset_num_timesteps=False)
    rate = (model.num_timesteps - before) / (time.perf_counter() - began)
    envs.close()
    return rate


def rllib_rate(inner: str, step_seconds: float, seconds: float, keys: dict) -> float:
    """It has the sizes that raywm chooses for a costly step."""
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.tune import register_env

    start_ray()
    register_env("sleeping", lambda _: Sleeping(inner, step_seconds))
    config = PPOConfig().environment("sleeping").env_runners(num_env_runners=CPUS)
    algorithm = config.training(train_batch_size_per_learner=512, minibatch_size=128, num_epochs=10).build_algo()
    before = steps = algorithm.train()["num_env_steps_sampled_lifetime"]
    began = time.perf_counter()
    while time.perf_counter() - began < seconds:
        steps = algorithm.train()["num_env_steps_sampled_lifetime"]
    return (steps - before) / (time.perf_counter() - began)


@dataclass(frozen=True)
class Part:
    title: str
    function: str
    inner: str
    step_seconds: float
    keys: dict = field(default_factory=dict)
    processes: int = CPUS


CEM_RL = {"algorithm": "cem-rl", "learning_starts": 2000}
SAC = {"algorithm": "sac", "envs": CPUS, "random_steps": RANDOM_STEPS}
PARTS = {
    "es": Part("raywm's ES", "raywm_rate", EVEN, 0.01, {"algorithm": "es"}),
    "evotorch": Part("EvoTorch's PGPE", "evotorch_rate", EVEN, 0.01),
    "es-uneven": Part("raywm's ES", "raywm_rate", UNEVEN, 0.01, {"algorithm": "es"}),
    "evotorch-uneven": Part("EvoTorch's PGPE", "evotorch_rate", UNEVEN, 0.01),
    "ppo": Part("raywm's PPO", "raywm_rate", EVEN, 0.01, {"algorithm": "ppo"}),
    "rllib": Part("RLlib's PPO", "rllib_rate", EVEN, 0.01),
    "cem-rl": Part("raywm's CEM-RL", "raywm_rate", EVEN, 0.01, CEM_RL, processes=10),
    # Its updates take real cores, of which the machine may have far fewer than 16.
    "cem-rl-light": Part(
        "raywm's CEM-RL with `update_every: 8`", "raywm_rate", EVEN, 0.01, CEM_RL | {"update_every": 8}, processes=10
    ),
    "sac": Part("raywm's SAC with `envs: 16`", "raywm_rate", EVEN, 0.1, SAC),
    "sac-light": Part("The same with `update_every: 4`", "raywm_rate", EVEN, 0.1, SAC | {"update_every": 4}),
    "sb3": Part("Stable-Baselines3's SAC, an update a step", "sb3_rate", EVEN, 0.1, {"gradient_steps": -1}),
}


def row(name: str, seconds: float) -> dict:
    part = PARTS[name]
    rate = measure(f"benchmarks.slow_simulator:{part.function}", part.inner, part.step_seconds, seconds, part.keys)
    limit = part.processes / part.step_seconds
    return {
        "Set-up": part.title,
        "Episodes": "even" if part.inner == EVEN else "uneven",
        "A step, ms": round(part.step_seconds * 1e3),
        "Processes": part.processes,
        "Steps a second": round(rate),
        "Share of the limit": f"{rate / limit:.0%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--seconds", type=float, default=60)
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    # Each part has a record of its own, so that one can be measured again alone.
    for name in given.parts or PARTS:
        record_table(f"slow_simulator-{name}", [row(name, given.seconds)])


if __name__ == "__main__":
    main()
