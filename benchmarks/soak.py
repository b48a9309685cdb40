"""Memory over a long run on Ray, with an environment that mostly sleeps, so that iterations are many and cheap.

python -m benchmarks.soak [MINUTES]
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

import raywm
from benchmarks.records import record_table

ENV = """
import time
import gymnasium as gym

def make():
    return gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda reward: time.sleep(0.02) or reward)
"""
EXPERIMENT = """
algorithm: es
env: {id: "sleepy.py:make", max_steps: 3}
search: {method: openes, population: 8}
workers: 2
resources: {dashboard: false}
"""


def megabytes(launcher: psutil.Process) -> dict[str, int]:
    sizes = Counter(Launcher=launcher.memory_info().rss)
    for process in launcher.children(recursive=True):
        with contextlib.suppress(psutil.Error, IndexError):
            title = process.cmdline()[0]
            role = "Driver" if "Trainable" in title else "Workers" if "Job" in title or "Rollout" in title else "Ray"
            sizes[role] += process.memory_info().rss
    return {f"{role}, MB": size >> 20 for role, size in sorted(sizes.items())}


def main(minutes: float) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "sleepy.py").write_text(ENV)
        (file := Path(scratch, "soak.yaml")).write_text(EXPERIMENT)
        command = [sys.executable, "-m", "raywm", "launch", file, f"stop.minutes={minutes}", "--out", f"{scratch}/run"]
        began = time.monotonic()
        launcher = psutil.Popen(command, stdout=subprocess.DEVNULL)
        table = []
        for share in (0.1, 0.5, 1.0):
            remaining = began + 60 * share * minutes - time.monotonic()
            with contextlib.suppress(psutil.TimeoutExpired):
                raise SystemExit(f"the run ended early, with status {launcher.wait(remaining)}")
            iterations = len(raywm.open_run(f"{scratch}/run").metrics)
            table.append({"Minute": round(share * minutes), "Iterations": iterations, **megabytes(launcher)})
        if status := launcher.wait():
            raise SystemExit(f"the run ended with status {status}")
    record_table("soak", table)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 30)
