"""The check before training: a few random episodes, played from the user's folder and again from the run's copy.

The first play shows which files the environment uses, and what would otherwise go wrong in the middle of a run.
The second shows that the copy is enough.
"""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import gymnasium as gym

from raywm.errors import InputError
from raywm.user_code import Code
from raywm.user_code.gathering import Gathering, Seen, Sources, starting_point
from raywm.user_code.objects import OBJECTS
from raywm.worlds.real import instances
from raywm.worlds.real.make import building, is_gymnasiums_own
from raywm.worlds.real.rehearsal.faults import OWN_NORMALISER
from raywm.worlds.real.rehearsal.plays import EPISODE_SECONDS, Play, Stage
from raywm.worlds.settings import EnvSettings, TaskSettings

Envs = Sequence[tuple[EnvSettings, TaskSettings | None]]

VARIANTS = 3  # Environments that differ only in numbers are played until this many in a row use no new file.
MAX_NAMED = 12  # A longer list of files is given by folder and count.
_LIST_IT = "List the files or folders that it needs in env.files, or give them absolute paths that every node has."
_UNSEEDED = (
    "Draw from self.np_random, not from the clock, the system's entropy or a generator made with no seed. "
    "Until then the check cannot tell whether the run's copy lacks a file, so list all that are needed in env.files."
)
_LEFT_OVER = (
    "Something is left over from earlier episodes, such as a curriculum's count, which each worker and each resume "
    "starts anew: have reset() decide everything from the seed."
)


@dataclass
class Findings:
    code: Code | None = None  # The files to train with, which may be other than were given.
    notes: list[str] = field(default_factory=list)
    truncated_at: int | None = None  # The environment's own time limit, if it is below any that raywm can see.
    step_seconds: float | None = None  # What a step of the first environment took, if it was played.


def rehearse(envs: Envs, code: Code, deadline: float, for_training: bool = True) -> Findings:
    """Raises InputError for an environment whose copy is not enough, or that cannot be trained `for_training`."""
    instances.close_all()
    plays: list[tuple[Stage, Play]] = []
    fruitless: Counter[str] = Counter()
    seen = Seen()
    for env, tasks in envs:
        if env.is_absent:
            continue
        stage = Stage(env, tasks, deadline + 2 * EPISODE_SECONDS[0])
        texts = [value for value in env.kwargs.values() if type(value) not in (int, float)]
        kind = repr((env.id, texts, env.wrappers, env.max_steps))
        if fruitless[kind] == VARIANTS or _is_known_to_work(env) or any(stage == other for other, _ in plays):
            continue
        code, play = _explore(stage, code)
        if play.refusal and for_training:
            raise play.refusal
        plays.append((stage, play))
        fruitless[kind] = fruitless[kind] + 1 if play.seen.used <= seen.used else 0
        seen |= play.seen
    gathering = Gathering(code.sources, seen) if code.sources else None
    if gathering:
        _refuse_what_is_missing(gathering, any(play.finds_more for _, play in plays))
        code = replace(Code.of(gathering), left_behind=gathering.left_behind())
    found = Findings(code, _notes_on_files(gathering) if gathering else [])
    for stage, play in plays:
        notes = [*play.notes, *_cut_short(stage, play), *_compare(stage, play, code, gathering, for_training)]
        found.notes += [note for note in notes if note not in found.notes]
    if plays and plays[0][0].env == envs[0][0]:
        _measure(plays[0][1], found)
    return found


def _is_known_to_work(env: EnvSettings) -> bool:
    """One of Gymnasium's own, as it comes and with a time limit."""
    if not is_gymnasiums_own(env) or env.wrappers or env.kwargs:
        return False
    return bool(env.max_steps or (env.id in gym.registry and gym.spec(env.id).max_episode_steps))


def _explore(stage: Stage, code: Code) -> tuple[Code, Play]:
    """The first play also settles where relative paths start, which the code that is given back knows."""
    code.activate()
    # The libraries that the environment imports are loaded before the forks, so that they are loaded only once.
    with contextlib.suppress(InputError), building(stage.env):
        pass
    if code.sources is None:
        return code, stage.play(code)
    gathering = Gathering(code.sources, Seen())
    play = stage.play(gathering)
    working = starting_point([gathering.working, *code.sources.working_folders], play.seen.relative, os.path.exists)
    sources = replace(code.sources, working_folders=[working])
    if working != gathering.working:
        play = stage.play(Gathering(sources, Seen()))
    return replace(code, sources=sources), play


