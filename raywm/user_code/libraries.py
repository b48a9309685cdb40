"""Telling installed libraries, which every node has, from the user's own code, which must be carried."""

import functools
import os
import re
import site
import sys
import sysconfig
import traceback
from importlib.machinery import PathFinder

# raywm imports these as it goes, so no file of the user's may stand in for one.
RESERVED = sys.stdlib_module_names | {
    *("raywm", "ray", "numpy", "scipy", "torch", "gymnasium", "mujoco", "cma", "pyarrow", "pydantic", "yaml"),
    *("cloudpickle", "optuna", "matplotlib", "imageio", "onnx", "cv2", "pygame", "wandb", "mlflow"),
}
# These look around for their own ends.
IMPORTING = re.compile(r"importlib|pkg_resources|/(linecache|inspect|user_code/(importing|outputs))\.py:")
_RAYWM = os.path.dirname(os.path.dirname(__file__)) + "/"


@functools.cache
def _library_folders() -> tuple[str, ...]:
    return sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()


def is_library_file(path: str) -> bool:
    return path.startswith(_library_folders())


def is_users_file(path: str) -> bool:
    return not path.startswith((_RAYWM, "<frozen")) and not is_library_file(path)


def came_through(functions: re.Pattern[str]) -> bool:
    """Whether the call at hand has passed one of these, given as `file:name`, since it left the user's code."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if is_users_file(frame.f_code.co_filename):
            return False
        if functions.search(f"{frame.f_code.co_filename}:{frame.f_code.co_name}"):
            return True
    return False


def is_library(module_name: str | None) -> bool:
    """Whether a module that is loaded in this process came with Python or was installed."""
    if not module_name or module_name == "__main__":
        return False
    if module_name.partition(".")[0] in RESERVED:
        return True
    return is_library_file(getattr(sys.modules.get(module_name), "__file__", None) or "")


def is_installed(top_name: str) -> bool:
    return top_name in RESERVED or PathFinder.find_spec(top_name, list(_library_folders())) is not None
