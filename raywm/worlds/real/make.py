"""Building a plain Gymnasium environment from its settings."""

import contextlib
import importlib
import importlib.util
import logging
import os
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from ctypes.util import find_library
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from raywm import user_code
from raywm.errors import InputError, RunError, missing_extra, nearest
from raywm.user_code import guards, variables
from raywm.user_code.generators import from_fixed_seed
from raywm.user_code.importing import rewind_generators
from raywm.user_code.objects import OBJECTS, is_stock
from raywm.worlds import ABSENT
from raywm.worlds.real import vector
from raywm.worlds.real.absent import Absent
from raywm.worlds.real.guarded import Guarded, layers
from raywm.worlds.real.mujoco import entry
from raywm.worlds.real.tasks import Tasks
from raywm.worlds.settings import EnvSettings, TaskSettings, WrapperSettings

Factory = Callable[..., Any]
# Environments that RLlib gave as Python objects, by the id that stands for them. Pools carry them to workers.
FACTORIES: dict[str, Factory] = {}


def is_gymnasiums_own(settings: EnvSettings) -> bool:
    """True if no code but Gymnasium's runs in this environment."""
    own_kwargs = OBJECTS.search(str([settings.kwargs, *(wrapper.kwargs for wrapper in settings.wrappers)]))
    return is_stock(settings.id) and all(":" not in wrapper.id for wrapper in settings.wrappers) and not own_kwargs


def make_env(settings: EnvSettings, tasks: TaskSettings | None = None, render: bool | str = False) -> gym.Env:
    """`render` is a render mode, or True for `rgb_array`. A curriculum's keywords take their last values."""
    settings = settings.at()
    render_mode = "rgb_array" if render is True else render or None
    with building(settings) as factory:
        with _blamed_on(settings, "env.id", settings.kwargs), warnings.catch_warnings(action="ignore"):
            env = _bare(settings, factory, render_mode)
        entry.set_time_limit(env, settings.max_steps)
        env = wrap(env, settings, settings.wrappers)
        if not is_gymnasiums_own(settings):
            env = Guarded(env, {"module": _module_of(settings.id), "factory": factory})
        return Tasks(env, tasks) if tasks else env


def wrap(env: gym.Env, settings: EnvSettings, wrappers: Iterable[WrapperSettings]) -> gym.Env:
    for wrapper in wrappers:
        with _blamed_on(settings, "env.wrappers", wrapper.kwargs):
            kind = _wrapper(wrapper.id)
            env = kind(env, **user_code.as_written(wrapper.kwargs, kind))
        if not isinstance(env, gym.Env):
            raise InputError(f"{wrapper.id} gave a {type(env).__name__}, not a gymnasium.Env.", "env.wrappers")
    return env


def time_limit(env: gym.Env) -> int | None:
    """The shortest limit, wherever it was applied: by a registration, a factory, `env.max_steps` or a wrapper."""
    limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, gym.wrappers.TimeLimit)]
    task = entry.mujoco_task(env)
    if task:
        limits.append(task.max_steps)
    return min(limits, default=getattr(env.unwrapped.spec, "max_episode_steps", None))


@contextlib.contextmanager
def building(settings: EnvSettings) -> Iterator[Factory | EnvSpec]:
    """Gives the environment's class, function or registration, to be called within the block.

    Every instance in every process then draws the same numbers in its constructor: those that the first would draw
    under plain Python, if the module seeds the generators itself.
    """
    with user_code.inside(), from_fixed_seed():
        with _blamed_on(settings, "env.id", {}), warnings.catch_warnings(action="ignore"):
            module = _module_of(settings.id)
            factory = _find(settings.id)
        if module:
            rewind_generators(module)
        yield factory


@contextlib.contextmanager
def _blamed_on(settings: EnvSettings, key: str, given: Mapping[str, Any]) -> Iterator[None]:
    try:
        with guards.watched():
            yield
    except (InputError, RunError):
        raise
    except gym.error.DependencyNotInstalled as error:
        if "Box2D" in str(error):
            raise missing_extra(settings.id, "box2d", key) from None
        raise InputError(str(error), key) from None
    except Exception as error:
        if _is_about_arguments(error, given):
            message = variables.hide(str(error).split(" was raised from")[0])
            raise InputError(message, "env.kwargs" if key == "env.id" else key) from None
        raise guards.refusal(f"{settings.id} could not be built", error, key) from error


def _is_about_arguments(error: Exception, given: Mapping[str, Any]) -> bool:
    """Whether a call did not fit its signature, as opposed to failing further in."""
    if not isinstance(error, TypeError):
        return False
    unexpected = re.search(r"unexpected keyword argument '(\w+)'", str(error))
    if unexpected:
        return unexpected[1] in given
    original = error.__context__ if " was raised from" in str(error) and error.__context__ else error
    raised_in = traceback.extract_tb(original.__traceback__)[-1].filename
    return "argument" in str(error) and raised_in in (__file__, vector.__file__, gym.envs.registration.__file__)


def _module_of(reference: str) -> ModuleType | None:
    where = reference.rpartition(":")[0]
    if where in ("", "retro") or reference in FACTORIES or entry.names_model(reference):
        return None
    return user_code.import_module(where, "env.id")


def _find(reference: str) -> Factory | EnvSpec:
    if reference in FACTORIES:
        return FACTORIES[reference]
    if reference == ABSENT:
        return Absent
    if entry.names_model(reference):
        _quiet_mujoco()
        return entry.robot_factory(reference)
    where, _, name = reference.rpartition(":")
    if where == "retro":
        return _retro(name)
    if name.endswith(".py"):
        raise InputError(f"name the class or factory too, as in {name}:MyEnv.", "env.id")
    is_attribute = all(part.isidentifier() for part in name.split("."))
    if OBJECTS.fullmatch(where) or (where and is_attribute and name not in gym.registry):
        return user_code.resolve(reference, "env.id")
    return gym.spec(_registered(name))