def _refuse_what_is_missing(gathering: Gathering, finds_more: bool) -> None:
    for path in sorted(gathering.seen.opened & gathering.left_out.keys()):
        raise InputError(
            f"the environment opens {_names([path], gathering.sources)}, which is not copied into a run because "
            f"{gathering.left_out[path]}. Give it an absolute path, pass its value as ${{env:NAME}} in env.kwargs, "
            "or list it in env.files to have it copied.",
            "env.files",
        )
    if finds_more:
        names = _names([path for path in gathering.files if path.suffix != ".py"], gathering.sources)
        message = f"the environment was still opening new files when the check ended (so far {names})"
        raise InputError(f"{message}, so the run's copy would lack some. {_LIST_IT}", "env.files")


def _notes_on_files(gathering: Gathering) -> list[str]:
    sources = gathering.sources
    notes = []
    data = [path for path in gathering.files if path.suffix != ".py" and not OBJECTS.fullmatch(path.name)]
    if data:
        notes.append(f"Data files that are copied into the run: {_names(data, sources)}.")
    if gathering.working != gathering.home:
        notes.append(f"The environment's relative paths start at {gathering.working}.")
    return notes + _doubts(gathering)


def _doubts(gathering: Gathering) -> list[str]:
    """What the environment may want, and does not get."""
    sources = gathering.sources
    doubts = []
    for reason in dict.fromkeys(gathering.left_out.values()):
        names = _names([path for path, its in gathering.left_out.items() if its == reason], sources)
        doubts.append(f"Not copied, as {reason}: {names}. If it is needed, list it in env.files.")
    if gathering.seen.listed & gathering.code_folders and not sources.patterns:
        doubts.append(
            "The environment lists a folder that holds its code. Of that, only what it opened is copied: "
            "list anything else that it needs in env.files."
        )
    return doubts


def _names(paths: Iterable[Path], sources: Sources) -> str:
    names = sorted(os.path.relpath(path, sources.home) for path in paths)
    if len(names) <= MAX_NAMED:
        return ", ".join(names)
    counts = Counter(os.path.dirname(name) or "." for name in names)
    listed = [name for name in names if counts[os.path.dirname(name) or "."] <= MAX_NAMED // 2]
    listed += [f"{count:,} in {folder}/" for folder, count in counts.items() if count > MAX_NAMED // 2]
    rest = f" and more, {len(names):,} in all" if len(listed) > 2 * MAX_NAMED else ""
    return ", ".join(listed[: 2 * MAX_NAMED]) + rest


def _cut_short(stage: Stage, play: Play) -> list[str]:
    if not play.failure:
        return []
    cause = play.failure.strip().splitlines()[-1]
    return [
        f"Warning: {stage.env.id} did not get through the check's random episodes ({cause}), so the check cannot "
        "tell whether the run's copy lacks a file. List all that it needs in env.files."
    ]


def _compare(stage: Stage, play: Play, code: Code, gathering: Gathering | None, for_training: bool) -> list[str]:
    """Play the same episodes from the copy, and give the warnings that follow."""
    if not play.traces or (is_gymnasiums_own(stage.env) and not code.files and not play.left_over):
        return []
    copy = stage.play(code, play)
    if copy.failure:
        copy = stage.play(code, play)  # A simulator that fails now and then says nothing about the files.
    doubts = _doubts(gathering) if gathering else []
    if copy.failure:
        message = f"{stage.env.id} runs in its own folder, but not in the run's copy:\n{copy.failure}\n{_LIST_IT}"
        raise InputError("\n".join([message, *doubts]), "env.files")
    if difference := play.difference(copy):
        # Only an environment that repeats itself in each place can show that the places differ.
        is_repeatable = not play.difference(stage.play(gathering or code, play))
        if doubts or (gathering and is_repeatable and not copy.difference(stage.play(code, play))):
            message = f"{stage.env.id} plays differently in the run's copy than in its own folder, {difference}."
            raise InputError("\n".join([f"{message} {_LIST_IT}", *doubts]), "env.files")
        return [_unrepeatable(f"in two instances differed {difference}", _UNSEEDED)]
    if play.drifting_wrapper and for_training:
        message = f"{play.drifting_wrapper} keeps statistics from one episode to the next. {OWN_NORMALISER}"
        raise InputError(message, "env")
    return [_unrepeatable(f"in one instance differed {play.left_over}", _LEFT_OVER)] if play.left_over else []


def _unrepeatable(difference: str, remedy: str) -> str:
    return (
        f"Warning: the seed does not decide an episode. With the same seed and actions, two episodes {difference}, "
        f"so runs and scores cannot be repeated. {remedy}"
    )


def _measure(play: Play, found: Findings) -> None:
    whole = play.traces[: len(EPISODE_SECONDS)]
    found.truncated_at = play.truncated_at
    found.step_seconds = sum(trace.seconds for trace in whole) / sum(trace.steps for trace in whole) if whole else None
