"""Loading an MJCF model, and finding its parts."""

import contextlib
import copy
import logging
import os
from collections.abc import Iterator
from typing import TypeAlias

import mujoco

from raywm.errors import InputError, nearest

ModelSource: TypeAlias = str | os.PathLike[str] | mujoco.MjModel | mujoco.MjSpec
KEY = "env.id"


def load_model(source: ModelSource) -> mujoco.MjModel:
    """From a path, MJCF text, a spec, or a model, which is copied because tasks change its fields."""
    with loading():
        if isinstance(source, mujoco.MjModel):
            return copy.copy(source)
        if isinstance(source, mujoco.MjSpec):
            return source.compile()
        if is_mjcf_text(source):
            return mujoco.MjModel.from_xml_string(source)
        return mujoco.MjModel.from_xml_path(os.fspath(source))


@contextlib.contextmanager
def loading() -> Iterator[None]:
    # MuJoCo would print its warnings, and also write them to a file in the working folder.
    mujoco.set_mju_user_warning(logging.getLogger("raywm.mujoco").debug)
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"MuJoCo cannot load the model: {str(error).strip()}", KEY) from None


def is_mjcf_text(source: object) -> bool:
    return isinstance(source, str) and source.lstrip().startswith("<")


def find(model: mujoco.MjModel, kind: str, name: str, key: str = KEY) -> int:
    """The index of a named body, site, geom, joint, sensor, camera or key."""
    view = getattr(model, kind)
    try:
        return view(name).id
    except KeyError:
        count = getattr(model, {"joint": "njnt", "camera": "ncam"}.get(kind, f"n{kind}"))
        names = filter(None, (view(index).name for index in range(count)))
        raise InputError(f"the model has no {kind} {name!r}. {nearest(name, names)}".strip(), key) from None


def home_keyframe(model: mujoco.MjModel) -> int | None:
    key = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_KEY, "home")
    return key if key >= 0 else None


def name_of(model: mujoco.MjModel, kind: str, index: int) -> str:
    return getattr(model, kind)(int(index)).name or f"{kind} {index}"
