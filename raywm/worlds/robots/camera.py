"""Pictures of a MujocoTask, by a camera that follows the robot."""

import itertools
from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

from raywm.worlds.robots.model import find

WIDTH = 640
HEIGHT = 480
ARROW_COLOURS = ((0.1, 0.75, 0.25, 1.0), (0.15, 0.45, 1.0, 1.0))


class Camera:
    """A camera of the model's by name. With no name, it follows the heaviest thing that moves."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, name: str | None, body: int | None = None) -> None:
        self._model = model
        self._data = data
        self._body = _heaviest_moving_body(model) if body is None else body
        mujoco.mj_kinematics(model, data)
        joints = model.jnt_type[model.jnt_bodyid == self._body]
        self._follows = any(int(joint) in (mujoco.mjtJoint.mjJNT_FREE, mujoco.mjtJoint.mjJNT_SLIDE) for joint in joints)
        self._distance = 3.5 * self._radius() if self._follows else 1.5 * model.stat.extent
        self._height = data.xpos[self._body, 2]
        view = {"azimuth": 120.0, "elevation": -18.0, "distance": self._distance, "lookat": self._target()}
        camera = -1 if name is None else find(model, "camera", name)
        self._renderer: Any = MujocoRenderer(model, data, view, WIDTH, HEIGHT, max(1000, 2 * model.ngeom), camera)

    def render(self, arrows: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray | None:
        # Neither call changes the state, so a filmed episode is the one that is scored.
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_camlight(self._model, self._data)
        if self._renderer.viewer is None:
            self._renderer.render("rgb_array")  # This makes the viewer.
        self._renderer.viewer.cam.lookat[:] = self._target()
        for (tail, tip), colour in zip(arrows, itertools.cycle(ARROW_COLOURS)):
            self._draw_arrow(tail, tip, colour)
        return self._renderer.render("rgb_array")

    def _draw_arrow(self, tail: np.ndarray, tip: np.ndarray, colour: tuple[float, ...]) -> None:
        width = 0.008 * self._distance
        if np.linalg.norm(tip - tail) > width:
            geom = mujoco.MjvGeom()
            # MuJoCo draws an arrow half as long as it is asked to.
            mujoco.mjv_connector(geom, mujoco.mjtGeom.mjGEOM_ARROW, width, tail, 2 * tip - tail)
            place = {"size": geom.size, "pos": geom.pos, "mat": geom.mat.ravel()}
            self._renderer.viewer.add_marker(type=mujoco.mjtGeom.mjGEOM_ARROW, rgba=np.array(colour), **place)

    def close(self) -> None:
        self._renderer.close()

    def _target(self) -> np.ndarray:
        if not self._follows:
            return self._model.stat.center.copy()
        # The height is held while the robot only bobs, or the whole picture would shake.
        x, y, z = self._data.xpos[self._body]
        slack = 0.1 * self._distance
        self._height = np.clip(self._height, z - slack, z + slack)
        return np.array([x, y, self._height])

    def _radius(self) -> float:
        """Of the sphere about the followed body that holds all that hangs on it."""
        geoms = self._model.body_rootid[self._model.geom_bodyid] == self._body
        offsets = np.linalg.norm(self._data.geom_xpos[geoms] - self._data.xpos[self._body], axis=1)
        return float((offsets + self._model.geom_rbound[geoms]).max(initial=0.01))


def _heaviest_moving_body(model: mujoco.MjModel) -> int:
    moves = np.isin(np.arange(model.nbody), model.body_rootid[model.jnt_bodyid])
    return int(np.argmax(model.body_subtreemass * moves))
