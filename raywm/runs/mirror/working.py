"""The local folder in which a run at a URI trains."""

import hashlib
import itertools
import socket
import uuid
from pathlib import Path
from urllib.parse import urlsplit

from raywm import stored
from raywm.runs import copies, locks
from raywm.runs.mirror.bucket import Bucket
from raywm.runs.receiving import Receipt

ORIGIN = ".uri"  # Where it is mirrored.
_TOKEN = ".writer"  # Two machines may share a host name and a path, but not this.
_RECEIPT = ".sent"


class WorkingFolder:
    def __init__(self, bucket: Bucket) -> None:
        self._uri = bucket.uri
        digest = hashlib.sha256(f"{bucket.name}?{urlsplit(bucket.uri).query}".encode()).hexdigest()[:10]
        run_name = bucket.name.rpartition("/")[2][:80]
        self.path = stored.cache_folder() / f"{run_name}-{digest}"
        self.receipt = Receipt(self.path / _RECEIPT)
        self.kept: Path | None = None  # Where `set_aside` put what was here.

    @property
    def writer(self) -> str | None:
        """The name under which this folder writes to its URI, if it ever has."""
        if not (self.path / ORIGIN).exists():
            return None
        token = self.path / _TOKEN
        return f"{socket.gethostname()}:{self.path}{token.read_text() if token.exists() else ''}"

    def bind(self) -> None:
        """Remember the URI, so that a resume of this folder goes on with the mirror."""
        if not (self.path / ORIGIN).exists():
            stored.write_atomic(self.path / _TOKEN, f"#{uuid.uuid4().hex}".encode())
        stored.write_atomic(self.path / ORIGIN, self._uri.encode())
        (self.path / ORIGIN).chmod(0o600)  # A URI may hold a secret.

    def refresh(self, arrived: Path) -> None:
        """Take in the run as another writer left it. If that would lose anything, all that is here is set aside."""
        if self.receipt.in_the_way_of(arrived):
            self.set_aside()
        self.path.mkdir(exist_ok=True)
        with locks.acquire(self.path / "lock"):
            self.receipt.refresh(arrived)

    def set_aside(self) -> None:
        """Make room. What was here becomes a plain run folder, with no tie to the URI."""
        if not self.path.exists() or not any(self.path.iterdir()):
            return
        with locks.acquire(self.path / "lock"):
            names = (self.path.with_name(f"{self.path.name}-kept-{count}") for count in itertools.count(1))
            self.kept = next(path for path in names if not path.exists())
            for name in (ORIGIN, _TOKEN, _RECEIPT):
                (self.path / name).unlink(missing_ok=True)
            copies.remove_abandoned_snapshots(self.path)
            self.path.rename(self.kept)
