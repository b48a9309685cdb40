"""Progress on a terminal, or as plain lines when piped."""

import contextlib
import os
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from raywm.errors import InputError, RunError
from raywm.runs.progress import Progress
from raywm.runs.run import Run
from raywm.stored import Tree

LINE_SECONDS = 10
MOST_ROWS = 20


def clock(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    hours, rest = divmod(round(seconds), 3600)
    return f"{hours}:{rest // 60:02}:{rest % 60:02}" if hours else f"{rest // 60}:{rest % 60:02}"


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _cells(status: Tree) -> dict[str, str]:
    running = status["state"] == "running"
    state = "cut" if status["reason"] == "scheduler" else status["state"]
    if running and status["stage"]:
        share = status.get("stage_progress")
        state = status["stage"] + ("" if share is None else f" {share:.0%}")
    return {
        "trial": status["id"],
        "state": state,
        "iter": f"{status['iteration']:,}",
        "steps": f"{status['env_steps']:,}",
        "return": _number(status["eval_return"]),
        "best": _number(status["best_return"]),
        "steps/s": _number(status["steps_per_second"] if running else status["env_steps"] / (status["seconds"] or 1)),
        "time": clock(status["seconds"]),
        "left": clock(status["seconds_left"] if running else None),
    }


def table(statuses: list[Tree]) -> Table:
    grid = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0))
    for index, name in enumerate(_cells(statuses[0]) if statuses else ()):
        grid.add_column(name, justify="left" if index < 2 else "right", no_wrap=True)
    for status in statuses:
        grid.add_row(*map(Text, _cells(status).values()))
    return grid


def make_console() -> Console:
    return Console(
        file=sys.stdout, highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else 200
    )


def show_status(console: Console, run: Run) -> None:
    console.print(table(run.status()["trials"]))
    if (ranking := run.ranking()) and ranking[0]["configuration"]:
        console.print("\nConfigurations by mean validation return:")
        for entry in ranking[:10]:
            values = " ".join(
                f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in entry["values"].items()
            )
            short = "" if entry["complete"] else "  (not run to the end)"
            console.print(f"{entry['configuration']} {_number(entry['score']):>8}  {values}{short}", soft_wrap=True)


def typed(path: Path) -> str:
    """A path as the user would type it."""
    return shlex.quote(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))


class Display(Progress):
    def __init__(self) -> None:
        super().__init__()
        self.console = make_console()
        self.live = Live(
            console=self.console, transient=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
        )
        self._printed: dict[str, float] = {}

    def begin(self, run: Run) -> None:
        super().begin(run)
        self.say(f"Run folder: {typed(run.path)}")

    def say(self, message: str) -> None:
        self.console.print(message, soft_wrap=True)
        self._log(message)

    def update(self, status: Tree) -> None:
        before = self.latest.get(status["id"], {})
        super().update(status)
        for note in status["notes"]:
            if note not in before.get("notes", ()):
                self.say(f"{status['id']}: {note}")
        changed = any(before.get(key) != status[key] for key in ("state", "stage"))
        if changed or time.monotonic() - self._printed[status["id"]] >= LINE_SECONDS:
            self._printed[status["id"]] = time.monotonic()
            cells = _cells(status)
            line = "  ".join([cells.pop("trial"), cells.pop("state"), *(f"{k} {v}" for k, v in cells.items())])
            (self._log if self.console.is_terminal else self.say)(line)
        if self.console.is_terminal:
            self.live.start()
            rows = sorted(self.latest.values(), key=lambda each: each["state"] != "running")
            self.live.update(table(rows[:MOST_ROWS]), refresh=True)

    def _log(self, line: str) -> None:
        if self.run:
            with contextlib.suppress(OSError), (self.run.path / "log.txt").open("a") as file:
                print(line, file=file)

    def summarise(self) -> None:
        if self.live.is_started:
            self.live.stop()
        if self.run is None:
            return
        run, where = self.run, typed(self.run.path)
        self.console.print()
        show_status(self.console, run)
        unfinished = any(trial["state"] != "done" for trial in run.status()["trials"])
        commands = [f"resume {where}"] if unfinished else []
        if any(trial.policy_path("last").exists() for trial in run.trials):
            commands += [f"eval {where}", f"export {where} --out policy.safetensors"]
        commands += [
            f"launch {typed(path)}" for path in (*run.path.glob("winner.yaml"), *run.path.glob("code/winner.yaml"))
        ]
        # `make run` starts raywm from a virtual environment that is not on the PATH.
        script = Path(sys.executable).with_name("raywm")
        program = typed(script) if str(script.parent) not in os.get_exec_path() and script.exists() else "raywm"
        self.console.print("\nNext:", *(f"  {program} {command}" for command in commands), sep="\n", soft_wrap=True)


@contextlib.contextmanager
def following() -> Iterator[Display]:
    """Show progress, then a summary however the run ends."""
    display = Display()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield display
    except (InputError, RunError) as error:
        display._log(f"error: {error}")
        raise
    finally:
        display.summarise()
