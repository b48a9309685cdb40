"""The user's folder as the check plays in it: every file is there, and what the code writes does not reach it.

The whole file system is mirrored below a temporary root by symbolic links. A link gives way to a real folder when the
code goes into it, and to a real copy before the code writes to it. So what is reached by a relative path or through
`__file__` lies below the root, and what is named by a truly absolute path does not.
"""

import contextlib
import os
import shutil
from collections import deque
from dataclasses import replace
from pathlib import Path

from raywm.user_code.folder import Folder
from raywm.user_code.gathering import Gathering, is_clutter, looks_secret

# Python is not told where a C library or another program writes, so what lies nearest is made real beforehand.
PREPARED_ENTRIES = 1000
PREPARED_BYTES = 64 * 2**20


class View:
    def __init__(self, root: Path, gathering: Gathering) -> None:
        self.root = root
        self._entered: set[Path] = set()
        top = gathering.top
        files = {path.relative_to(top).as_posix(): data for path, data in gathering.files.items()}
        imports = [os.path.relpath(each, top) for each in gathering.sources.import_folders[1:]]
        self.folder = Folder(self.inside(top), files, replace(gathering.places(top), imports=imports))
        for folder in [Path(name) for name, _, _ in os.walk(root)]:
            self._fill(folder)
        self._prepare(gathering.working)

    def _prepare(self, working: Path) -> None:
        waiting = deque([working])
        entries_left, bytes_left = PREPARED_ENTRIES, PREPARED_BYTES
        while waiting:
            folder = waiting.popleft()
            paths = entries(folder)
            if len(paths) > entries_left:
                continue
            entries_left -= len(paths)
            self.enter(folder)
            waiting.extend(each for each in paths if os.path.isdir(each) and not is_clutter(each))
            for file in filter(os.path.isfile, paths):
                size = file.stat().st_size
                if size <= bytes_left and file.suffix != ".py" and not looks_secret(file, working):
                    bytes_left -= size
                    self.detach(file)

    def inside(self, original: Path) -> Path:
        return self.root / original.relative_to("/")

    def original(self, path: str) -> Path | None:
        """The user's path that a path of the code stands for, or None if it leads out of the view."""
        absolute = os.path.abspath(path)
        return Path(absolute.removeprefix(str(self.root))) if absolute.startswith(f"{self.root}/") else None

    def enter(self, original: Path) -> None:
        """Make each folder on this path a real one."""
        for folder in map(self.inside, (*reversed(original.parents), original)):
            if folder not in self._entered and folder.is_symlink() and folder.is_dir():
                folder.unlink()
                folder.mkdir()
                self._fill(folder)

    def enter_each(self, original: Path) -> None:
        """The same for the folders that it holds, as a walk does not follow links."""
        self.enter(original)
        for entry in filter(os.path.isdir, entries(original)):
            if not entry.is_symlink():
                self.enter(entry)

    def detach(self, original: Path) -> None:
        """Put a copy in the place of the link to a file."""
        path = self.inside(original)
        if path.is_symlink():
            target = path.readlink()
            path.unlink()
            if os.path.isfile(target) and os.access(target, os.R_OK):
                shutil.copy2(target, path)

    def _fill(self, folder: Path) -> None:
        self._entered.add(folder)
        for entry in entries(Path("/", folder.relative_to(self.root))):
            with contextlib.suppress(FileExistsError):
                (folder / entry.name).symlink_to(entry)


def entries(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in os.listdir(folder) if name != "__pycache__"]
    except OSError:
        return []
