"""Progress in a Jupyter notebook: one output of the cell, which is redrawn as the trials go on."""

import html
import sys

from raywm.runs.records import TrialStatus
from raywm.runs.run import Run
from raywm.runs.watchers.console import StatusBoard
from raywm.runs.watchers.status_table import html_table


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class NotebookDisplay(StatusBoard):
    def __init__(self) -> None:
        from IPython.display import DisplayHandle

        super().__init__()
        self._lines: list[str] = []
        self._statuses: list[TrialStatus] = []
        self._output = DisplayHandle()
        self._output.display({"text/plain": ""}, raw=True)

    def begin(self, run: Run) -> None:
        super().begin(run)
        self.say(f"Run folder: {run.path}")

    def say(self, message: str) -> None:
        self._lines.append(message)
        self.log(message)
        self.draw(self._statuses)

    def draw(self, statuses: list[TrialStatus]) -> None:
        self._statuses = statuses
        text = "\n".join(self._lines)
        page = f"<pre>{html.escape(text)}</pre>{html_table(statuses)}"
        self._output.update({"text/plain": text, "text/html": page}, raw=True)
