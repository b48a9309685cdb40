"""What a running session tells the one who launched it."""

import contextlib
import copy
import warnings

from raywm.runs.records import TrialStatus
from raywm.runs.run import Run
from raywm.user_code import variables


class Progress:
    """For scripts: only warnings are shown, and the rest goes to `log.txt`. The displays extend it."""

    # True if a watcher must see each row before the next is begun, so that it can stop a trial at that very row.
    every_iteration = False

    def __init__(self) -> None:
        self.latest: dict[str, TrialStatus] = {}
        self.run: Run | None = None
        self._told: set[str] = set()  # Many trials may give the same warning.
        self._early_lines: list[str] = []  # What the checks said, before there was a folder to keep it in.

    def begin(self, run: Run) -> None:
        self.run = run
        while self._early_lines:
            self.log(self._early_lines.pop(0))

    def started(self) -> None:
        """Every check has passed, and training is about to begin."""

    def say(self, message: str) -> None:
        """A line about the run as a whole."""
        self.log(message)

    def warn(self, message: str) -> None:
        """A line that must reach the user even where no progress is shown."""
        self.say(message)
        # It is shown rather than issued, since a filter could hide it, or raise it in the middle of training.
        warnings.showwarning(message, UserWarning, "raywm", 0)

    def update(self, status: TrialStatus) -> None:
        before = self.latest.get(status.id)
        self.latest[status.id] = copy.deepcopy(status)
        for note in status.notes:
            if before is None or note not in before.notes:
                tell = self.warn if note in status.warnings and note not in self._told else self.say
                self._told.add(note)
                tell(f"{status.id}: {note}")

    def log(self, line: str) -> None:
        """Keep a line in the run's `log.txt`."""
        if self.run is None:
            self._early_lines.append(line)
            return
        with contextlib.suppress(OSError), (self.run.path / "log.txt").open("a") as file:
            print(variables.hide(line), file=file)
