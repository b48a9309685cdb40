"""The user's files as one value, which a run stores and every worker is sent."""

import contextlib
import hashlib
import json
import os
import sys
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

from raywm.errors import InputError
from raywm.upgrade import code as older_code
from raywm.user_code import folder
from raywm.user_code.folder import Folder, Places, normal
from raywm.user_code.gathering import Gathering, Seen, Sources
from raywm.user_code.left_behind import LeftBehind
from raywm.user_code.outputs import Destination, Outputs
from raywm.user_code.scratch import Scratch

LAYOUT_FILE = ".layout.json"
LEFT_BEHIND_FILE = ".left-behind"  # It is not among the files, as neighbours are no part of a run's identity.


@dataclass(frozen=True)
class Code:
    files: dict[str, bytes] = field(default_factory=dict)
    destination: Destination | None = None  # The run that keeps what the code writes.
    sources: Sources | None = field(default=None, compare=False)  # Known if the files were just read from the user.
    left_behind: tuple[str, ...] = ()  # A mark for each file and folder nearby that was not copied.

    @classmethod
    def gather(
        cls, root: Path, texts: Iterable[str], patterns: Iterable[str] = (), made: Mapping[str, bytes] | None = None
    ) -> Self:
        """The files that `texts` name, and in turn the modules that those import and the files that they name.

        `root` is the experiment's folder, and `made` holds files that exist only in memory.
        """
        root = normal(root.absolute())
        texts = list(texts)
        # Under `python -m` and in a notebook, modules in the working folder can be imported too.
        imports = [root, Path.cwd()] if {"", os.getcwd()} & set(sys.path) else [root]
        env_file = texts[0].rpartition(":")[0] if texts else ""
        env_folder = normal(root / env_file).parent if env_file.endswith(".py") else root
        sources = Sources(root, texts, list(patterns), made or {}, imports, [root, env_folder, Path.cwd()])
        return cls.of(Gathering(sources, Seen()))

    @classmethod
    def of(cls, gathering: Gathering) -> Self:
        files = gathering.by_name
        # Code that is installed needs a copy too, if only an empty one to write in.
        if (files and gathering.places != Places()) or (not files and gathering.seen.written):
            files[LAYOUT_FILE] = json.dumps(asdict(gathering.places)).encode()
        return cls(dict(sorted(files.items())), None, gathering.sources)

    @classmethod
    def read(cls, root: Path, names: Iterable[str]) -> Self:
        try:
            return cls({name: (root / name).read_bytes() for name in map(_inside_the_copy, names)})
        except OSError as error:
            raise InputError(f"the run's copy of {error.filename} is missing. Put the file back.") from None

    @classmethod
    def of_run(cls, root: Path, names: Iterable[str]) -> Self:
        """What `write` stored. No code runs there, so it stays as it was at the launch."""
        code = cls.read(root, names)
        older_code.add_layout(code.files, root / LAYOUT_FILE)
        marks = (root / LEFT_BEHIND_FILE).read_text().split() if (root / LEFT_BEHIND_FILE).exists() else []
        return replace(code, destination=Destination.at(root.parent), left_behind=tuple(marks))

    @property
    def layout(self) -> Places:
        return Places(**json.loads(self.files.get(LAYOUT_FILE, "{}")))

    @property
    def copied(self) -> dict[str, bytes]:
        """The files as the code sees them."""
        return {name: data for name, data in self.files.items() if name != LAYOUT_FILE}

    @property
    def digests(self) -> dict[str, str]:
        return {name: hashlib.sha256(data).hexdigest() for name, data in self.files.items()}

    def write(self, root: Path) -> None:
        if self.files:
            folder.write_files(root, {LAYOUT_FILE: b"{}", **self.files}, self.layout)
        if self.left_behind:
            (root / LEFT_BEHIND_FILE).write_text("\n".join(self.left_behind))

    def activate(self) -> None:
        """Make these the files that this process imports from."""
        active = folder.active()
        if active and active.source == self and active.root.is_dir():
            return
        folder.switch_to(self._temporary_copy() if self.files else None)

    def _temporary_copy(self) -> Folder:
        """It lasts as long as anything refers to it. What the code writes there is kept in the run."""
        scratch = Scratch()
        copy = Folder(scratch.path.resolve() / "code", self.copied, self.layout)
        copy.source = self
        copy.outputs = Outputs(copy.root, self.destination) if self.destination else None
        copy.left_behind = LeftBehind(copy.root, self.left_behind)
        weakref.finalize(copy, _remove, scratch, copy.outputs, os.getpid())
        return copy


def _remove(scratch: Scratch, outputs: Outputs | None, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's copy alone.
        with contextlib.closing(scratch):
            if outputs:
                outputs.save()


def _inside_the_copy(name: str) -> str:
    if os.path.isabs(name) or ".." in Path(name).parts:
        raise InputError(f"the run's list of files is damaged: {name} lies outside its copy.")
    return name
