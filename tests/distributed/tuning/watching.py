import time

from raywm.runs.progress import Progress


class Listener(Progress):
    def __init__(self):
        super().__init__()
        self.said, self.shown, self.notes = [], [], set()

    def say(self, message):
        self.said.append(message)

    def update(self, status):
        super().update(status)
        self.shown.append((status.id, status.state))
        self.notes.update(status.notes)


def until(condition, seconds=240, pause=0.1):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(pause)
    return value
