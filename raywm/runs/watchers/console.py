"""The trials' progress, as a table that is redrawn and as plain lines."""

import math
import time
from abc import ABC, abstractmethod

from raywm.runs.progress import Progress
from raywm.runs.records import TrialStatus
from raywm.runs.watchers.status_table import cells

LINE_SECONDS = 10
DRAW_SECONDS = 0.2
MOST_ROWS = 20


class StatusBoard(Progress, ABC):
    """Writes a line for a trial now and then, and redraws a table of them all."""

    def __init__(self) -> None:
        super().__init__()
        self._written_at: dict[str, float] = {}
        self._drawn_at = -math.inf

    @abstractmethod
    def draw(self, statuses: list[TrialStatus]) -> None: ...

    def write_line(self, line: str) -> None:
        self.log(line)

    def warn(self, message: str) -> None:
        self.say(message)

    def update(self, status: TrialStatus) -> None:
        before = self.latest.get(status.id)
        super().update(status)
        now = time.monotonic()
        changed = before is None or (before.state, before.stage) != (status.state, status.stage)
        if changed or now - self._written_at[status.id] >= LINE_SECONDS:
            self._written_at[status.id] = now
            row = cells(status)
            words = [row.pop("trial"), row.pop("state")]
            self.write_line("  ".join(words + [f"{name} {text}" for name, text in row.items()]))
        if changed or now - self._drawn_at >= DRAW_SECONDS:
            self._drawn_at = now
            running_first = sorted(self.latest.values(), key=lambda each: each.state != "running")
            self.draw(running_first[:MOST_ROWS])
