"""The progress of a run whose user is elsewhere, so that the commands it suggests must reach it from there."""

import os
import shlex
import sys

from raywm.cli.display import Display, typed
from raywm.cli.protocol import STARTED
from raywm.runs.copies import is_uri
from raywm.runs.run import Run
from raywm.stored import Tree


class ServedDisplay(Display):
    def __init__(self, request: Tree) -> None:
        super().__init__()
        self._request = request

    def _commands(self, run: Run, *names: str) -> list[str]:
        where = shlex.quote(given) if is_uri(given := self._request["run"]) else typed(run.path)
        return [f"raywm {name} {where} {self._request.get('flag', '')}".rstrip() for name in names]

    def started(self) -> None:
        if self.run and self._request.get("detach"):
            self._suggest(self._commands(self.run, "status", "logs --follow", "stop"))
        print(STARTED, flush=True)
        if self._request.get("background"):  # nobody reads on; log.txt has it all
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), sys.stdout.fileno(), inheritable=False)

    def _next_commands(self, run: Run, unfinished: bool) -> list[str]:
        if self._request.get("background"):
            return super()._next_commands(run, unfinished)
        return self._commands(run, *["resume"] * unfinished, "pull")
