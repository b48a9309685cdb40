"""The environments that this process has built. Only one kind is open at a time, as some allow one instance."""

import contextlib
import threading
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from raywm.user_code import folder
from raywm.worlds.real.make import go_headless, make_env
from raywm.worlds.settings import EnvSettings, TaskSettings


@dataclass
class Instances:
    env: EnvSettings
    tasks: TaskSettings | None
    render: bool
    files: folder.Folder | None = field(default_factory=folder.active)  # The copy that they are built from.
    envs: list[gym.Env] = field(default_factory=list)
    cache: dict[Any, Any] = field(default_factory=dict)  # Things derived from them, such as MuJoCo batches.
    opened: int = 0  # Counts the worlds opened on them, so that one can tell that another has used them since.

    def take(self, count: int) -> list[gym.Env]:
        while len(self.envs) < count:
            if self.render:
                go_headless()
            self.envs.append(make_env(self.env, self.tasks, self.render))
        return self.envs[:count]

    def serves(self, env: EnvSettings, tasks: TaskSettings | None, render: bool) -> bool:
        # The choice of simulator does not change the instances.
        same_env = self.env == env or self.env == env.model_copy(update={"simulator": self.env.simulator})
        return same_env and (self.tasks, self.render) == (tasks, render) and self.files is folder.active()

    def close(self) -> None:
        self.opened += 1
        self.cache.clear()
        while self.envs:
            with contextlib.suppress(Exception):  # A broken environment must not hide the error that broke it.
                self.envs.pop().close()


# By thread, because a worker that waits on a model server plays two blocks at once.
_open: dict[int, Instances] = {}


def instances(env: EnvSettings, tasks: TaskSettings | None = None, render: bool = False) -> Instances:
    thread = threading.get_ident()
    if thread in _open and not _open[thread].serves(env, tasks, render):
        _open.pop(thread).close()
    if thread not in _open:
        _open[thread] = Instances(env, tasks, render)
    return _open[thread]


# What outlives a job on environments of its own, by name: a label, and a thing to close.
kept: dict[str, tuple[Any, Any]] = {}


def release(name: str) -> None:
    if name in kept:
        kept.pop(name)[1].close()


def close_shared() -> None:
    """Close the instances that this thread's jobs share."""
    if threading.get_ident() in _open:
        _open.pop(threading.get_ident()).close()


def close_all() -> None:
    for name in list(kept):
        release(name)
    while _open:
        _open.popitem()[1].close()
