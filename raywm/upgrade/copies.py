"""Copies of runs that earlier releases made."""

import shutil
from pathlib import Path

from raywm.stored import Tree

_RUN_FILES = ("run.json", "experiment.yaml", "winner.yaml", "log.txt", "ray.log", "code", "trials")


def manifest(values: Tree) -> Tree:
    """A mirror's writer made no claim."""
    return {"claim": 0} | values


def pulled_files(marker: Path) -> list[str]:
    """A pull left an empty marker, which it made last. So it wrote the run's files that have not changed since."""
    pulled_at = marker.stat().st_mtime_ns
    files = (path for path in marker.parent.rglob("*") if path.is_file() and path.stat().st_ctime_ns <= pulled_at)
    names = (path.relative_to(marker.parent) for path in files)
    return [name.as_posix() for name in names if name.parts[0] in _RUN_FILES]


def remove_snapshots(run: Path) -> None:
    """A snapshot had a name of eight random characters, and no lock."""
    for folder in run.glob(".snapshot-" + "[a-z0-9_]" * 8):
        if (folder / "trials").is_dir() or (folder / "run.json").is_file():
            shutil.rmtree(folder, ignore_errors=True)
