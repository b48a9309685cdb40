"""What `raywm list` says of each shipped experiment: its score and time from a record, or else an estimate."""

import json
import statistics

from benchmarks.records import FOLDER
from raywm.experiments.shipped import MEASURED, shipped
from raywm.runs.loading import load_plan
from scripts.measured import column, duration, hardware, median, read, score, time_taken

# The record and the column that hold the score of an experiment on a family of tasks.
FAMILIES = {
    "halfcheetah-direction-es-maml": ("tasks-direction", "After"),
    "navigation-es-maml": ("tasks-navigation", "After"),
    "hopper-robust-es": ("tasks-hopper", "Robust mean"),
}
# The experiment whose cost for a real step, in the record `learner_speed`, stands for its algorithm's long ones.
COSTED_LIKE = {"mppve": "hopper-mppve-paper", "cem-rl": "halfcheetah-cem-rl-paper"}
LONG = 100_000  # Real steps.


def _is_recorded(name: str) -> bool:
    return (FOLDER / f"{name}.json").exists()


def _test_score(name: str) -> str:
    record = read(f"scores-{name}")
    return f"Scores {score(median(record, 'mean'))} in {time_taken(record)}."


def _walk(name: str) -> str:
    successes = statistics.median(column(f"walking-scores-{name}", "Test episodes that succeed, %"))
    seconds = 60 * load_plan(name).first.stop.minutes
    return f"Succeeds in {successes:.0f}% of episodes after {duration(seconds)} on one core."


def _joystick(name: str) -> str:
    rows = read(f"joystick-{name}")["table"]
    speed, turn, minutes = (
        statistics.median(row[key] for row in rows) for key in ("Velocity error, m/s", "Turn error, rad/s", "Minutes")
    )
    cores = hardware({"cores": rows[0]["Cores"]})
    return f"Follows commands within {speed:.2f} m/s and {turn:.2f} rad/s after {duration(60 * minutes)} on {cores}."


def _family_score(record: str, heading: str) -> str:
    seconds = statistics.median(column(record, "Seconds"))
    return f"Scores {score(statistics.median(column(record, heading)))} in {duration(seconds)} on one core."


def _estimate(name: str) -> str | None:
    settings = load_plan(name).first
    like = COSTED_LIKE.get(settings.algorithm)
    steps = settings.stop.env_steps
    if like is None or steps < LONG:
        return None
    if settings.critic.kind != load_plan(like).first.critic.kind:
        return None  # Another critic comes with other sizes, which the measured cost says nothing about.
    (costs,) = (row for row in read("learner_speed")["table"] if row["Experiment"] == like)
    hours = steps * costs["Working tree, ms"] / 3.6e6
    return f"Not run. Estimate: {hours:.0f} hours or more of one core without bf16."


def _result(name: str) -> str | None:
    if _is_recorded(f"scores-{name}"):
        return _test_score(name)
    if _is_recorded(f"walking-scores-{name}"):
        return _walk(name)
    if _is_recorded(f"joystick-{name}"):
        return _joystick(name)
    if name in FAMILIES:
        return _family_score(*FAMILIES[name])
    return _estimate(name)


def text() -> str:
    """The file from which `raywm list` reads each shipped experiment's result."""
    lines = {name: result for name in shipped() if (result := _result(name))}
    return json.dumps(lines, indent=1) + "\n"


def write() -> None:
    MEASURED.write_text(text())
