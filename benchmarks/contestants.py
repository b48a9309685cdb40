"""Running one contestant of a race alone, and reading from its progress when it reached the score."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

import raywm
from benchmarks.peers.referee import CORES, MARK

Row = dict[str, Any]


def end(child: subprocess.Popen) -> None:
    """Kill a child and all that it started. Its session finds the orphans, and its tree those that left the session."""
    while True:
        doomed = set()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == child.pid and process.status() != psutil.STATUS_ZOMBIE:
                    doomed |= {process, *process.children(recursive=True)}
        if not doomed:
            break
        for process in doomed:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.1)
    child.wait()


def run_alone(arguments: list[str], scratch: Path, cap: float | None) -> tuple[float, float, str, bool]:
    """Run Python. Gives the time at which it began, its seconds, what it printed, and whether it failed."""
    # A killed Ray cannot tidy up, so it gets a folder that is removed anyway. By default it also nices its workers.
    env = os.environ | {"TMPDIR": str(scratch), "RAY_USAGE_STATS_ENABLED": "0", "RAY_worker_niceness": "0"}
    with (log := scratch / "log").open("w") as output:
        began = time.time()
        child = subprocess.Popen(
            [sys.executable, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=Path(__file__).parents[1],
            env=env,
            start_new_session=True,
        )
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(cap)
            seconds = time.time() - began
            failed = bool(child.returncode)
        finally:
            end(child)
    return began, seconds, log.read_text(errors="replace"), failed


def summarise(lines: list[Row], began: float, seconds: float, score: float) -> Row:
    """From progress lines, of which the first marks the first training step. Those past `seconds` do not count."""
    lines = [line for line in lines if line["time"] - began <= seconds]
    hit = next((line for line in lines if line["score"] is not None and line["score"] >= score), None)
    if hit:
        lines = lines[: lines.index(hit) + 1]
        seconds = hit["time"] - began
    scores = [line["score"] for line in lines if line["score"] is not None]
    rate = None
    if len(warm := [line for line in lines if line["warm"]]) > 1:
        steps, elapsed, validating = (warm[-1][key] - warm[0][key] for key in ("steps", "time", "validating"))
        rate = steps / (elapsed - validating)
    return {
        "reached": hit is not None,
        "seconds": seconds,
        "startup_seconds": lines[0]["time"] - began if lines else None,
        "validation_seconds": lines[-1]["validating"] if lines else 0.0,
        "best_score": max(scores, default=None),
        "steps": lines[-1]["steps"] if lines else 0,
        "steps_per_second": rate,
    }


def raywm_lines(run: Path) -> list[Row]:
    """A finished run as progress lines. Its TensorBoard events hold the clock's time, up to two seconds late."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    trial = raywm.open_run(run).trial()
    events = EventAccumulator(str(trial.path), {"scalars": 0}).Reload().Scalars("iteration")
    rows = trial.metrics.to_pylist()
    first = {"time": events[0].wall_time - rows[0]["seconds"], "steps": 0, "score": None, "validating": 0.0}
    lines = [first | {"warm": True}]
    for event, row in zip(events, rows, strict=True):
        validating = lines[-1]["validating"] + (row.get("seconds_eval") or 0)
        line = {"time": event.wall_time, "steps": row["env_steps"], "score": row.get("eval_return")}
        lines.append(line | {"validating": validating, "warm": True})
    return lines


def race_peer(name: str, settings: dict, score: float, seed: int, starts: list[int], cap: float) -> Row:
    """`name` is a module of `benchmarks.peers`, a hyphen, and a function of it."""
    module, function = name.split("-")
    arguments = ["-m", f"benchmarks.peers.{module}", function, json.dumps([settings, score, seed, starts])]
    with tempfile.TemporaryDirectory() as scratch:
        began, seconds, printed, failed = run_alone(arguments, Path(scratch), cap)
    # The kill may have cut the last line short.
    whole = printed.split("\n")[:-1]
    lines = [json.loads(line.removeprefix(MARK)) for line in whole if line.startswith(MARK)]
    row = summarise(lines, began, min(seconds, cap), score)
    if failed and not row["reached"]:
        raise SystemExit(f"{name} failed:\n{printed[-2000:]}")
    return row


def race_raywm(experiment: str, score: float, seed: int, overrides: list[str]) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        command = ["launch", experiment, f"seed={seed}", f"stop.reward={score}", *overrides, "--out", str(run)]
        # Ray counts the machine's cores, and not those that it may use.
        if os.cpu_count() != CORES:
            command.append(f"workers={CORES}")
        began, seconds, printed, failed = run_alone(["-m", "raywm", *command], Path(scratch), None)
        if failed:
            raise SystemExit(f"raywm failed:\n{printed[-2000:]}")
        return summarise(raywm_lines(run), began, seconds, score)
