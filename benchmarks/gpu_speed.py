"""Dreams and learners at their papers' sizes: on two cores, and on a GPU with and without CUDA graphs.

It needs neither Ray nor a simulator. `make gpu` runs it after the tests.

    python -m benchmarks.gpu_speed
"""

import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch

from benchmarks.dreams import EPISODES, Dreams
from benchmarks.records import commit, gpu, write_record
from raywm.algorithms.base import Host, Iteration
from raywm.algorithms.registry import parse_experiment
from raywm.algorithms.world_models.fitting import Fitter
from raywm.algorithms.world_models.groups import ModelSettings
from raywm.algorithms.world_models.settings import DREAM_BLOCK
from raywm.data.episode import Episode
from raywm.models.graphs import Graphs
from raywm.models.precision import resolve_precision
from raywm.models.torch_state import threads
from raywm.models.world_model import WorldModel
from raywm.models.world_model_sizes import Sizes
from raywm.rollouts.pool import LocalPool, one_thread

CORES = 2
SECONDS = 4.0  # Of each measurement.
# Those of `takecover-dream-paper`.
SIZES = Sizes(frame=64, channels=3, width=32, latent=64, actions=3, hidden=512, mixtures=5)
FITTING = {"vae": {"batch": 100, "sprite_weight": 1}, "memory": {"batch": 100, "sequence": 500}}
MEMBERS = 64
MPPVE = {"random_steps": 1000, "dynamics": {"first_batches": 300}, "rollouts": {"length": 4}}


class Drift(gym.Env):
    """Hopper's sizes, with a step that costs next to nothing."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (11,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.standard_normal(11)
        return self.state, {}

    def step(self, action):
        self.state = 0.9 * self.state + 0.1 * np.resize(action, 11)
        return self.state, float(self.state[0]), False, False, {}


def seconds_each(work: Callable[[], object], device: str) -> float:
    """`work` ends by reading a result. A GPU gets calls enough to record its graphs first."""
    for _ in range(1 if device == "cpu" else 4):
        work()
    began = time.perf_counter()
    calls = 0
    while not calls or time.perf_counter() - began < SECONDS:
        work()
        calls += 1
    return (time.perf_counter() - began) / calls


def dreams(device: str) -> float:
    """A job takes one core, so the rate of one counts for each."""
    pool = LocalPool(device=device)
    if device == "cpu":
        return CORES * Dreams(pool, SIZES.latent, SIZES.hidden, 200, DREAM_BLOCK // EPISODES, DREAM_BLOCK).rate(SECONDS)
    return Dreams(pool, SIZES.latent, SIZES.hidden, 1000, MEMBERS, MEMBERS * EPISODES).rate(SECONDS)


def fitting(name: str, device: str) -> float:
    settings = ModelSettings(**FITTING)
    fitter = Fitter(WorldModel(SIZES, device, resolve_precision("auto", device)), settings)
    steps = settings.memory.sequence
    frames = np.zeros((steps + 1, SIZES.frame, SIZES.frame, SIZES.channels), np.uint8)
    latents = np.zeros((steps + 1, 2, SIZES.latent), np.float32)
    fit, seen = (fitter.fit_v, frames) if name == "V" else (fitter.fit_m, latents)
    episodes = [Episode(seen, np.zeros((steps, SIZES.actions)), np.zeros(steps), False)]
    batches = {"V": (5, 100), "M": (1, 20)}[name][device != "cpu"]
    rng = np.random.default_rng(0)
    return batches / seconds_each(lambda: fit(episodes, range(batches), batches, rng).item(), device)


def build(algorithm: str, device: str, **settings):
    env = {"id": "benchmarks.gpu_speed:Drift", "max_steps": 200}
    common = {"algorithm": algorithm, "env": env, "stop": {"minutes": 1}, "workers": 0, "resources": {"threads": CORES}}
    return parse_experiment(common | settings).build(Host(LocalPool(device=device), None, device))


def stepwise(algorithm, device: str) -> float:
    """Real steps a second, each with its share of what begins an iteration: for MPPVE, a fit and its rollouts."""
    while algorithm.real.steps < algorithm.settings.random_steps:
        algorithm.step()
    segments = algorithm.pacing.segments
    beginning = seconds_each(lambda: algorithm.prepare(Iteration(), is_new=True), device)
    ten_steps = seconds_each(lambda: algorithm.act_and_learn(Iteration(), segments - 10), device)
    return 1 / (ten_steps / 10 + beginning / segments)


def cem_rl(device: str) -> float:
    """Real steps a second of a generation's training. On a CPU, each core is taken to do an equal share."""
    algorithm = build("cem-rl", device)
    algorithm.step()
    algorithm.latest_steps = 200 if device == "cpu" else 2000
    members = algorithm.search.ask().members(0, algorithm.settings.n_grad)
    with threads(1):
        rate = algorithm.latest_steps / seconds_each(lambda: algorithm.train(members.copy()), device)
    return CORES * rate if device == "cpu" else rate


WORK: dict[str, Callable[[str], float]] = {
    "Dreams, steps/s": dreams,
    "V, batches/s": lambda device: fitting("V", device),
    "M, batches/s": lambda device: fitting("M", device),
    "MPPVE, steps/s": lambda device: stepwise(build("mppve", device, envs=1, **MPPVE), device),
    "SAC, steps/s": lambda device: stepwise(build("sac", device, envs=1, random_steps=1000), device),
    "CEM-RL, steps/s": cem_rl,
}


def measure(name: str) -> dict:
    rates = {}
    for column, device, graphs in (("Two cores", "cpu", False), ("GPU", "cuda", False), ("With graphs", "cuda", True)):
        Graphs.enabled = graphs
        with one_thread(), threads(CORES):
            rates[column] = WORK[name](device)
    gains = {"Gain": rates["GPU"] / rates["Two cores"], "Gain with graphs": rates["With graphs"] / rates["Two cores"]}
    row = {"Work": name} | {column: float(f"{value:.3g}") for column, value in (rates | gains).items()}
    print(row, flush=True)
    return row


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a GPU that torch can use.")
    print(f"At commit {commit()}.")  # If none is known, this fails before the work and not after it.
    write_record("gpu_speed", gpu() | {"table": [measure(name) for name in WORK]})


if __name__ == "__main__":
    main()
