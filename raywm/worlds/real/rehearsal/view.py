"""The user's folder as the check plays in it: every file is there, and what the code writes does not reach it.

The whole file system is mirrored below a temporary root by symbolic links. A link gives way to a real folder when the
code goes into it, and to a real copy before the code writes to it. So what is reached by a relative path or through
`__file__` lies below the root, and what is named by a truly absolute path does not.
"""

import contextlib
import os
import shutil
from dataclasses import replace
from pathlib import Path

from raywm.user_code.folder import Folder
from raywm.user_code.gathering import Gathering, entries, looks_secret
from raywm.user_code.outputs import statuses

# Python is not told what a C library or another program opens, so the nearest files are real copies from the start.
COPIED_FILES = 2000
COPIED_BYTES = 128 * 2**20


class View:
    def __init__(self, root: Path, gathering: Gathering) -> None:
        self.root = root
        places = replace(gathering.places, imports=gathering.relative(gathering.sources.import_folders[1:]))
        self.folder = Folder(self._inside(gathering.top), gathering.by_name, places)
        for folder in [Path(name) for name, _, _ in os.walk(root)]:
            self._fill(folder)
        room = COPIED_BYTES
        for file in gathering.nearby(COPIED_FILES):
            if file.suffix != ".py" and file.stat().st_size <= room and not looks_secret(file, gathering.home):
                room -= file.stat().st_size
                self.enter(file)
                self.detach(file)
        self._changed_at = {path: status.st_mtime_ns for path, status in statuses(root).items()}
        for path, changed_at in self._changed_at.items():
            os.utime(path, ns=(0, changed_at))  # A read shows as a later time of access, whoever reads.

    def original(self, path: str) -> Path | None:
        """The user's path that a path of the code stands for, or None if it leads out of the view."""
        absolute = os.path.abspath(path)
        return Path(absolute.removeprefix(str(self.root))) if absolute.startswith(f"{self.root}/") else None

    def read_and_written(self) -> tuple[set[Path], set[Path]]:
        """What the times of the real files show. A file system that is mounted with `noatime` shows no reads."""
        read, written = set(), set()
        for path, status in statuses(self.root).items():
            original = Path(path.removeprefix(str(self.root)))
            if path in self._changed_at and status.st_atime:
                read.add(original)
            if status.st_mtime_ns != self._changed_at.get(path):
                written.add(original)
        return read, written

    def enter(self, original: Path) -> None:
        """Make each folder on this path a real one."""
        for folder in map(self._inside, (*reversed(original.parents), original)):
            if folder.is_symlink() and folder.is_dir():
                folder.unlink()
                folder.mkdir()
                self._fill(folder)

    def detach(self, original: Path) -> None:
        """Put a copy in the place of the link to a file."""
        path = self._inside(original)
        if path.is_symlink():
            target = path.readlink()
            path.unlink()
            if os.path.isfile(target) and os.access(target, os.R_OK):
                shutil.copy2(target, path)

    def _inside(self, original: Path) -> Path:
        return self.root / original.relative_to("/")

    def _fill(self, folder: Path) -> None:
        for entry in entries(Path("/", folder.relative_to(self.root))):
            with contextlib.suppress(FileExistsError):
                (folder / entry.name).symlink_to(entry)
