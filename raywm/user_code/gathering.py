"""Which of the user's files a run holds: those that are imported, named exactly, seen in use or listed in env.files."""

import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.machinery import all_suffixes
from pathlib import Path

from raywm.errors import InputError
from raywm.user_code import mentions, scratch
from raywm.user_code.folder import Places, normal
from raywm.user_code.left_behind import mark
from raywm.user_code.libraries import RESERVED
from raywm.user_code.objects import mentions_of

MAX_BYTES = 256 * 2**20
MARKED_FILES = 10_000  # A run knows of this many files that it lacks, the nearest first.
_SECRET_NAME = re.compile(
    r"(^|[._-])(credentials?|secrets?|passw(or)?ds?|token|api[_-]?keys?)(\.(txt|csv|json|ya?ml|toml|ini|cfg))?$"
    r"|^id_(rsa|dsa|ecdsa|ed25519)|^(credentials|secrets|client_secret)[._-]"
    r"|^\.(env(\..*)?|envrc|netrc|pgpass|pypirc|npmrc|ssh|aws|kube|gnupg)$|\.(env|pem|key|p12|pfx)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Sources:
    """What the settings say of the user's files."""

    home: Path  # The experiment's folder.
    texts: list[str]  # Each may be a path, `file.py:Name` or `module:Name`. The environment's id is the first.
    patterns: list[str]  # `env.files`.
    made: Mapping[str, bytes]  # Files that exist only in memory.
    import_folders: list[Path]
    working_folders: list[Path]  # Where the code's relative paths may start, most likely first.


@dataclass
class Seen:
    """What the code did when it ran in the user's folder."""

    used: set[Path] = field(default_factory=set)  # Files and folders that it opened, found or asked about.
    opened: set[Path] = field(default_factory=set)
    written: set[Path] = field(default_factory=set)
    listed: set[Path] = field(default_factory=set)
    searched: set[Path] = field(default_factory=set)  # Folders that a glob pattern went through.
    relative: set[str] = field(default_factory=set)  # The relative paths at which it looked for something.

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(**{name: mine | getattr(other, name) for name, mine in vars(self).items()})


def entries(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if name != "__pycache__"]
    except OSError:
        return []


def files_under(folders: Iterable[Path], most: int = sys.maxsize) -> Iterator[Path]:
    """The nearest first, without hidden files, virtual environments, runs, and folders that would pass `most`."""
    waiting = deque(folders)
    visited = set()
    while waiting and most:
        folder = waiting.popleft()
        paths = [path for path in entries(folder) if not path.name.startswith(".")]
        if os.path.realpath(folder) in visited or len(paths) > most:
            continue
        visited.add(os.path.realpath(folder))
        most -= len(paths)
        yield from filter(os.path.isfile, paths)
        waiting.extend(path for path in paths if os.path.isdir(path) and not _is_clutter(path))


def _is_clutter(folder: Path) -> bool:
    is_run = os.path.isfile(folder / "run.json") and os.path.isdir(folder / "trials")
    is_scratch = folder.name.startswith(scratch.PREFIX)  # The check's own has links to the whole machine.
    return is_run or is_scratch or folder.name == "node_modules" or os.path.isfile(folder / "pyvenv.cfg")


def package_parent(folder: Path) -> Path:
    """The folder from which the package that holds `folder` is imported, or `folder` if it is in none."""
    while os.path.isfile(folder / "__init__.py") and folder != folder.parent:
        folder = folder.parent
    return folder


def starting_point(candidates: Iterable[Path], paths: Iterable[str], leads: Callable[[Path], bool]) -> Path:
    """The first of the folders from which most of these relative paths lead somewhere."""
    paths = list(paths)
    return max(candidates, key=lambda folder: sum(leads(folder / path) for path in paths))


def _is_path(text: str) -> bool:
    """A bare word, such as the key "credentials", does not name a file."""
    return len(text) < 300 and text.isprintable() and not os.path.isabs(text) and bool(re.search(r"[./]\w", text))


class Gathering:
    """Files by their absolute paths. Adding one also adds the modules that it imports and the files that it names."""

    def __init__(self, sources: Sources, seen: Seen) -> None:
        self.home = sources.home
        self.files = {self.home / name: data for name, data in sources.made.items()}
        self.folders = set(filter(os.path.isdir, seen.used | {path.parent for path in seen.written}))
        self.left_out: dict[Path, str] = {}  # Files that the code may want, each with the reason why it is not taken.
        self.sources = sources
        self.seen = seen
        self._bytes = 0
        self._used_folders: set[Path] = set()
        self._named: list[tuple[str, Path]] = []  # Each path that a module spells out, with that module's folder.
        self._outputs = seen.written - seen.used
        self._picked_from: set[Path] = set()  # Folders of which env.files says what is needed.
        for data in sources.made.values():
            self._follow(mentions_of(data), self.home)
        for text in sources.texts:
            self._add_reference(text, self.home)
        paths = [text for text in (*sources.texts, *dict(self._named)) if _is_path(text)]
        self.working = starting_point(sources.working_folders, paths, os.path.isfile)
        for pattern in sources.patterns:
            self._add_pattern(pattern)
        for text in sources.texts:
            for path in self._files_named(text):
                self._add_unless_secret(path)
        for path in sorted(filter(os.path.isfile, seen.used)):
            self._add_unless_secret(path)
        for text, beside in self._named:  # It grows on the way.
            for path in self._files_named(text, beside):
                if self._has_room(path) and os.access(path, os.R_OK):
                    self._add_unless_secret(path)
                else:
                    self.left_out[path] = "it is too large or cannot be read"

    @property
    def top(self) -> Path:
        """The copy starts at the nearest folder that holds everything, so that paths with `..` work in it."""
        parents = {path.parent for path in self.files}
        top = Path(os.path.commonpath([self.home, self.working, *self._used_folders, *self._needed_folders, *parents]))
        while top / "__init__.py" in self.files and top != self.home:
            top = top.parent
        return top

    @property
    def code_folders(self) -> set[Path]:
        """Those that hold the experiment or a module, at any depth."""
        modules = [path for path in self.files if path.suffix == ".py"]
        return {self.home, self.working}.union(*(path.parents for path in (self.home, self.working, *modules)))

    @property
    def _needed_folders(self) -> set[Path]:
        return self.folders - self.code_folders - {folder for path in self.files for folder in path.parents}

    @property
    def places(self) -> Places:
        home, working = self.relative([self.home, self.working])
        imports = [each for each in self.sources.import_folders if each in self._used_folders - {self.home}]
        return Places(home, working, self.relative(imports), self.relative(sorted(self._needed_folders)))

    @property
    def by_name(self) -> dict[str, bytes]:
        return dict(zip(self.relative(self.files), self.files.values(), strict=True))

    def relative(self, paths: Iterable[Path]) -> list[str]:
        top = self.top
        return [os.path.relpath(path, top) for path in paths]

    def nearby(self, most: int) -> list[Path]:
        """The files that the code is most likely to use, beside those that are gathered."""
        folders = dict.fromkeys([self.working, self.home, *(path.parent for path in self.files)])
        return [path for path in files_under(folders, most) if path not in self.files]

    def left_behind(self) -> tuple[str, ...]:
        """The marks of the files nearby that the code was not seen to do without, and of their folders."""
        files = set(self.nearby(MARKED_FILES) if self.files else ()) - self.seen.written - self.seen.used
        folders = {folder for path in files for folder in path.parents}
        folders -= self.seen.listed | self.seen.searched | self._picked_from
        names = [*self.relative(files), *(f"{name}/" for name in self.relative(folders))]
        return tuple(sorted(mark(name) for name in names if not name.startswith("../")))

    def _has_room(self, path: Path) -> bool:
        return path in self.files or self._bytes + path.stat().st_size <= MAX_BYTES

    def _add_unless_secret(self, path: Path) -> None:
        if path in self.files:
            return
        if path.suffix != ".py" and looks_secret(path, self.home):
            self.left_out[path] = "it looks like a credential"
        else:
            self._add(path)

    def _add(self, path: Path, is_asset: bool = False) -> None:
        path = normal(path)
        if path in self.files:
            return
        if not self._has_room(path):
            raise InputError(
                f"with {os.path.relpath(path, self.home)}, the environment's files pass {MAX_BYTES >> 20} MiB, the "
                "most that is sent to workers. Keep large data at an absolute path that exists on every node.",
                "env.files",
            )
        try:
            self.files[path] = path.read_bytes()
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}.", "env.files") from None
        self._bytes += len(self.files[path])
        if path.suffix == ".py":
            self._follow(mentions.in_python(self.files[path]), path.parent)
            # Importing a module of a package runs the package's `__init__.py` first.
            package = (path.parents[1] if path.stem == "__init__" else path.parent) / "__init__.py"
            if not self.home.is_relative_to(package.parent) and os.path.isfile(package):
                self._add(package)
        elif path.suffix.lower() in mentions.XML_SUFFIXES and not is_asset:
            for asset in mentions.in_model(path):
                self._add(asset, is_asset=True)

    def _follow(self, found: mentions.Mentions, beside: Path) -> None:
        for name in dict.fromkeys(found.modules):
            self._add_module(name, beside)
        for text in dict.fromkeys(found.texts):
            self._add_reference(text, beside)
            if _is_path(text):
                self._named.append((text, beside))

    def _files_named(self, text: str, *beside: Path) -> Iterator[Path]:
        if os.path.isabs(text) or not text.isprintable():
            return
        for path in dict.fromkeys(normal(folder / text) for folder in (self.home, self.working, *beside)):
            if os.path.isfile(path) and path not in self._outputs:
                yield path
            elif "/" in text and ".." not in text and os.path.isdir(path.parent):
                self.folders.add(path.parent)  # The code may write there, as in `open("logs/run.txt", "w")`.

    def _add_pattern(self, pattern: str) -> None:
        """An entry of `env.files`."""
        relative = not os.path.isabs(pattern) and pattern.strip("./")
        found = sorted(self.home.glob(pattern)) if relative else []
        if not found:
            raise InputError(f"{pattern!r} matches nothing inside {self.home}.", "env.files")
        for path in found:
            for file in files_under([path]) if path.is_dir() else [path]:
                self._add(file)
                self._picked_from |= {normal(file).parent} | (set(normal(file).parents) - {self.home})
            if path.is_dir():
                self.folders.add(normal(path))

    def _add_reference(self, text: str, beside: Path) -> None:
        """The module of `file.py:Name` or `module:Name`."""
        where, _, name = text.rpartition(":")
        if not re.fullmatch(r"\w[\w./-]*", name) or os.path.isabs(where):
            return
        if where.endswith(".py"):
            if os.path.isfile(self.home / where):
                self._add(self.home / where)
        elif all(part.isidentifier() for part in where.split(".")):
            self._add_module(where, beside)

    def _add_module(self, name: str, beside: Path) -> None:
        plain = name.lstrip(".")
        dots = len(name) - len(plain)
        if dots:
            folders = [beside, *beside.parents][dots - 1 : dots]
        elif plain.partition(".")[0] in RESERVED:
            return
        else:
            folders = [*self.sources.import_folders, beside, package_parent(beside)]
        for folder in folders:
            files = list(_module_files(folder, plain.split(".") if plain else ["__init__"]))
            for file in files:
                self._used_folders.add(folder)
                self._add(file)
            if files:
                return


def _module_files(folder: Path, parts: list[str]) -> Iterator[Path]:
    """What importing a dotted name from `folder` runs: the `__init__.py` of each package, and the module."""
    for part in parts:
        candidates = [folder / part / "__init__.py", *(folder / (part + suffix) for suffix in all_suffixes())]
        yield from [path for path in candidates if os.path.isfile(path)][:1]
        folder /= part


def looks_secret(path: Path, home: Path) -> bool:
    if any(map(_SECRET_NAME.search, Path(os.path.relpath(path, home)).parts)):
        return True
    try:
        with path.open("rb") as file:
            return b"PRIVATE KEY-----" in file.read(2**16)
    except OSError:
        return False
