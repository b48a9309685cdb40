"""What a command and the process that serves it elsewhere (`raywm.cli.serve`) say to each other."""

import base64
import json

from raywm.errors import InputError, RunError
from raywm.stored import Tree

BEGIN = "raywm has the request."  # the lines before it are Ray's
STARTED = "Training has begun."
ARCHIVE = "The archive is ready: "
ERROR = "raywm gave up: "


def encode(request: Tree) -> str:
    """Letters and digits only, so nothing that a user typed means anything to a shell."""
    return base64.b32encode(json.dumps(request).encode()).decode().rstrip("=")


def decode(text: str) -> Tree:
    return json.loads(base64.b32decode(text + "=" * (-len(text) % 8)))


class Relay:
    """Shows the serving process's output here, and ends as it ended."""

    def __init__(self, detach: bool = False) -> None:
        self._detach = detach
        self.begun = False
        self.started = False
        self.archive = ""
        self.before: list[str] = []
        self._error: list[str] = []

    def take(self, line: str) -> bool:
        """True when there is no need to listen further."""
        if not self.begun:
            self.begun = line == BEGIN
            self.before.append(line)
        elif self._error or line.startswith(ERROR):
            self._error.append(line)
        elif line == STARTED:
            self.started = True
        elif line.startswith(ARCHIVE):
            self.archive = line.removeprefix(ARCHIVE)
        else:
            print(line, flush=True)
        return bool(self.archive) or (self.started and self._detach)

    def finish(self, code: int | None, otherwise: str) -> None:
        if code == 130:
            raise KeyboardInterrupt
        if code != 0:
            message = "\n".join(self._error).removeprefix(ERROR) or otherwise
            raise InputError(message) if code == 2 else RunError(message)
