"""Versioned, verified, atomically written files. None of them holds a pickle."""

import hashlib
import json
import operator
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from raywm.errors import InputError

# Each kind of file has its own number, so that a change to one does not make older releases refuse the others.
FORMATS = {
    "run": 2,
    "trial": 2,
    "status": 1,
    "metrics": 1,
    "checkpoint": 2,
    "policy": 1,
    "onnx": 1,
    "world model": 1,
    "model": 1,
    "learned model": 1,
    "shard": 1,
    "log": 1,
    "mirror": 1,
    "origin": 1,
    "bookmark": 1,
}
Tree = dict[str, Any]  # JSON values and NumPy arrays, nested


class NewerFormatError(InputError):
    """The file is whole, but from a later release: falling back to an older file would lose work."""


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "raywm"


def write_atomic(path: Path, data: bytes | memoryview, durable: bool = True) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path, recursive: bool = False) -> None:
    """Delete what a kill left of atomic writes. Only the holder of the folder's lock may do this."""
    for path in folder.glob("**/.*.partial" if recursive else ".*.partial"):
        path.unlink(missing_ok=True)


def check_format(kind: str, version: Any, source: object) -> None:
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{source} is damaged: it has no format version.")
    newest = FORMATS[kind]
    if version > newest:
        raise NewerFormatError(f"{source} has format {version}, and this raywm reads up to {newest}. Upgrade raywm.")


def write_json(path: Path, value: Tree, durable: bool = True) -> None:
    """A JSON record is named after its kind, as in `trial.json`."""
    write_atomic(path, json.dumps({"format": FORMATS[path.stem], **value}, indent=1).encode(), durable)


def read_json(path: Path) -> Tree:
    try:
        value = json.loads(path.read_bytes())
        version = value.pop("format", None)
    except (OSError, ValueError, AttributeError, TypeError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from None
    check_format(path.stem, version, path)
    return value


def map_leaves(tree: Any, change: Callable[[str, Any], Any], path: str = "") -> Any:
    """Rebuild a tree through `change(path, leaf)`. A dict whose first key starts with $ is a leaf."""
    if isinstance(tree, dict) and not str(next(iter(tree), "")).startswith("$"):
        return {key: map_leaves(value, change, f"{path}/{key}") for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [map_leaves(value, change, f"{path}/{index}") for index, value in enumerate(tree)]
    return change(path[1:], tree)


def leaves(tree: Any) -> dict[str, Any]:
    """By the paths that `map_leaves` gives them."""
    found: dict[str, Any] = {}
    map_leaves(tree, found.setdefault)
    return found


def dotted(tree: Tree, is_value: Callable[[Tree], bool] = operator.not_, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Settings by dotted key. A list stays whole, and so does a dict that `is_value`: by default an empty one."""
    for key, value in tree.items():
        if isinstance(value, dict) and not is_value(value):
            yield from dotted(value, is_value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _digest(skeleton: Any, arrays: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(skeleton).encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype}{arrays[name].shape}".encode())
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def pack(kind: str, tree: Tree) -> bytes:
    """A safetensors file: arrays as tensors, and the rest as JSON in the header."""
    import numpy as np
    import safetensors.numpy

    arrays = {}

    def lift(path: str, leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            arrays[path] = np.asarray(leaf, order="C")
            return {"$array": path}
        return leaf.item() if isinstance(leaf, np.generic) else leaf

    skeleton = map_leaves(tree, lift)
    header = {"format": FORMATS[kind], "kind": kind, "sha256": _digest(skeleton, arrays), "tree": skeleton}
    # One key, because safetensors writes several in a random order and equal trees must give equal bytes.
    return safetensors.numpy.save(arrays, {"raywm": json.dumps(header)})


def unpack(kind: str, data: bytes, source: object) -> Tree:
    import safetensors.numpy

    try:
        arrays = safetensors.numpy.load(data)
        text = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__", {}).get("raywm")
        header = dict(json.loads(text)) if text else {}
    except Exception as error:
        raise InputError(f"{source} is damaged, or is not a raywm {kind}: {error}") from None
    if header.get("kind") != kind:
        raise InputError(f"{source} is not a raywm {kind}.")
    check_format(kind, header.get("format"), source)
    if header.get("sha256") != _digest(header.get("tree"), arrays):
        raise InputError(f"{source} is damaged: its checksum does not match its contents.")

    def lower(_: str, leaf: Any) -> Any:
        return arrays[leaf["$array"]] if isinstance(leaf, dict) and "$array" in leaf else leaf

    return map_leaves(header["tree"], lower)
