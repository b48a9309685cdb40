"""Memory over a long run on Ray, with an environment that mostly sleeps, so that iterations are many and cheap.

python -m benchmarks.soak [MINUTES]
"""

import contextlib
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import psutil

import raywm

ENV = """
import time
import gymnasium as gym

def make():
    return gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda reward: time.sleep(0.02) or reward)
"""
EXPERIMENT = """
algorithm: es
env: {id: "sleepy.py:make", max_steps: 3}
search: {population: 8}
workers: 2
resources: {dashboard: false}
"""


def megabytes(launcher: psutil.Process) -> dict[str, int]:
    sizes = Counter(launcher=launcher.memory_info().rss)
    for process in launcher.children(recursive=True):
        with contextlib.suppress(psutil.Error, IndexError):
            title = process.cmdline()[0]
            role = "driver" if "Trainable" in title else "workers" if "Job" in title or "Rollout" in title else "Ray"
            sizes[role] += process.memory_info().rss
    return {role: size >> 20 for role, size in sorted(sizes.items())}


def main(minutes: float) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "sleepy.py").write_text(ENV)
        (file := Path(scratch, "soak.yaml")).write_text(EXPERIMENT)
        command = [sys.executable, "-m", "raywm", "launch", file, f"stop.minutes={minutes}", "--out", f"{scratch}/run"]
        launcher = psutil.Popen(command, stdout=subprocess.DEVNULL)
        for part in range(1, 11):
            with contextlib.suppress(psutil.TimeoutExpired):
                raise SystemExit(f"the run ended early, with status {launcher.wait(6 * minutes)}")
            print(f"{part * minutes / 10:g} min:", megabytes(launcher), flush=True)
        print(f"status {launcher.wait()}, after {len(raywm.open_run(f'{scratch}/run').metrics):,} iterations")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 30)
