"""What a running session tells whoever is watching."""

from raywm.runs.run import Run
from raywm.stored import Tree


class Progress:
    """Keeps the latest status of each trial and shows nothing. The command line's display extends it."""

    def __init__(self) -> None:
        self.latest: dict[str, Tree] = {}
        self.run: Run | None = None

    def begin(self, run: Run) -> None:
        self.run = run

    def started(self) -> None:
        """Every check has passed, and training is about to begin."""

    def say(self, message: str) -> None:
        """A line about the run as a whole."""

    def update(self, status: Tree) -> None:
        self.latest[status["id"]] = {**status, "notes": list(status["notes"])}
