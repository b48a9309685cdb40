"""Where the time goes between `raywm launch` and its first iteration: when each process starts, and what it uses.

It starts Ray. The yardstick is bare Ray, from the start of Python to the result of a first task.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.records import record_table

SETTINGS = ([], ["resources.dashboard=false"], ["workers=0"])
BARE_RAY = """
import ray, time
ray.init("local", _temp_dir={scratch!r})
print(ray.get(ray.remote(lambda: " iter ").remote()))
time.sleep(600)
"""


def name_of(process: psutil.Process) -> str:
    words = " ".join(process.cmdline()).split() or [process.name()]
    if "python" not in Path(words[0]).name:
        return Path(words[0]).name.partition(".")[0]
    script = next((word for word in words if word.endswith(".py")), None)
    return "/".join(Path(script).parts[-2:]) if script else "raywm" if "raywm" in words else "python"


def measure(command: list[str], variables: dict[str, str]) -> tuple[float, float]:
    """The seconds until the first iteration is shown, by the clock and on the processor."""
    began = time.time()
    variables = os.environ | variables | {"PYTHONUNBUFFERED": "1"}
    child = psutil.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True, env=variables)
    if not any(" iter " in line for line in child.stdout):
        raise SystemExit("The run ended before its first iteration.")
    seconds = time.time() - began
    processes = []
    for process in (child, *child.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            start = process.create_time() - child.create_time()
            processes.append((start, name_of(process), sum(process.cpu_times()[:2])))
    child.terminate()
    child.communicate()
    for start, name, used in sorted(processes):
        print(f"{name} starts at {start:.1f} s, and uses {used:.1f} s")
    return seconds, sum(used for _, _, used in processes)


def bare_ray() -> tuple[float, float]:
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        # With these, it too stays on this machine.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        variables = {"HOME": scratch, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        return measure(["-c", BARE_RAY.format(scratch=scratch)], variables)


def launch(overrides: list[str]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        return measure(["-m", "raywm", "launch", "swimmer-es", *overrides, "--out", f"{scratch}/run"], {})


def main() -> None:
    times = {"Bare Ray": bare_ray()}
    for overrides in SETTINGS:
        times[f"`{overrides[0]}`" if overrides else "None"] = launch(overrides)
    rows = [
        {
            "Setting": setting,
            "First iteration shown after, s": round(seconds, 1),
            "Over bare Ray": round(seconds / times["Bare Ray"][0], 2),
            "Processor time, s": round(processor_seconds, 1),
        }
        for setting, (seconds, processor_seconds) in times.items()
    ]
    record_table("start_up", rows)


if __name__ == "__main__":
    main()
