"""The learners on a GPU, with and without CUDA graphs, beside one core of the same machine.

python -m benchmarks.gpu_speed
"""

import time

import numpy as np
import torch

from benchmarks.records import gpu, write_record
from raywm.algorithms.base import Host, Iteration
from raywm.algorithms.registry import parse_experiment
from raywm.algorithms.world_models.fitting import Fitter
from raywm.algorithms.world_models.settings import ModelSettings
from raywm.data.episode import Episode
from raywm.models.graphs import Graphs
from raywm.models.precision import resolve_precision
from raywm.models.world_model import WorldModel
from raywm.models.world_model_sizes import Sizes
from raywm.rollouts.pool import LocalPool, one_thread
from raywm.runs.loading import load_plan

PAPER_SIZES = Sizes(frame=64, channels=3, width=32, latent=32, actions=3, hidden=256, mixtures=5)


def stepwise_rate(algorithm, steps: int) -> float:
    """Real steps a second of acting and learning, once the warm-up and any first fit are over."""
    while algorithm.real.steps < algorithm.settings.random_steps:
        algorithm.step()
    done = Iteration()
    algorithm.prepare(done, is_new=True)
    for count in (5, steps):
        algorithm.act_and_learn(done, algorithm.pacing.segments - count)
    return steps / done.metrics["seconds_learning"]


def mppve(device: str) -> float:
    changes = {"workers": 0, "resources.threads": 1, "dynamics.first_batches": 100, "rollouts.starts": 5000}
    algorithm = load_plan("hopper-mppve-paper", changes).first.build(Host(LocalPool(), None, device))
    return stepwise_rate(algorithm, 20 if device == "cpu" else 100)


def sac(device: str) -> float:
    experiment = {"algorithm": "sac", "env": "HalfCheetah-v5", "stop": {"minutes": 1}, "random_steps": 1000}
    return stepwise_rate(parse_experiment(experiment).build(Host(LocalPool(), None, device)), 300)


def cem_rl(device: str) -> float:
    """Real steps a second of whole generations on HalfCheetah, with short episodes."""
    changes = {"workers": 0, "env.max_steps": 20 if device == "cpu" else 100, "learning_starts": 0}
    algorithm = load_plan("halfcheetah-cem-rl-paper", changes).first.build(Host(LocalPool(), None, device))
    algorithm.step()
    algorithm.step()
    began = time.perf_counter()
    return algorithm.step().env_steps / (time.perf_counter() - began)


def world_model(device: str) -> dict[str, float]:
    """Batches a second of V and of M at the paper's sizes."""
    # Blank frames would count as a plain ground, whose weighted loss the paper does not have.
    settings = ModelSettings(vae={"sprite_weight": 1})
    fitter = Fitter(WorldModel(PAPER_SIZES, device, resolve_precision("auto", device)), settings)
    frames = Episode(np.zeros((129, 64, 64, 3), np.uint8), np.zeros((128, 3)), np.zeros(128), False)
    latents = frames._replace(observations=np.zeros((129, 2, PAPER_SIZES.latent), np.float32))
    batches = 10 if device == "cpu" else 200
    rates = {}
    for name, fit, episode in (("V", fitter.fit_v, frames), ("M", fitter.fit_m, latents)):
        fit([episode], range(5), batches, np.random.default_rng(0)).item()
        began = time.perf_counter()
        fit([episode], range(batches), batches, np.random.default_rng(0)).item()
        rates[f"{name}, batches/s"] = batches / (time.perf_counter() - began)
    return rates


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a GPU.")
    table = []
    for name, device, graphs in (("One core", "cpu", False), ("GPU", "cuda", False), ("GPU, graphs", "cuda", True)):
        Graphs.enabled = graphs
        with one_thread():
            rates = {"MPPVE, steps/s": mppve(device), "CEM-RL, steps/s": cem_rl(device), "SAC, steps/s": sac(device)}
            rates |= world_model(device)
        table.append({"Learner on": name} | {heading: round(rate, 1) for heading, rate in rates.items()})
        print(table[-1], flush=True)
    write_record("gpu_speed", gpu() | {"table": table})


if __name__ == "__main__":
    main()
