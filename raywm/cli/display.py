"""Progress on a terminal, or as plain lines when piped."""

import contextlib
import os
import shlex
import signal
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from rich.live import Live

from raywm.cli.streams import forgiving_output
from raywm.errors import InputError, RunError
from raywm.runs.records import TrialStatus
from raywm.runs.run import Run
from raywm.runs.signals import handling_polite_signals
from raywm.runs.watchers.console import StatusBoard
from raywm.runs.watchers.status_table import make_console, show_status, table


def typed(path: Path) -> str:
    """A path as the user would type it."""
    return shlex.quote(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))


class Display(StatusBoard):
    def __init__(self) -> None:
        super().__init__()
        self.console = make_console()
        self.live = Live(
            console=self.console, transient=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
        )

    def begin(self, run: Run) -> None:
        super().begin(run)
        self.say(f"Run folder: {typed(run.path)}")

    def say(self, message: str) -> None:
        self.console.print(message, soft_wrap=True)
        self.log(message)

    def write_line(self, line: str) -> None:
        if self.console.is_terminal:
            self.log(line)
        else:
            self.say(line)

    def draw(self, statuses: list[TrialStatus]) -> None:
        if self.console.is_terminal:
            self.live.start()
            self.live.update(table(statuses), refresh=True)

    @contextlib.contextmanager
    def shown(self) -> Iterator[Self]:
        """Show progress, then a summary however the run ends."""
        with forgiving_output(), handling_polite_signals(signal.default_int_handler):
            self.console.file = sys.stdout
            try:
                yield self
            except Exception as error:
                self.log(f"error: {error if isinstance(error, InputError | RunError) else traceback.format_exc()}")
                raise
            finally:
                self._sum_up()

    def _sum_up(self) -> None:
        if self.live.is_started:
            self.live.stop()
        if self.run:
            self.console.print()
            show_status(self.console, self.run)
            unfinished = any(status.state != "done" for status in self.run.statuses())
            self._suggest(self._next_commands(self.run, unfinished))

    def _suggest(self, commands: list[str]) -> None:
        self.console.print("\nNext:", *(f"  {command}" for command in commands), sep="\n", soft_wrap=True)

    def _next_commands(self, run: Run, unfinished: bool) -> list[str]:
        where = typed(run.path)
        commands = [f"resume {where}"] if unfinished else []
        if any(trial.policy_path("last").exists() for trial in run.trials):
            judge = f"report {where} --out report.html" if run.trials[0].status().imagined else f"eval {where}"
            commands += [judge, f"export {where} --out policy.safetensors"]
        winners = (run.path / "winner.yaml", run.path / "code" / "winner.yaml")
        commands += [f"launch {typed(path)}" for path in winners if path.exists()]
        # `make run` starts raywm from a virtual environment that is not on the PATH.
        script = Path(sys.executable).with_name("raywm")
        program = typed(script) if str(script.parent) not in os.get_exec_path() and script.exists() else "raywm"
        return [f"{program} {command}" for command in commands]
