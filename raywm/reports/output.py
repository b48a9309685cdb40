"""Where a command's result goes: checked before the work starts, and never left half written."""

import contextlib
import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from raywm.errors import InputError


def destination(out: str | os.PathLike[str], *suffixes: str) -> Path:
    path = Path(out).expanduser()
    if path.is_dir():
        raise InputError(f"{out} is a folder. Name a file, as in {path / ('result' + suffixes[0])}.")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path.name}. End the name in {' or '.join(suffixes)}.")
    return path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file with the same suffix, which takes the place of `path` if all goes well."""
    partial = path.absolute().with_name(f".{os.getpid()}.partial{path.suffix.lower()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    except OSError as error:
        raise InputError(f"cannot write to {path.parent}: {error.strerror}. Choose another folder.") from None
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _inert(cell: Any) -> Any:
    """Spreadsheets run text that starts like a formula, unless an apostrophe leads it."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"[\t\r\n]|\s*[-=+@]", cell) else cell


def write_csv(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    buffer = io.StringIO()
    csv.writer(buffer).writerows([_inert(cell) for cell in row] for row in rows)
    text = buffer.getvalue()
    with replacing(path) as partial:
        # Excel reads accents correctly only after a byte-order mark.
        partial.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig", "replace"))
