"""A folder at a pyarrow filesystem URI, in which a file appears only once it is whole."""

import contextlib
import copy
import io
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Self
from urllib.parse import urlsplit

from raywm.errors import InputError
from raywm.runs.bounded import within

PATIENCE = 15  # seconds for a small request
READS = 5
PARTIAL = ".raywm-partial"
REMEDY = "Check the URI, that its bucket exists, and this machine's credentials."


class Bucket:
    def __init__(self, uri: str) -> None:
        from pyarrow import fs

        parts = urlsplit(uri)
        self.uri = uri
        host = parts.netloc.rpartition("@")[2]
        self.name = f"{parts.scheme}://{host}{parts.path}".rstrip("/")  # It holds no secret.
        with self.explained("open"):
            self._fs, root = within(PATIENCE, lambda: fs.FileSystem.from_uri(uri))
        self._root = root.rstrip("/")

    def inside(self, folder: str) -> Self:
        inner = copy.copy(self)
        inner._root = f"{self._root}/{folder}".rstrip("/")
        return inner

    @contextlib.contextmanager
    def explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (OSError, ValueError, NotImplementedError) as error:
            cause = str(error).replace(self.uri, self.name).rstrip(".")
            raise InputError(f"cannot {verb} {self.name}: {cause}. {REMEDY}") from None

    def names(self) -> list[str]:
        """Of the files and folders at the top."""
        from pyarrow import fs

        return [entry.base_name for entry in self._fs.get_file_info(fs.FileSelector(self._root, allow_not_found=True))]

    def has(self, name: str) -> bool:
        return self._fs.get_file_info(f"{self._root}/{name}").is_file

    def read(self, name: str) -> bytes:
        buffer = io.BytesIO()
        self._copy(name, buffer)
        return buffer.getvalue()

    def download(self, name: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with target.open("wb") as file:
                self._copy(name, file)
        except BaseException:
            target.unlink(missing_ok=True)
            raise

    def _copy(self, name: str, target: IO[bytes]) -> None:
        """S3 cuts an object that is replaced during a read to its old length, so such a read is made again."""
        path = f"{self._root}/{name}"
        for _ in range(READS):
            target.seek(0)
            target.truncate()
            with self._fs.open_input_stream(path, compression=None) as file:
                shutil.copyfileobj(file, target, 2**22)
            if self._fs.get_file_info(path).size in (target.tell(), None):
                return
        raise OSError(f"{name} changed during each of {READS} reads")

    def put(self, name: str, source: Path | bytes) -> None:
        path = f"{self._root}/{name}"
        if self._fs.type_name != "local":  # An object store needs no folders, and shows only whole objects.
            self._write(path, source)
            return
        partial = f".{uuid.uuid4().hex}{PARTIAL}"
        self._fs.create_dir(path.rpartition("/")[0])
        try:
            self._write(f"{self._root}/{partial}", source)
            self._fs.move(f"{self._root}/{partial}", path)
        finally:
            self.delete(partial)

    def _write(self, path: str, source: Path | bytes) -> None:
        with (
            io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file,
            self._fs.open_output_stream(path, compression=None) as sink,
        ):
            shutil.copyfileobj(file, sink, 2**22)

    def probe(self) -> None:
        """Raise if nothing can be written here."""
        name = f".{uuid.uuid4().hex}{PARTIAL}"
        self.put(name, b"")
        self.delete(name)

    def remove_partial_files(self) -> None:
        """Delete what a kill left of `put`."""
        for name in self.names():
            if name.endswith(PARTIAL):
                self.delete(name)

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._fs.delete_file(f"{self._root}/{name}")
