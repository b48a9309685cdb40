"""Progress on a terminal, or as plain lines when piped."""

import contextlib
import os
import shlex
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from rich.live import Live

from raywm.cli.status_table import cells, make_console, show_status, table
from raywm.errors import InputError, RunError
from raywm.runs.progress import Progress
from raywm.runs.run import Run
from raywm.stored import Tree

LINE_SECONDS = 10
MOST_ROWS = 20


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
            row = cells(status)
            line = "  ".join([row.pop("trial"), row.pop("state"), *(f"{k} {v}" for k, v in row.items())])
            (self._log if self.console.is_terminal else self.say)(line)
        if self.console.is_terminal:
            self.live.start()
            rows = sorted(self.latest.values(), key=lambda each: each["state"] != "running")
            self.live.update(table(rows[:MOST_ROWS]), refresh=True)

    def _log(self, line: str) -> None:
        if self.run:
            with contextlib.suppress(OSError), (self.run.path / "log.txt").open("a") as file:
                print(line, file=file)

    @contextlib.contextmanager
    def shown(self) -> Iterator[Self]:
        """Show progress, then a summary however the run ends."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            yield self
        except Exception as error:
            self._log(f"error: {error if isinstance(error, InputError | RunError) else traceback.format_exc()}")
            raise
        finally:
            if self.live.is_started:
                self.live.stop()
            if self.run:
                self.console.print()
                show_status(self.console, self.run)
                unfinished = any(trial["state"] != "done" for trial in self.run.status()["trials"])
                self._suggest(self._next_commands(self.run, unfinished))

    def _suggest(self, commands: list[str]) -> None:
        self.console.print("\nNext:", *(f"  {command}" for command in commands), sep="\n", soft_wrap=True)

    def _next_commands(self, run: Run, unfinished: bool) -> list[str]:
        where = typed(run.path)
        commands = [f"resume {where}"] if unfinished else []
        if any(trial.policy_path("last").exists() for trial in run.trials):
            commands += [f"eval {where}", f"export {where} --out policy.safetensors"]
        winners = (run.path / "winner.yaml", run.path / "code" / "winner.yaml")
        commands += [f"launch {typed(path)}" for path in winners if path.exists()]
        # `make run` starts raywm from a virtual environment that is not on the PATH.
        script = Path(sys.executable).with_name("raywm")
        program = typed(script) if str(script.parent) not in os.get_exec_path() and script.exists() else "raywm"
        return [f"{program} {command}" for command in commands]
