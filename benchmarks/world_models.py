"""World Models: CarRacing steps a second against a frame-by-frame loop, and peak memory.

python -m benchmarks.world_models speed RUN    RUN is a carracing-world-models run that has begun to evolve
python -m benchmarks.world_models memory
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym

import raywm
from benchmarks.records import record_table
from raywm.algorithms.base import Host
from raywm.data.store import Store
from raywm.rollouts.pool import LocalPool, one_thread
from raywm.runs.loading import load_plan

TOYS = Path(__file__).parents[1] / "tests" / "toys_pixels.py"
FRAMES = """
algorithm: world-models
env: {id: "toys_pixels.py:Chase", max_steps: 20}
stop: {iterations: 1000, imagined_steps: 1}
world: dream
world_model: {width: 4, hidden: 32, vae: {batches: 100}, memory: {batches: 100}}
"""
SIMULATORS = [("EnvPool", "auto", {"search.population": 8, "episodes": 1}), ("NumPy", "numpy", {})]
LARGE_CONTROLLER = [
    *("world_model.latent=1024", "policy.hidden=[512]", "search.population=256", "env.max_steps=8"),
    *("collect.episodes=2", "world_model.vae.batches=1", "stop.iterations=3", "eval.episodes=1"),
]


def speed(run: str) -> None:
    """All on one core, with the run's V, M and controller."""
    with one_thread():
        policy, began = raywm.open_run(run).policy("last"), time.perf_counter()
        steps = policy.play(gym.make("CarRacing-v3"), seed=0)[1]
        plain = steps / (time.perf_counter() - began)
    rates = {"Gymnasium, one frame at a time": plain}
    for name, simulator, changes in SIMULATORS:
        reuse = {"world_model.from": run, "policy.init": run, "env.simulator": simulator, "workers": 0}
        settings = load_plan("carracing-world-models", reuse | changes).first
        with tempfile.TemporaryDirectory() as scratch, one_thread():
            settings.take_inputs(store := Store(Path(scratch)))
            algorithm = settings.build(Host(LocalPool(), store))
            algorithm.start()
            for _ in range(4 if simulator == "numpy" else 1):  # oneDNN compiles a kernel for each new batch size
                done = algorithm.step()
        print(algorithm.described.note)
        rates[name] = done.env_steps / done.metrics["seconds_rollouts"]
    table = [
        {"Simulator": name, "Steps a second": round(rate), "Speed-up": round(rate / plain, 1)}
        for name, rate in rates.items()
    ]
    record_table("world_models-speed", table)


def peak_mb(*arguments: str) -> float:
    """Of a whole run in one process."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            sys.executable,
            "-m",
            "raywm",
            "launch",
            *arguments,
            "workers=0",
            "resources.threads=1",
            "--out",
            scratch,
        ]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"{arguments[0]} failed")
    return usage.ru_maxrss / 1024


def memory() -> None:
    peaks = {}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, TOYS.name).write_bytes(TOYS.read_bytes())
        (file := Path(scratch, "frames.yaml")).write_text(FRAMES)
        for episodes in (700, 7000):
            frames = 21 * episodes
            case = f"Fitting V and M on {frames:,} frames, of {frames * 64 * 64 * 3 / 2**20:,.0f} MB raw"
            peaks[case] = peak_mb(str(file), f"collect.episodes={episodes}")
    peaks["Airstriker with 256 members of 793,612 parameters"] = peak_mb("airstriker-openes", *LARGE_CONTROLLER)
    table = [{"Case": case, "Peak memory, MB": round(peak)} for case, peak in peaks.items()]
    record_table("world_models-memory", table)


if __name__ == "__main__":
    {"speed": speed, "memory": memory}[sys.argv[1]](*sys.argv[2:])
