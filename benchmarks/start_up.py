"""Where the time goes between `raywm launch` and its first iteration: when each process starts, and what it uses.

It starts Ray.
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


def name_of(process: psutil.Process) -> str:
    words = " ".join(process.cmdline()).split() or [process.name()]
    if "python" not in Path(words[0]).name:
        return Path(words[0]).name.partition(".")[0]
    script = next((word for word in words if word.endswith(".py")), None)
    return "/".join(Path(script).parts[-2:]) if script else "raywm" if "raywm" in words else "python"


def measure(overrides: list[str]) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "raywm", "launch", "swimmer-es", *overrides, "--out", f"{scratch}/run"]
        began = time.time()
        child = psutil.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | {"PYTHONUNBUFFERED": "1"})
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
    return {
        "Setting": f"`{overrides[0]}`" if overrides else "None",
        "First iteration shown after, s": round(seconds, 1),
        "Processor time, s": round(sum(used for _, _, used in processes), 1),
    }


def main() -> None:
    record_table("start_up", [measure(overrides) for overrides in SETTINGS])


if __name__ == "__main__":
    main()
