"""The progress of a run whose user is elsewhere, so that the commands it suggests must reach it from there."""

import contextlib
import os
import shlex
import sys
import traceback
from collections.abc import Iterator
from typing import Self

from raywm.cli.display import Display, show_status, typed
from raywm.cli.protocol import STARTED
from raywm.errors import InputError, RunError
from raywm.runs.copies import is_uri
from raywm.stored import Tree


class ServedDisplay(Display):
    def __init__(self, request: Tree) -> None:
        super().__init__()
        self._request = request

    def _suggest(self, *commands: str) -> None:
        assert self.run is not None
        where = shlex.quote(given) if is_uri(given := self._request["run"]) else typed(self.run.path)
        lines = (f"  raywm {command} {where} {self._request.get('flag', '')}".rstrip() for command in commands)
        self.console.print("\nNext:", *lines, sep="\n", soft_wrap=True)

    def started(self) -> None:
        if self._request.get("detach"):
            self._suggest("status", "logs --follow", "stop")
        print(STARTED, flush=True)
        if self._request.get("background"):  # nobody reads on; log.txt has it all
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), sys.stdout.fileno(), inheritable=False)

    def summarise(self) -> None:
        if self._request.get("background"):
            super().summarise()
        elif self.run:
            self.console.print()
            show_status(self.console, self.run)
            unfinished = any(trial["state"] != "done" for trial in self.run.status()["trials"])
            self._suggest(*["resume"] * unfinished, "pull")

    @contextlib.contextmanager
    def shown(self) -> Iterator[Self]:
        try:
            yield self
        except Exception as error:
            self._log(f"error: {error if isinstance(error, InputError | RunError) else traceback.format_exc()}")
            raise
        finally:
            self.summarise()
