"""Reading the records that `benchmarks.scores` writes, as table rows and as the lines of `raywm list`."""

import json
import statistics

from benchmarks.records import FOLDER
from raywm.experiments.shipped import MEASURED, shipped
from raywm.runs.loading import load_plan

CORES = {1: "one core", 2: "two cores"}
# The experiment whose cost for a real step, in the record `learner_speed`, stands for its algorithm's long ones.
COSTED_LIKE = {"mppve": "hopper-mppve-paper", "cem-rl": "halfcheetah-cem-rl-paper"}
LONG = 100_000  # Real steps.


def read(name: str) -> dict:
    return json.loads((FOLDER / f"{name}.json").read_text())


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


def seed_rows(name: str) -> list[dict]:
    record = read(name)
    return [
        {
            "Experiment": f"`{record['experiment']}`" if name.startswith("scores-") else name.replace("-", " "),
            "Seed": run["seed"],
            "Policy": f"`{record['which']}`",
            "Test return": f"{score(run['mean'])} ± {score(run['std'])}",
            "Episodes": record["episodes"],
            "Real steps": run["env_steps"],
            "Whole command": f"{duration(run['command_seconds'])} on {hardware(record)}",
        }
        for run in record["runs"]
    ]


def _result(name: str) -> str | None:
    if (FOLDER / f"scores-{name}.json").exists():
        record = read(f"scores-{name}")
        return f"Scores {score(median(record, 'mean'))} in {time_taken(record)}."
    settings = load_plan(name).first
    like = COSTED_LIKE.get(settings.algorithm)
    steps = settings.stop.env_steps
    if like is None or steps < LONG:
        return None
    if settings.critic.kind != load_plan(like).first.critic.kind:
        return None  # Another critic comes with other sizes, which the measured cost says nothing about.
    (costs,) = (row for row in read("learner_speed")["table"] if row["Experiment"] == like)
    hours = steps * costs["Default, ms"] / 3.6e6
    return f"Estimate: {hours:.0f} hours or more of one core without bf16."


def listing() -> str:
    """The text of the file from which `raywm list` reads each shipped experiment's result."""
    lines = {name: result for name in shipped() if (result := _result(name))}
    return json.dumps(lines, indent=1) + "\n"


def write_listing() -> None:
    MEASURED.write_text(listing())
