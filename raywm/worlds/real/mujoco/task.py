"""`raywm.MujocoTask` is still looked up here."""

from raywm.worlds.robots.task import MujocoTask

__all__ = ["MujocoTask"]
