"""Runs at a pyarrow filesystem URI. Training works in a local folder, which is mirrored after checkpoints."""

import contextlib
import json
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from raywm import stored
from raywm.errors import InputError
from raywm.runs import copies, locks
from raywm.runs.bounded import within
from raywm.runs.mirror import claims
from raywm.runs.mirror.bucket import PARTIAL, PATIENCE, REMEDY, Bucket
from raywm.runs.mirror.upload import MANIFEST, TakenOver, Uploader, host_of, in_parallel
from raywm.runs.mirror.working import ORIGIN, WorkingFolder
from raywm.runs.receiving import arrival
from raywm.runs.run import Run, open_run
from raywm.runs.scratch import scratch_folder
from raywm.stored import Tree
from raywm.upgrade import copies as older

TAKEOVERS = "takeovers"  # It has a folder for each writer that took over from one that did not say it had ended.
STOP = "stop"
TICK = 2.0  # Seconds between two looks for a stop request, a later claim or a new checkpoint.
HEARTBEAT = 20.0  # Seconds between two signs of life.
STALE = 90.0  # Seconds without one, after which a writer counts as lost.
FETCHES = 3
_SUMMARY = ("run.json", "trial.json", "status.json", "cut", "log.txt")


class _State(NamedTuple):
    manifest: Tree  # The newest.
    holder: Tree  # That manifest, or a later claim whose first upload has not arrived.

    @property
    def running(self) -> bool:
        return any(record and record["running"] and time.time() - record["time"] < STALE for record in self)


