"""Stopping code that looks for a file which the user's folder had and the copy lacks, rather than let it go without.

The check cannot see what only a rare episode, a network or a fitness function looks for.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from raywm.errors import InputError
from raywm.user_code.libraries import IMPORTING, came_through


def mark(name: str) -> str:
    """What a run stores in place of the name, which may be private. A folder's name ends with a slash."""
    return hashlib.blake2b(os.fsencode(name), digest_size=6).hexdigest()


class LeftBehind:
    def __init__(self, root: Path, marks: Iterable[str]) -> None:
        self._root = root
        self._marks = set(marks)
        self._missed: str | None = None

    def before(self, call: str, path: str, mode: str) -> None:
        """`call` is the name of the function that is about to be given this path in the copy."""
        name = os.path.relpath(path, self._root)
        if mark(name) in self._marks and not os.access(path, os.F_OK):
            if "r" in mode:
                self._note(f"looks for {name}")
            self._marks.discard(mark(name))  # From now on the file is the code's own.
        elif mark(f"{name}/") in self._marks:
            if call in ("listdir", "scandir"):
                self._note(f"lists the folder {name}")
            elif not os.access(path, os.F_OK):
                os.makedirs(path, exist_ok=True)  # The code may only want to write there.

    def _note(self, deed: str) -> None:
        if not came_through(IMPORTING):
            self._missed = deed

    def raise_if_missed(self) -> None:
        """It is raised only once the code has returned, as that may catch any error."""
        deed, self._missed = self._missed, None
        if deed:
            message = f"your code {deed}, and the run's copy lacks what your own folder has there."
            raise InputError(f"{message} List what it needs in env.files, and launch again.", "env.files")
