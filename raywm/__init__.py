"""A distributed population trainer for reinforcement learning. Importing it loads neither Ray nor torch."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "launch": "api",
    "resume": "api",
    "minimize": "minimizing",
    "open_minimum": "minimum",
    "Minimum": "minimum",
    "open_run": "results",
    "Run": "results",
    "make_env": "runs.environment",
    "load_policy": "policies.policy",
    "Policy": "policies.policy",
    "load_model": "runs.learned.loading",
    "VectorModel": "runs.learned.vectors",
    "FrameModel": "runs.learned.frames",
    "MujocoTask": "worlds.robots.task",
    "write_episodes": "algorithms.world_models.recordings",
    "InputError": "errors",
    "RunError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'raywm' has no attribute {name!r}")
    return getattr(import_module(f"raywm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
