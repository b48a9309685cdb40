"""Who may write a run at a URI.

Storage offers no lock, and no write that depends on what is there. So each launch or resume adds a numbered claim, in a
file that no one else writes, and only the highest number may go on.
"""

import json
import time
import uuid

from raywm.runs.mirror.bucket import Bucket
from raywm.stored import Tree

FOLDER = "claims"
TIE_SECONDS = 5.0


class Claims:
    def __init__(self, bucket: Bucket) -> None:
        self._folder = bucket.inside(FOLDER)

    def _since(self, number: int) -> list[str]:
        """The names of the claims with this number or a higher one, in order."""
        numbers = {name: name.partition("-")[0] for name in self._folder.names()}
        return sorted(name for name, text in numbers.items() if text.isdecimal() and int(text) >= number)

    def newest(self, after: int = 0) -> Tree | None:
        for name in reversed(self._since(after + 1)):
            try:
                return json.loads(self._folder.read(name))
            except FileNotFoundError:  # It lost a tie, and was withdrawn.
                continue
        return None

    def make(self, record: Tree) -> str | None:
        """Add a claim, and give its name; or None, if another process has the number.

        Each writes before it looks, so of two at once at least one sees the other, and they never both go on.
        """
        name = f"{record['claim']:06}-{uuid.uuid4().hex}.json"
        self.renew(name, record)
        deadline = time.monotonic() + TIE_SECONDS
        while (claims := self._since(record["claim"])) != [name]:
            # If each sees the other, the first by name waits for the second to withdraw.
            if claims[:1] != [name] or time.monotonic() > deadline:
                self.withdraw(name)
                return None
            time.sleep(0.1)
        return name

    def renew(self, name: str, record: Tree) -> None:
        self._folder.put(name, json.dumps(record).encode())

    def withdraw(self, name: str) -> None:
        self._folder.delete(name)
