"""Where the time goes between `raywm launch` and its first iteration: when each process starts, and what it uses.

    python -m benchmarks.start_up [swimmer-es] [key=value ...]

It starts Ray.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil


def name_of(process: psutil.Process) -> str:
    words = " ".join(process.cmdline()).split() or [process.name()]
    if "python" not in Path(words[0]).name:
        return Path(words[0]).name.partition(".")[0]
    script = next((word for word in words if word.endswith(".py")), None)
    return "/".join(Path(script).parts[-2:]) if script else "raywm" if "raywm" in words else "python"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", nargs="?", default="swimmer-es")
    parser.add_argument("overrides", nargs="*")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            sys.executable,
            "-m",
            "raywm",
            "launch",
            given.experiment,
            *given.overrides,
            "--out",
            f"{scratch}/run",
        ]
        began, rows = time.time(), []
        child = psutil.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | {"PYTHONUNBUFFERED": "1"})
        if not any(" iter " in line for line in child.stdout):
            raise SystemExit("The run ended before its first iteration.")
        seconds = time.time() - began
        for process in (child, *child.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                rows.append(
                    (process.create_time() - child.create_time(), name_of(process), sum(process.cpu_times()[:2]))
                )
        child.terminate()
        child.communicate()
    print("| Process | Starts at, s | Processor time, s |\n|---|---|---|")
    for start, name, used in sorted(rows):
        print(f"| {name} | {start:.1f} | {used:.1f} |")
    print(f"\nFirst iteration shown after {seconds:.1f} s, and {sum(row[2] for row in rows):.1f} s of processor time.")


if __name__ == "__main__":
    main()