def _bare(settings: EnvSettings, factory: Factory | EnvSpec, render_mode: str | None) -> gym.Env:
    if isinstance(factory, EnvSpec):
        return _from_registration(settings, factory, render_mode)
    if not callable(factory):
        raise InputError(f"{settings.id} is a {type(factory).__name__}. Name a class or a function.", "env.id")
    env = _call(lambda **kwargs: vector.build(factory, kwargs), settings.kwargs, render_mode, factory)
    if not isinstance(env, gym.Env):
        old = any(kind.__module__.partition(".")[0] == "gym" for kind in type(env).__mro__)
        remedy = "It is written for the old Gym: import gymnasium instead." if old else "Derive it from gymnasium.Env."
        raise InputError(f"{settings.id} gave a {type(env).__name__}, not a gymnasium.Env. {remedy}", "env.id")
    for space in ("observation_space", "action_space"):
        if not isinstance(getattr(env, space, None), gym.Space):
            raise InputError(f"{settings.id} must set {space} to a gymnasium space.", "env.id")
    if not settings.max_steps:
        return env
    if not isinstance(env.unwrapped.spec, EnvSpec):
        # Gymnasium's tools read the time limit from the spec, and build further instances from it.
        env.unwrapped.spec = EnvSpec("Custom-v0", factory, kwargs=user_code.as_written(settings.kwargs, factory))
    return gym.wrappers.TimeLimit(env, settings.max_steps)


def _from_registration(settings: EnvSettings, spec: EnvSpec, render_mode: str | None) -> gym.Env:
    if "mujoco" in str(spec.entry_point):
        _quiet_mujoco()
    if spec.entry_point is None and spec.vector_entry_point:
        return _call(lambda **kwargs: vector.build(_vector_factory(spec), kwargs), settings.kwargs, render_mode)
    creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point

    def make(**kwargs: Any) -> gym.Env:
        return gym.make(spec, **{"max_episode_steps": settings.max_steps, "disable_env_checker": True, **kwargs})

    return _call(make, settings.kwargs, render_mode, creator)


def _vector_factory(spec: EnvSpec) -> Factory:
    return lambda num_envs, **kwargs: gym.make_vec(spec, num_envs, "vector_entry_point", **kwargs)


def _call(factory: Factory, kwargs: Mapping[str, Any], render_mode: str | None, callee: Any = None) -> Any:
    if not render_mode:
        return factory(**user_code.as_written(kwargs, callee or factory))
    try:
        return factory(**user_code.as_written(kwargs, callee or factory) | {"render_mode": render_mode})
    except TypeError as error:
        if not re.search("'render_mode'|takes no arguments", str(error)):
            raise
    # An environment that does not take the mode may render all the same.
    env = factory(**user_code.as_written(kwargs, callee or factory))
    if isinstance(env, gym.Env) and env.unwrapped.render_mode is None:
        env.unwrapped.render_mode = render_mode
    return env


def _retro(game: str) -> Callable[..., gym.Env]:
    if not importlib.util.find_spec("stable_retro"):
        raise missing_extra(game, "retro", "env.id")
    import stable_retro

    try:
        stable_retro.data.get_romfile_path(game)
    except FileNotFoundError:
        games = stable_retro.data.list_games()
        hint = "Import one: python -m stable_retro.import FOLDER" if game in games else nearest(game, games)
        raise InputError(f"no ROM for {game}. {hint}".strip(), "env.id") from None
    return lambda **kwargs: stable_retro.make(game, **{"render_mode": None, **kwargs})


def _registered(name: str) -> str:
    if name.lower().startswith("vizdoom"):
        if not importlib.util.find_spec("vizdoom"):
            raise missing_extra(name, "doom", "env.id")
        importlib.import_module("vizdoom.gymnasium_wrapper")
    stem = re.sub(r"-v\d+$", "", name)
    if re.search(r"-v[0-3]$", name) and "mujoco" in str(getattr(gym.registry.get(f"{stem}-v5"), "entry_point", "")):
        raise InputError(f"{name} needed mujoco-py and is gone from Gymnasium. Use {stem}-v5.", "env.id")
    if name not in gym.registry:
        newest = {re.sub(r"-v\d+$", "", each): each for each in sorted(gym.registry)}
        hint = nearest(name, newest.values()) or "For your own, write my_env.py:MyEnv or package.module:Id-v0."
        raise InputError(f"there is no environment {name}. {hint}", "env.id")
    return name


def _wrapper(name: str) -> Callable[..., gym.Env]:
    if ":" in name:
        return user_code.resolve(name, "env.wrappers")
    if name not in gym.wrappers.__all__:
        raise InputError(f"gymnasium.wrappers has no {name}. {nearest(name, gym.wrappers.__all__)}", "env.wrappers")
    return getattr(gym.wrappers, name)


def _quiet_mujoco() -> None:
    """MuJoCo prints its warnings, and also writes them to a file in the working folder."""
    import mujoco

    mujoco.set_mju_user_warning(logging.getLogger("raywm.mujoco").debug)


def go_headless() -> None:
    """Choose back ends that need no display. MuJoCo reads its choice when it is first imported."""
    if sys.platform == "linux" and not os.environ.get("DISPLAY") and not os.environ.get("WAYLAND_DISPLAY"):
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        if find_library("OSMesa"):
            os.environ.setdefault("MUJOCO_GL", "osmesa")
        elif find_library("EGL"):
            os.environ.setdefault("MUJOCO_GL", "egl")
