"""Reading the benchmarks' records, and wording their figures."""

import json
import statistics

from benchmarks.records import FOLDER

CORES = {1: "one core", 2: "two cores"}


def read(name: str) -> dict:
    return json.loads((FOLDER / f"{name}.json").read_text())


def column(name: str, heading: str) -> list:
    return [row[heading] for row in read(name)["table"]]


def score(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 20 else 1}f}".replace("-", "−")


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def median(record: dict, key: str) -> float:
    return statistics.median(run[key] for run in record["runs"])


def hardware(record: dict) -> str:
    return CORES.get(record["cores"], f"{record['cores']} cores")


def time_taken(record: dict) -> str:
    return f"{duration(median(record, 'command_seconds'))} on {hardware(record)}"


def _rounded(steps: int) -> str:
    return f"{steps / 1e6:.1f}M" if steps >= 1e6 else f"{steps:,}"


def seed_rows(name: str) -> list[dict]:
    record = read(name)
    return [
        {
            "Experiment": f"`{record['experiment']}`" if name.startswith("scores-") else name.replace("-", " "),
            "Policy": f"`{record['which']}`",
            "Seed": run["seed"],
            "Test return": score(run["mean"]),
            "Real steps": _rounded(run["env_steps"]),
            "Whole command": duration(run["command_seconds"]),
            "Cores": record["cores"],
        }
        for run in record["runs"]
    ]
