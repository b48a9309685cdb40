"""One instance of an environment, played in a process of its own from the user's folder or from a copy."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path

from raywm.errors import InputError
from raywm.user_code import Code, folder, guards, variables
from raywm.user_code.gathering import Gathering, Seen, entries
from raywm.user_code.libraries import is_library
from raywm.user_code.scratch import Scratch
from raywm.worlds.real.make import make_env, time_limit
from raywm.worlds.real.rehearsal import faults
from raywm.worlds.real.rehearsal.child import last_report
from raywm.worlds.real.rehearsal.observer import Observer
from raywm.worlds.real.rehearsal.traces import Player, Trace
from raywm.worlds.real.rehearsal.view import View
from raywm.worlds.settings import EnvSettings, TaskSettings

SEED = 2**20
EPISODE_STEPS = 5000
EPISODE_SECONDS = (1.0, 0.2)  # A longer episode is played only as far as it got by then.
RESETS = 50  # Episodes of one step show which files the resets pick.
FEWEST_RESETS = 3
RESET_SECONDS = 0.3
SEARCH_SECONDS = 2  # Resets go on for this long while they still find new files.


@dataclass
class Play:
    traces: list[Trace] = field(default_factory=list)
    failure: str | None = "it hung or ended its process"  # Why it did not get through.
    refusal: Exception | None = None
    seen: Seen = field(default_factory=Seen)
    finds_more: bool = False  # Its last resets still opened files that none before them had.
    notes: list[str] = field(default_factory=list)
    truncated_at: int | None = None
    left_over: str | None = None  # Where the instance came to differ from its first episode.
    drifting_wrapper: str | None = None

    def difference(self, other: "Play") -> str | None:
        return next(filter(None, map(Trace.difference, self.traces, other.traces)), None)


@dataclass(frozen=True)
class Stage:
    env: EnvSettings
    tasks: TaskSettings | None
    patience: float

    def play(self, files: Gathering | Code, earlier: Play | None = None) -> Play:
        """Explore, or repeat an earlier play: from the user's folder if `files` is a gathering, else from a copy."""
        with contextlib.closing(Scratch()) as scratch, contextlib.ExitStack() as stack:
            # Leaving a copy looks at every module, which in the child would copy most of this process's memory.
            stack.callback(folder.switch_to, folder.active())
            folder.switch_to(None)
            work = functools.partial(self._in_child, scratch.path.resolve() / "root", files, earlier)
            return last_report(work, Play(), self.patience)

    def _in_child(
        self, root: Path, files: Gathering | Code, earlier: Play | None, report: Callable[[Play | None], None]
    ) -> None:
        play = Play()
        observe = _move_in(root, files)

        def look() -> set[Path]:
            """Report how far the play has got, and give the files that it has used and that were not yet gathered."""
            play.seen = observe()
            report(play)
            return set(filter(os.path.isfile, play.seen.used.difference(files.files)))

        try:
            with folder.inside(), contextlib.closing(make_env(self.env, self.tasks)) as env:
                player = Player(env, on_episode=lambda: report(None))
                if earlier:
                    play.traces = [player.replay(trace) for trace in earlier.traces]
                else:
                    self._explore(player, play, look)
                play.failure = None
                report(play)
        except InputError as error:
            play.refusal = variables.hidden_in(error)
            play.failure = str(play.refusal)
        except Exception as error:
            play.failure = guards.explain(error)
            if guards.misses_file(error):
                play.refusal = guards.refusal(f"{self.env.id} failed in its first episodes", error, "env.id")
        look()

    def _explore(self, player: Player, play: Play, look: Callable[[], set[Path]]) -> None:
        for seconds in EPISODE_SECONDS:
            look()
            play.traces.append(player.play(SEED + 4 * len(play.traces), EPISODE_STEPS, seconds))
        first, other = play.traces
        limit = time_limit(player.env)
        if first.truncated_at != limit and (other.truncated_at == first.truncated_at or not other.ended):
            play.truncated_at = first.truncated_at
        play.notes = faults.other_limit(self.env, play.truncated_at or limit) + faults.fixed_actions(player.env)
        play.finds_more = _resets_find_more(player, play.traces, look)
        faults.refuse_normalisers(player.env)
        if not (first.ended or other.ended or limit):
            faults.require_ending(player, SEED, self.env.id)
        play.left_over = faults.left_over(player, first)
        if play.left_over:
            play.drifting_wrapper = faults.drifting_wrapper(player.env, SEED)


def _resets_find_more(player: Player, traces: list[Trace], look: Callable[[], set[Path]]) -> bool:
    """Rounds of short episodes, each as long as all before it, until one finds no new file or the time is up."""
    began = time.monotonic()
    known = look()
    for index in range(RESETS):
        if index < FEWEST_RESETS or time.monotonic() - began < RESET_SECONDS:
            traces.append(player.play(SEED + 4 * len(traces), 1))
    found = look()
    while found != known:
        for _ in range(len(traces)):
            traces.append(player.play(SEED + 4 * len(traces), 1))
        known, found = found, look()
        if time.monotonic() - began > SEARCH_SECONDS:
            break
    return found != known


def _move_in(root: Path, files: Gathering | Code) -> Callable[[], Seen]:
    """Have this process import the user's modules anew, as a worker would. Gives a way to ask what they have used."""
    if isinstance(files, Code):
        _forget_modules(files.sources.import_folders if files.sources else [])
        folder.switch_to(folder.Folder(root, files.copied, files.layout) if files.files else None)
        return Seen
    _forget_modules(files.sources.import_folders)
    view = View(root, files)
    folder.switch_to(view.folder)
    return Observer(view, files).seen


def _forget_modules(folders: list[Path]) -> None:
    """The caller may have imported the originals, which would stand in for any that the copy lacks."""
    names = {path.name.partition(".")[0] for each in folders for path in entries(each)}
    for package in filterfalse(is_library, names & sys.modules.keys()):
        for name in [name for name in sys.modules if f"{name}.".startswith(f"{package}.") and not is_library(name)]:
            del sys.modules[name]
