"""Time and peak memory at the usual, and at ten times the usual, population, replay and dataset.

Each case runs in a fresh process, on one thread and without Ray.
"""

import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import world_models
from benchmarks.records import record_table
from raywm.algorithms.base import Algorithm, Host
from raywm.data.store import Store
from raywm.rollouts.pool import LocalPool, one_thread
from raywm.runs.checkpoints import Checkpoints
from raywm.runs.loading import load_plan

Figures = dict[str, tuple[float, float]]  # what was measured: its value, and the work behind it in any unit


def seconds(call: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - began


def peak_mb() -> float:
    """Of this process alone; `ru_maxrss` would start from its parent's."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def build(experiment: str, changes: dict[str, object], scratch: Path) -> Algorithm:
    settings = load_plan(experiment, {"workers": 0, "resources.threads": 1, **changes}).first
    algorithm = settings.build(Host(LocalPool(), Store(scratch / "data")))
    algorithm.start()
    return algorithm


def population(scale: int, scratch: Path) -> tuple[str, Figures]:
    members = scale * load_plan("halfcheetah-es").first.search.population
    algorithm = build("halfcheetah-es", {"search.population": members}, scratch)
    algorithm.step()  # it also builds the simulators
    figures = {"Generation, s": (seconds(algorithm.step), members), "Peak memory, MB": (peak_mb(), members)}
    return f"{members:,} members", figures


def replay(scale: int, scratch: Path) -> tuple[str, Figures]:
    """Episodes are a fiftieth of their length, which makes any cost that follows the replay's size stand out."""
    size, rng = scale * 100_000, np.random.default_rng(0)
    algorithm = build(
        "halfcheetah-cem-rl-paper", {"replay_size": size, "env.max_steps": 20, "learning_starts": 0}, scratch
    )
    algorithm.step()
    played = algorithm.replay.filled.copy()
    while len(algorithm.replay) < size:  # in small pieces to keep the peak honest; shuffled, as equal chunks are shared
        algorithm.replay.add(rng.choice(played, 10_000))
    checkpoints = Checkpoints(scratch / "checkpoints")
    first = seconds(checkpoints.write, 1, algorithm.state())
    algorithm.step()  # the first updates are slower
    return f"{size:,} rows", {
        "Shortened generation, s": (seconds(algorithm.step), algorithm.latest_steps),
        "First checkpoint, s": (first, size),
        "Next checkpoint, s": (seconds(checkpoints.write, 2, algorithm.state()), size),  # it hashes every row
        "Peak memory, MB": (peak_mb(), size),
    }


def dataset(scale: int, scratch: Path) -> tuple[str, Figures]:
    """A whole command. It collects and encodes every frame, but fits for a small, fixed number of batches."""
    episodes = scale * 700
    (scratch / world_models.TOYS.name).write_bytes(world_models.TOYS.read_bytes())
    (file := scratch / "frames.yaml").write_text(world_models.FRAMES)
    brief, began = ("world_model.vae.batches=20", "world_model.memory.batches=20"), time.perf_counter()
    peak = world_models.peak_mb(str(file), f"collect.episodes={episodes}", *brief)
    figures = {"Whole command, s": (time.perf_counter() - began, episodes), "Peak memory, MB": (peak, episodes)}
    return f"{21 * episodes:,} frames", figures


CASES = {"population": ("ES", population), "replay": ("CEM-RL", replay), "dataset": ("World Models", dataset)}


def measure(case: str, scale: int) -> tuple[str, Figures]:
    with tempfile.TemporaryDirectory() as scratch, one_thread():
        return CASES[case][1](scale, Path(scratch))


def main() -> None:
    table = []
    for case, (algorithm, _) in CASES.items():
        results = []
        for scale in (1, 10):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                results.append(fresh.submit(measure, case, scale).result())
        (small, usual), (large, grown) = results
        for name, (value, work) in usual.items():
            more, more_work = grown[name]
            digits = None if name.endswith("MB") else 2
            row = {
                "Case": f"{algorithm}, {small.split()[0]} and {large}",
                "Measured": name,
                "Usual": round(value, digits),
                "Ten times": round(more, digits),
                "Ratio": round(more / value, 1),
                "Ratio of the work": round(more_work / work),
            }
            table.append(row)
    record_table("growth", table)


if __name__ == "__main__":
    main()
