"""Atomic, verified checkpoints. Large arrays are kept as chunks named by content, so only what changed is written."""

import hashlib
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
        self.folder, self._keep, self._chunks = folder, keep, folder / "chunks"
        self._whole: set[str] = set()  # chunks that this process has written or verified

    def paths(self) -> list[Path]:
        """Newest first."""
        return sorted(self.folder.glob(f"[0-9]*{SUFFIX}"), reverse=True)

    def write(self, iteration: int, state: Tree) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"{iteration:09}{SUFFIX}"
        stored.write_atomic(path, stored.pack("checkpoint", stored.map_leaves(state, self._split)))
        # Any with a later number is damaged, or this process would have resumed from it.
        kept = [each for each in self.paths() if each <= path][: self._keep]
        used: set[str] = set()
        for each in self.paths():
            if each not in kept:
                each.unlink()
                continue
            try:
                tree = stored.unpack("checkpoint", each.read_bytes(), each)
            except InputError:
                continue
            stored.map_leaves(tree, lambda _, leaf: used.update(leaf["$chunks"] if _is_chunked(leaf) else ()))
        for leftover in (*self._chunks.glob("*"), *self.folder.glob(".*.partial")):
            if leftover.name not in used:
                leftover.unlink()
        self._whole &= used

    def read_newest(self) -> tuple[Tree, list[str]]:
        """The newest whole checkpoint, and what was wrong with each newer one."""
        faults: list[str] = []
        for path in self.paths():
            try:
                return stored.map_leaves(stored.unpack("checkpoint", path.read_bytes(), path), self._join), faults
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
        data, names = np.ascontiguousarray(leaf).reshape(-1).view(np.uint8).data, []
        for start in range(0, len(data), CHUNK):
            names.append(name := hashlib.sha256(data[start : start + CHUNK]).hexdigest())
            if name not in self._whole:
                stored.write_atomic(self._chunks / name, data[start : start + CHUNK])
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
