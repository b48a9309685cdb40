"""The memory of a generation of 256 members with 800,000 parameters."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.records import record_table

RAYWM = [sys.executable, "-m", "raywm"]
LARGE = """
algorithm: es
env: {id: HalfCheetah-v5, max_steps: 5}
stop: {iterations: 2}
search: {method: openes, population: 256}
"""


def is_driver(title: str) -> bool:
    return "TrialGroup" in title or "Trainable" in title  # Tune renames it during a step


def peaks(*arguments: str) -> dict[str, float]:
    """Run a command, and give the peak resident megabytes of the launcher, a driver and a worker."""
    launcher = psutil.Popen([*RAYWM, *arguments], stdout=subprocess.DEVNULL)
    found: dict[str, float] = {}
    while launcher.poll() is None:
        try:
            for process in (launcher, *launcher.children(recursive=True)):
                title = " ".join(process.cmdline()[:1])
                role = (
                    "launcher"
                    if process is launcher
                    else "worker"
                    if "Rollout" in title or "Job" in title
                    else "driver"
                )
                if process is launcher or (title.startswith("ray::") and (role == "worker" or is_driver(title))):
                    peak = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
                    found[role] = max(found.get(role, 0), int(peak) / 1024)
        except (psutil.Error, OSError, IndexError):
            pass  # it has just ended
        time.sleep(0.2)
    return found


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "large.yaml")).write_text(LARGE)
        idle = peaks("launch", str(file), "policy.kind=linear", "stop.iterations=20", "--out", f"{scratch}/idle")
        large = peaks("launch", str(file), "policy.hidden=[883, 883]", "--out", f"{scratch}/large")
    measured = {}
    for role, peak in large.items():
        measured[f"The {role}'s peak memory"] = f"{peak:.0f} MB, against {idle[role]:.0f} MB"
    record_table("overheads", [{"What": name, "Measured": value} for name, value in measured.items()])


if __name__ == "__main__":
    main()