class Mirror:
    def __init__(self, uri: str) -> None:
        self._bucket = Bucket(uri)
        self._claims = claims.Claims(self._bucket)
        self._working = WorkingFolder(self._bucket)
        self.name = self._bucket.name
        self.folder = self._working.path
        self._found = _State({}, {})  # What a launch or a resume was decided on.

    def manifest(self) -> Tree:
        """The run's `files` and their `place`, and whether its latest writer is `running`."""
        state = self._state()
        if not state.manifest:
            raise InputError(f"{self.name} holds no run. {REMEDY}")
        return state.manifest | {"running": state.running}

    def _state(self) -> _State:
        with self._bucket.explained("read"):
            manifest = within(PATIENCE, self._read_manifest)
            later = within(PATIENCE, lambda: self._claims.newest(after=manifest.get("claim", 0)))
        return _State(manifest, later or manifest)

    def _read_manifest(self) -> Tree:
        takeovers = sorted(filter(str.isdecimal, self._bucket.inside(TAKEOVERS).names()), reverse=True)
        for place in (*(f"{TAKEOVERS}/{name}" for name in takeovers), ""):
            if not self._bucket.inside(place).has(MANIFEST):
                continue
            manifest = json.loads(self._bucket.inside(place).read(MANIFEST))
            stored.check_format("mirror", manifest.get("format"), self.name)
            for path in map(PurePosixPath, manifest["files"]):
                if path.is_absolute() or ".." in path.parts:
                    raise InputError(f"{self.name}/{MANIFEST} is damaged: it lists {path}.")
            return older.manifest(manifest) | {"place": place}
        return {}

    def claim(self) -> Path:
        """Make sure that a new run can go here. Gives its working folder."""
        with self._bucket.explained("write to"):
            names = within(PATIENCE, self._bucket.names)
        self._found = self._state()
        if self._found.manifest:
            raise InputError(f"{self.name} already holds a run. Go on with it (raywm resume), or choose another --out.")
        if not self._found.holder and any(name != claims.FOLDER and not name.endswith(PARTIAL) for name in names):
            raise InputError(f"{self.name} exists and is not empty. Choose another --out.")
        self._require_free()
        self._working.set_aside()
        return self.folder

    def reclaim(self) -> Path:
        """Bring the working folder up to date for a resume, and give it."""
        self._found = self._state()
        if not self._found.holder:
            raise InputError(f"{self.name} holds no run. {REMEDY}")
        self._require_free()
        if not self._was_last_written_here():  # Otherwise the folder is at least as new as its mirror.
            with arrival(self.folder) as arrived:
                self.fetch(arrived)
                self._working.refresh(arrived)
        return self.folder

    def _was_last_written_here(self) -> bool:
        return self._found.holder.get("writer", "") == self._working.writer

    def _require_free(self) -> None:
        if self._found.running and not self._was_last_written_here():
            raise InputError(
                f"{self.name} is being run by {host_of(self._found.holder)}. End it with raywm stop; "
                f"if that machine is lost, try again {STALE:g} s after its last sign of life."
            )
        locks.require_free(self.folder / "lock")
        with self._bucket.explained("write to"):
            within(PATIENCE, self._bucket.probe)

    def fetch(self, folder: Path, summary_only: bool = False) -> Tree:
        """Download the run into an empty folder, and give the manifest that was followed."""

        def get(name: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                self._bucket.inside(manifest["place"]).download(name, folder / name)
                _, changed = wanted[name]
                os.utime(folder / name, ns=(changed, changed))  # With the same stamp, it is not sent back.

        for _ in range(FETCHES):  # A live run deletes files as it goes, and its next manifest names their successors.
            manifest = self.manifest()
            wanted = manifest["files"]
            if summary_only:
                wanted = {name: stamp for name, stamp in wanted.items() if PurePosixPath(name).name in _SUMMARY}
            for name, stamp in copies.stamps(folder).items():
                if wanted.get(name) != stamp:
                    (folder / name).unlink()
            with self._bucket.explained("read"):
                in_parallel(get, [name for name in wanted if not (folder / name).exists()])
            missing = [name for name in wanted if not (folder / name).exists()]
            if not missing:
                break
        if lost := [name for name in missing if "/checkpoints/" not in name]:  # A checkpoint has a fallback.
            raise InputError(f"{self.name} is damaged: it lacks {lost[0]}. Put the file back.")
        return manifest

    def _take(self) -> Uploader:
        """Claim the run, unless someone has written to it since `claim` or `reclaim` looked."""
        holder = self._found.holder or {"claim": 0, "place": "", "running": False}
        number = holder["claim"] + 1
        # This process has the working folder's lock, so an earlier one that worked there has certainly ended.
        may_wake = holder["running"] and not self._was_last_written_here()
        self._working.bind()
        record = {
            "claim": number,
            "place": f"{TAKEOVERS}/{number:06}" if may_wake else holder["place"],
            "writer": self._working.writer,
            "running": True,
            "time": time.time(),
        }
        previous = self._found.manifest
        claim = self._claims.make(record) if self._state() == self._found else None
        if claim and self._read_manifest() != previous:
            self._claims.withdraw(claim)
            claim = None
        if not claim:
            raise InputError(
                f"another process has just begun to write {self.name}, so this one has not. "
                "See raywm status, or choose another --out."
            )
        self._bucket.delete(STOP)  # It was meant for an earlier writer.
        return Uploader(self._bucket, self._working.receipt, claim, record, previous)

    @contextlib.contextmanager
    def following(self, run: Run, say: Callable[[str], None]) -> Iterator[None]:
        """Mirror the run while it trains, and once more however it ends."""
        if self._working.kept:
            say(f"The working folder held files that {self.name} lacks. It is kept as {self._working.kept}")
        with self._bucket.explained("write to"):
            uploader = self._take()
        with _in_background(_beat, uploader):
            with self._bucket.explained("write to"):
                uploader.begin()
            try:
                with _in_background(self._follow, uploader, run, say):
                    yield
            finally:
                uploader.finish()

    def _follow(self, uploader: Uploader, run: Run, say: Callable[[str], None], ended: threading.Event) -> None:
        seen: set[Path] = set()
        pushed_at = time.monotonic()
        failing = False
        while not ended.wait(TICK):
            try:
                uploader.require_claim()
                if self._bucket.has(STOP):
                    run.stop_request.touch()
                checkpoints = set(run.path.glob("trials/*/checkpoints/*.ckpt"))
                if checkpoints != seen or time.monotonic() - pushed_at > HEARTBEAT:
                    uploader.push()
                    seen = checkpoints
                    pushed_at = time.monotonic()
                    failing = False
            except TakenOver:
                run.stop_request.touch()  # The last push meets the same claim, and reports it.
                return
            except OSError as error:
                if not failing:
                    say(f"Cannot write to {self.name}; training goes on, and it will be tried again: {error}")
                failing = True

    def stop(self) -> bool:
        """Have the run stop, wherever it is, and wait for that. False if it was not running."""
        if not self.manifest()["running"]:
            return False
        with self._bucket.explained("write to"):
            while self.manifest()["running"]:  # An object store has nothing to wait on.
                self._bucket.put(STOP, b"")  # A writer that is just starting clears it.
                time.sleep(TICK)
            self._bucket.delete(STOP)
        return True


def _beat(uploader: Uploader, ended: threading.Event) -> None:
    """An upload may outlast STALE, after which another machine could take over a run that is still live."""
    while not ended.wait(HEARTBEAT):
        with contextlib.suppress(OSError, TakenOver):  # The uploads meet the same fault, and report it.
            uploader.announce()


@contextlib.contextmanager
def _in_background(loop: Callable[..., None], *arguments: object) -> Iterator[None]:
    """`loop` is also given an event, which is set when the block ends."""
    ended = threading.Event()
    thread = threading.Thread(target=loop, args=(*arguments, ended), daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def mirror_of(where: str | os.PathLike[str]) -> Mirror | None:
    """The mirror that a URI names, or that a working folder belongs to."""
    if copies.is_uri(where):
        return Mirror(str(where))
    origin = Path(where).expanduser() / ORIGIN
    return Mirror(origin.read_text()) if origin.is_file() else None


@contextlib.contextmanager
def viewed(where: str, summary_only: bool = True) -> Iterator[Run]:
    """A run to read, be it a folder or a URI."""
    if not copies.is_uri(where):
        yield open_run(where)
        return
    with scratch_folder(Path(tempfile.gettempdir()), "raywm-view-") as folder:
        running = Mirror(where).fetch(folder, summary_only)["running"]
        run = Run(folder)
        with locks.acquire(run.lock) if running else contextlib.nullcontext():
            yield run
