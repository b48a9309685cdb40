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
from raywm.runs import copies
from raywm.runs.mirror.bucket import Bucket
from raywm.runs.mirror.claims import Claims
from raywm.stored import Tree

MANIFEST = "mirror.json"  # It is written last, so it lists only files that have arrived.


class TakenOver(Exception):
    """A later claim has been made. The argument is its writer."""


def in_parallel(call: Callable[[str], None], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(call, names))


class Uploader:
    def __init__(self, bucket: Bucket, receipt: copies.Receipt, claim: str, record: Tree, previous: Tree) -> None:
        """`record` is what the claim holds, and `previous` the manifest that this writer goes on from."""
        self._claims = Claims(bucket)
        self._claim = claim
        self._record = record
        self._receipt = receipt
        self._place = bucket.inside(record["place"])
        self._place.remove_partial_files()
        self._announcing = threading.Lock()
        self._sent: copies.Stamps | None = None  # None until the place holds a whole run.
        self._left_behind: tuple[Bucket, list[str]] | None = None
        if previous and previous["place"] == record["place"]:
            self._sent = previous["files"]
        elif previous:
            self._left_behind = bucket.inside(previous["place"]), [MANIFEST, *previous["files"]]

    def require_claim(self) -> None:
        if later := self._claims.newest(after=self._record["claim"]):
            raise TakenOver(later["writer"])

    def push(self) -> None:
        """Send what has changed. Old checkpoints go only once the manifest names their successors."""
        self.require_claim()
        sent = self._sent or {}
        with copies.snapshot(self._receipt.path.parent) as frozen:
            stamps = copies.stamps(frozen)
            changed = {name for name, stamp in stamps.items() if sent.get(name) != stamp}
            checkpoints = {name for name in changed if name.endswith(".ckpt")}
            for names in (changed - checkpoints, checkpoints):
                in_parallel(lambda name: self._place.put(name, frozen / name), names)
        self.announce(arrived=stamps)
        self.require_claim()
        self._receipt.write(stamps)
        in_parallel(self._place.delete, sent.keys() - stamps.keys())
        if self._left_behind:
            place, files = self._left_behind
            in_parallel(place.delete, files)
            place.remove_partial_files()
            self._left_behind = None

    def announce(self, running: bool = True, arrived: copies.Stamps | None = None) -> None:
        """Write the manifest. With no new files, that is only a sign of life."""
        with self._announcing:
            self.require_claim()
            files = self._sent if arrived is None else arrived
            record = self._record | {"running": running, "time": time.time()}
            if files is None:
                self._claims.renew(self._claim, record)
                return
            manifest = {"format": stored.FORMATS["mirror"], **record, "files": files}
            self._place.put(MANIFEST, json.dumps(manifest).encode())
            self._sent = files
