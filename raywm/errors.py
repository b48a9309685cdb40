"""The two errors that users meet as messages."""

import difflib
from collections.abc import Iterable
from typing import Self


class InputError(ValueError):
    """Something the user gave is wrong (exit status 2). `key` is the dotted setting at fault, if one is."""

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message, key)
        self.message, self.key = message, key

    def __str__(self) -> str:
        return f"{self.key}: {self.message}" if self.key else self.message

    def below(self, group: str | None) -> Self:
        """The same fault, in a setting that lies in this group."""
        return type(self)(self.message, ".".join(filter(None, (group, self.key))) or None)


class UnknownSetting(InputError):
    """The algorithm has no setting named `key`."""


class RunError(RuntimeError):
    """Training could not go on (exit status 1)."""


class TimeUp(Exception):
    """Raised out of a wait for jobs, when the trial has no time left for them."""


def nearest(word: str, names: Iterable[str], show: int = 30) -> str:
    """A sentence that offers the closest valid name, or else lists them."""
    by_lower = {name.lower(): name for name in names}
    close = difflib.get_close_matches(str(word).lower(), by_lower, n=1)
    listed = f"Valid names: {', '.join(by_lower.values())}." if 0 < len(by_lower) <= show else ""
    return f"Did you mean {by_lower[close[0]]}? {listed}".strip() if close else listed


def missing_extra(what: str, extra: str, key: str | None = None) -> InputError:
    return InputError(f"{what} needs the {extra} extra. In raywm's checkout, run: pip install '.[{extra}]'", key)
