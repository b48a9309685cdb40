"""Running another git revision of raywm beside the working tree."""

import contextlib
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

WORKING_TREE = Path(__file__).parents[1]
RELEASE = "5f82aa2"  # The speed benchmarks set the working tree against this revision unless told another.


@contextlib.contextmanager
def checked_out(revision: str) -> Iterator[Path]:
    """A temporary folder that holds the revision's package and shipped experiments.

    On a machine that has no git history, `revision` may be such a folder.
    """
    if Path(revision, "raywm").is_dir():
        yield Path(revision).resolve()
        return
    archive = subprocess.run(
        ["git", "archive", revision, "--", "raywm", "tune_configs"], cwd=WORKING_TREE, capture_output=True
    )
    if archive.returncode:
        raise SystemExit(f"git cannot read {revision}: {archive.stderr.decode().strip()}")
    with tempfile.TemporaryDirectory(prefix="raywm-revision-") as folder:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        yield Path(folder)


def run_in(tree: Path, *arguments: str | Path, cwd: Path | None = None) -> str:
    """Run Python with these arguments, so that it and any Ray worker import raywm from `tree`. Gives its output."""
    command = [sys.executable, "-P", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(tree), os.getenv("PYTHONPATH")]))}
    return subprocess.run(command, cwd=cwd, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
