"""The trials' progress, as a live table on a terminal or as plain lines elsewhere."""

import math
import time
from collections.abc import Callable

from raywm.runs.records import TrialStatus
from raywm.runs.watchers.status_table import cells

LINE_SECONDS = 10
DRAW_SECONDS = 0.2
MOST_ROWS = 20


class StatusBoard:
    """Says each note once, writes a line for a trial now and then, and redraws a table of them all."""

    def __init__(
        self,
        say: Callable[[str], None],
        write_line: Callable[[str], None],
        draw: Callable[[list[TrialStatus]], None],
    ) -> None:
        self._say = say
        self._write_line = write_line
        self._draw = draw
        self._shown: dict[str, TrialStatus] = {}
        self._written_at: dict[str, float] = {}
        self._drawn_at = -math.inf

    def show(self, status: TrialStatus) -> None:
        before = self._shown.get(status.id)
        self._shown[status.id] = status
        for note in status.notes:
            if before is None or note not in before.notes:
                self._say(f"{status.id}: {note}")
        now = time.monotonic()
        changed = before is None or (before.state, before.stage) != (status.state, status.stage)
        if changed or now - self._written_at[status.id] >= LINE_SECONDS:
            self._written_at[status.id] = now
            row = cells(status)
            words = [row.pop("trial"), row.pop("state")]
            self._write_line("  ".join(words + [f"{name} {text}" for name, text in row.items()]))
        if changed or now - self._drawn_at >= DRAW_SECONDS:
            self._drawn_at = now
            running_first = sorted(self._shown.values(), key=lambda each: each.state != "running")
            self._draw(running_first[:MOST_ROWS])
