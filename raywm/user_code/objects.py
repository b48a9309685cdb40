"""Classes, functions and values that were given in place of names, carried as one file.

They share the file so that they go on sharing classes and globals. `objects-1a2b3c4d.pkl:MyEnv` names one.
"""

import contextlib
import dataclasses
import dis
import functools
import hashlib
import io
import os
import pickle
import platform
import re
import sys
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium as gym

from raywm.upgrade import code as older_code
from raywm.user_code import variables
from raywm.user_code.generators import parts_of
from raywm.user_code.libraries import is_library
from raywm.user_code.mentions import Mentions

OBJECTS = re.compile(r"objects-[0-9a-f]{8}\.pkl")
_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS)(_|$)", re.IGNORECASE)
_PYTHON = ".".join(platform.python_version_tuple()[:2])


@dataclass(frozen=True)
class Parcel:
    file: str
    data: bytes


def pack_objects(objects: Mapping[str, Any]) -> Parcel:
    """The user's own modules go by value, as they are in memory, unless they hold something that cannot be pickled."""
    try:
        with _by_value(_own_modules()):
            return _pack(objects)
    except Exception:
        return _pack(objects)


def _pack(objects: Mapping[str, Any]) -> Parcel:
    survey = _Pickler()
    survey.dump(dict(objects))
    # A factory may call `gym.make` with an id that only this process has registered.
    specs = [own_spec(text) for text in sorted(survey.texts) if own_spec(text)]
    pickler = _Pickler()
    pickler.dump((dict(objects), specs))
    # The outer pickle can be read by any Python. It lists what the objects need.
    data = pickle.dumps((_PYTHON, (sorted(pickler.texts), sorted(pickler.modules)), pickler.buffer.getvalue()))
    _read(data, Path.cwd())  # What cannot be loaded again must show now.
    return Parcel(f"objects-{hashlib.sha256(data).hexdigest()[:8]}.pkl", data)


def mentions_of(parcel: bytes) -> Mentions:
    """What objects that were just packed say about files. Their texts include the literals in their code."""
    _, (texts, modules), _ = pickle.loads(parcel)
    return Mentions(texts, modules)


def can_carry(value: Any) -> bool:
    try:
        pack_objects({"value": value})
    except Exception:
        return False
    return True


def culprit(value: Any, seen: frozenset[int] = frozenset()) -> str | None:
    """The name of the innermost global, attribute or closed-over variable that keeps a value from being carried."""
    seen |= {id(value)}
    for name, part in parts_of(value):
        if id(part) not in seen and not can_carry(part):
            inner = culprit(part, seen)
            is_container = name in ("args", "keywords", "defaults", "func", "class") or isinstance(name, int)
            if inner or not (is_container or isinstance(part, type | types.FunctionType)):
                return inner or f"`{name}`"
    return None


def own_spec(env_id: str) -> Any:
    """The registration of an id that Gymnasium does not come with, and that a fresh process would therefore lack."""
    spec = gym.registry.get(env_id)
    if spec is None or spec.entry_point is None or is_stock(env_id) or env_id.startswith("Vizdoom"):
        return None
    creator: Any = spec.entry_point
    if isinstance(creator, str) and creator.partition(":")[0] in sys.modules:
        creator = gym.envs.registration.load_env_creator(creator)
    return dataclasses.replace(spec, entry_point=creator)


@functools.cache
def is_stock(env_id: str) -> bool:
    """Whether Gymnasium itself registers this id. The registry does not tell, as anyone may add to it."""
    return f'id="{env_id}"' in Path(gym.envs.__file__).read_text()


def _own_modules() -> list[types.ModuleType]:
    modules = [(name, module) for name, module in list(sys.modules.items()) if isinstance(module, types.ModuleType)]
    return [
        module
        for name, module in modules
        if str(vars(module).get("__file__")).endswith(".py") and module.__name__ == name and not is_library(name)
    ]


@contextlib.contextmanager
def _by_value(modules: list[types.ModuleType]) -> Iterator[None]:
    already = cloudpickle.list_registry_pickle_by_value()
    with contextlib.ExitStack() as stack:
        for module in modules:
            if module.__name__ not in already:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _is_secret(name: str, value: str) -> bool:
    """A short value or a plain word may be in the code for another reason."""
    is_word = value in name or bool(re.fullmatch("[a-z]{,15}", value))
    return bool(_SECRET_VARIABLE.search(name)) and len(value) >= 8 and not is_word


@dataclass(frozen=True)
class _Template:
    text: str  # It holds `${env:NAME}`.

    def __reduce__(self) -> Any:
        return variables.expand, (self.text,)


class _Pickler(cloudpickle.Pickler):
    """Notes what the objects refer to, and leaves environment variables to be read where the objects are loaded."""

    def __init__(self) -> None:
        self.buffer = io.BytesIO()
        super().__init__(self.buffer)
        self.texts: set[str] = set()
        self.modules: set[str] = set()
        self._environ = dict(os.environ)
        self._secrets = {value: name for name, value in self._environ.items() if _is_secret(name, value)}

    def persistent_id(self, value: Any) -> _Template | None:
        if type(value) is dict and len(value.keys() & self._environ.keys()) > max(3, len(self._environ) // 2):
            raise pickle.PicklingError("it holds a copy of os.environ, which the run would store")
        secret = next((each for each in self._secrets if each in value), None) if type(value) is str else None
        if secret:
            return _Template(value.replace(secret, f"${{env:{self._secrets[secret]}}}"))
        # The path of a module's source is no file that it needs.
        if issubclass(type(value), str | Path) and len(str(value)) < 300 and not str(value).endswith(".py"):
            self.texts.add(str(value))
        return None

    def reducer_override(self, value: Any) -> Any:
        for name in ("environ", "environb"):
            if value is getattr(os, name):
                return getattr, (os, name)
        reduced = super().reducer_override(value)
        if isinstance(value, types.ModuleType):
            by_value = value.__name__ in cloudpickle.list_registry_pickle_by_value()
            if not by_value and not is_library(value.__name__):
                self.modules.add(value.__name__)
        elif reduced is NotImplemented:
            if isinstance(value, type | types.FunctionType) and not is_library(value.__module__):
                self.modules.add(value.__module__)
        elif isinstance(value, types.FunctionType):
            imports = (each.argval for each in dis.get_instructions(value) if each.opname == "IMPORT_NAME")
            self.modules.update(filter(None, imports))
        elif isinstance(value, type) and reduced[0].__name__.startswith("_make_skeleton"):
            # Given a class's tracking id, loading would overwrite the caller's live class instead of making one.
            make, (*definition, _tracking_id, extra), *rest = reduced
            return make, (*definition, None, extra), *rest
        return reduced


def _read(data: bytes, home: Path) -> tuple[dict[str, Any], list[Any]]:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, saved: Any) -> Any:
            return older_code.carried_value(saved, home)

    python, _, objects = pickle.loads(data)
    if python != _PYTHON:
        raise pickle.UnpicklingError(f"they were saved by Python {python}, and no other version can run their code")
    return Unpickler(io.BytesIO(objects)).load()


def unpack_objects(data: bytes, home: Path) -> types.ModuleType:
    """The carried objects, as the attributes of a module."""
    objects, specs = _read(data, home)
    for spec in specs:
        gym.registry.setdefault(spec.id, spec)
    module = types.ModuleType("objects")
    vars(module).update(objects)
    return module
