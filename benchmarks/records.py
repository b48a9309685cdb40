"""The record of a benchmark: what ran, on which code and processor, and what it measured."""

import json
import os
import platform
import re
import shlex
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).with_name("records")


def processor() -> str:
    text = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", text)
    return (name[1] if name else platform.machine()) + (", with bf16" if "avx512_bf16" in text else "")


def gpu() -> dict[str, str]:
    """The entry for the record of a benchmark that used the GPU."""
    import torch

    return {"gpu": f"{torch.cuda.get_device_name()}, with torch {torch.__version__}"}


def commit() -> str:
    """A copy of the code that has no git history, as on a rented machine, is told its commit in `RAYWM_COMMIT`."""
    if "RAYWM_COMMIT" in os.environ:
        return os.environ["RAYWM_COMMIT"]
    return subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=FOLDER.parent, text=True).strip()


def write_record(name: str, figures: dict) -> None:
    """Replace `benchmarks/records/NAME.json`. `figures` holds every seed's returns, steps and times."""
    module = sys.modules["__main__"].__spec__.name
    command = shlex.join(["python", "-m", module, *sys.argv[1:]])
    record = {"command": command, "commit": commit(), "processor": processor(), **figures}
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.json").write_text(json.dumps(record, indent=1) + "\n")


def record_table(name: str, table: list[dict]) -> None:
    """For a benchmark whose rows are all that it measured."""
    print(*table, sep="\n", flush=True)
    write_record(name, {"table": table})
