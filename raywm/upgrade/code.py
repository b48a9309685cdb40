"""The user's files and objects, as earlier releases stored them."""

import os
from pathlib import Path
from typing import Any


def add_layout(files: dict[str, bytes], layout_file: Path) -> None:
    """A run with no layout holds too little for its code to run there, and expects the caller's working folder."""
    if files and not layout_file.exists():
        files[layout_file.name] = b'{"working": null}'


def carried_value(saved: Any, home: Path) -> Any:
    """A value that was pickled by reference. Absolute paths were once stored relative to the experiment's folder."""
    if not isinstance(saved, tuple):
        return saved
    is_path, relative = saved
    path = os.path.normpath(home / relative)
    if is_path:
        return Path(path)
    return f"{path}/" if relative.endswith("/") else path
