"""Sending a working folder to its URI, under one claim.

A writer that was thought dead may wake between any check and the write that follows it. So no check protects its
successor. What does is that the successor writes to a new place, a folder that the other never touches.
"""

import json
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from raywm import stored
from raywm.errors import RunError
from raywm.runs import copies
from raywm.runs.mirror.bucket import Bucket
from raywm.runs.mirror.claims import Claims
from raywm.runs.receiving import Receipt
from raywm.stored import Tree

MANIFEST = "mirror.json"  # It is written last, so it lists only files that have arrived.


class TakenOver(RunError):
    """A later claim has been made."""


def host_of(record: Tree) -> str:
    return record["writer"].partition(":")[0]


def in_parallel(call: Callable[[str], None], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(call, names))


class Uploader:
    def __init__(self, bucket: Bucket, receipt: Receipt, claim: str, record: Tree, previous: Tree) -> None:
        """`record` is what the claim holds, and `previous` the manifest that this writer goes on from."""
        self._bucket = bucket
        self._claims = Claims(bucket)
        self._claim = claim
        self._record = record
        self._receipt = receipt
        self._previous = previous
        self._place = bucket.inside(record["place"])
        self._announcing = threading.Lock()
        # It is empty until the place holds a whole run.
        self._sent: copies.Stamps = previous["files"] if previous.get("place") == record["place"] else {}

    def require_claim(self) -> None:
        if later := self._claims.newest(after=self._record["claim"]):
            raise TakenOver(
                f"{self._bucket.name} was taken over by {host_of(later)} while this process gave no sign of life, so "
                f"it has stopped. The run there is unharmed, and the work done here is kept in {self._receipt.folder}"
            )

    def begin(self) -> None:
        """Send the run, and then clear the place that it has moved from."""
        has_moved = self._previous and not self._sent
        self._place.remove_partial_files()
        self.push()
        if has_moved:
            left = self._bucket.inside(self._previous["place"])
            in_parallel(left.delete, [MANIFEST, *self._previous["files"]])
            left.remove_partial_files()

    def push(self) -> None:
        """Send what has changed. Old checkpoints go only once the manifest names their successors."""
        self.require_claim()
        with copies.snapshot(self._receipt.folder) as frozen:
            stamps = copies.stamps(frozen)
            changed = {name for name, stamp in stamps.items() if self._sent.get(name) != stamp}
            checkpoints = {name for name in changed if name.endswith(".ckpt")}
            for names in (changed - checkpoints, checkpoints):
                in_parallel(lambda name: self._place.put(name, frozen / name), names)
        outdated = self._sent.keys() - stamps.keys()
        self.announce(arrived=stamps)
        self.require_claim()
        self._receipt.write(stamps)
        in_parallel(self._place.delete, outdated)

    def finish(self) -> None:
        try:
            self.push()
            self.announce(running=False)
        except OSError as error:
            raise RunError(
                f"The run is whole in {self._receipt.folder}, but {self._bucket.name} is behind: {error}. "
                "Mend that, then resume."
            ) from None

    def announce(self, running: bool = True, arrived: copies.Stamps | None = None) -> None:
        """Write the manifest. With no new files, that is only a sign of life."""
        with self._announcing:
            if not self._record["running"]:  # Nothing may follow the last word: a successor will use the same place.
                return
            self.require_claim()
            self._record |= {"running": running, "time": time.time()}
            if files := arrived or self._sent:
                manifest = {"format": stored.FORMATS["mirror"], **self._record, "files": files}
                self._place.put(MANIFEST, json.dumps(manifest).encode())
                self._sent = files
            else:
                self._claims.renew(self._claim, self._record)
