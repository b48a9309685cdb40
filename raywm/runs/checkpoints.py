"""Atomic, verified checkpoints. Large arrays are kept as chunks named by content, so only what changed is written."""

import hashlib
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from raywm import stored
from raywm.errors import InputError
from raywm.stored import Tree

CHUNK = 4 * 2**20
SUFFIX = ".ckpt"


class Checkpoints:
    def __init__(self, folder: Path, keep: int = 2) -> None:
        self.folder = folder
        self._keep = keep
        self._chunks = folder / "chunks"
        self._whole: set[str] = set()  # The chunks that this process has written or verified.
        # Each kept checkpoint's chunks are remembered, oldest first, so that a save need not read the others.
        self._kept: dict[Path, set[str]] = {}
        self._uses: Counter[str] = Counter()

    def paths(self) -> list[Path]:
        """Newest first."""
        return sorted(self.folder.glob(f"[0-9]*{SUFFIX}"), reverse=True)

    def write(self, iteration: int, state: Tree) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"{iteration:09}{SUFFIX}"
        tree = stored.map_leaves(state, self._split)
        stored.write_atomic(path, stored.pack("checkpoint", tree))
        if self._kept:
            self._remember(path, _chunks_in(tree))
        else:
            self._take_stock(path)
        while len(self._kept) > self._keep:
            oldest = next(iter(self._kept))
            oldest.unlink(missing_ok=True)
            self._release(self._kept.pop(oldest))

    def _take_stock(self, newest: Path) -> None:
        """At this process's first save, read what earlier ones left, and delete what nothing uses."""
        for path in reversed(self.paths()):
            if path > newest:
                # It is damaged, or this process would have resumed from it.
                path.unlink()
                continue
            try:
                self._remember(path, _chunks_in(stored.unpack("checkpoint", path.read_bytes(), path)))
            except InputError:
                self._remember(path, set())
        for chunk in self._chunks.glob("*"):
            if chunk.name not in self._uses:
                chunk.unlink()
        self._whole.intersection_update(self._uses)

    def _remember(self, path: Path, chunks: set[str]) -> None:
        self._uses.update(chunks)
        # An iteration may be saved more than once.
        self._release(self._kept.pop(path, set()))
        self._kept[path] = chunks

    def _release(self, chunks: set[str]) -> None:
        for name in chunks:
            self._uses[name] -= 1
            if self._uses[name] == 0:
                del self._uses[name]
                self._whole.discard(name)
                (self._chunks / name).unlink(missing_ok=True)

    def read(self, path: Path, only: str | None = None) -> Tree:
        """With `only`, the chunks of its other parts, such as a replay, are not read."""
        tree = stored.unpack("checkpoint", path.read_bytes(), path)
        return stored.map_leaves({key: tree[key] for key in tree if only in (None, key)}, self._join)

    def read_newest(self) -> tuple[Tree, list[str]]:
        """The newest whole checkpoint, and what was wrong with each newer one."""
        faults: list[str] = []
        for path in self.paths():
            try:
                return self.read(path), faults
            except stored.NewerFormatError:
                raise
            except (InputError, OSError) as error:
                faults.append(str(error))
        raise InputError(
            f"no whole checkpoint is left in {self.folder}. {' '.join(faults)} Restore the folder from a copy, or "
            "launch again with policy.init set to a saved policy."
        )

    def _split(self, _: str, leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray) or leaf.nbytes < CHUNK // 8:
            return leaf
        self._chunks.mkdir(exist_ok=True)
        data = np.ascontiguousarray(leaf).reshape(-1).view(np.uint8).data
        names = []
        for start in range(0, len(data), CHUNK):
            chunk = data[start : start + CHUNK]
            name = hashlib.sha256(chunk).hexdigest()
            names.append(name)
            if name not in self._whole:
                stored.write_atomic(self._chunks / name, chunk)
                self._whole.add(name)
        return {"$chunks": names, "dtype": leaf.dtype.name, "shape": list(leaf.shape)}

    def _join(self, _: str, leaf: Any) -> Any:
        if not _is_chunked(leaf):
            return leaf
        array = np.empty(leaf["shape"], leaf["dtype"])
        data = array.reshape(-1).view(np.uint8)
        for index, name in enumerate(leaf["$chunks"]):
            chunk = (self._chunks / name).read_bytes()
            if hashlib.sha256(chunk).hexdigest() != name:
                raise InputError(f"{self._chunks / name} is damaged: its checksum does not match its contents.")
            data[index * CHUNK : (index + 1) * CHUNK] = np.frombuffer(chunk, np.uint8)
            self._whole.add(name)
        return array


def _is_chunked(leaf: Any) -> bool:
    return isinstance(leaf, dict) and "$chunks" in leaf


def _chunks_in(tree: Tree) -> set[str]:
    return {name for leaf in stored.leaves(tree).values() if _is_chunked(leaf) for name in leaf["$chunks"]}
