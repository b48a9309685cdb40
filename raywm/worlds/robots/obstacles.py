"""What lies in a robot's way. The tasks know nothing of it, so the user should."""

import math
from collections.abc import Iterable

import mujoco
import numpy as np

from raywm.worlds.robots.anatomy import Anatomy, meets
from raywm.worlds.robots.model import name_of

CLEARANCE = 0.05  # The share of its height that a robot steps over.
MOST_PLACES = 500  # On each line.


def obstacle_notice(model: mujoco.MjModel, anatomy: Anatomy, distance: float, directions: Iterable[float]) -> list[str]:
    """Slides the standing robot along each direction, and names the nearest thing that it meets."""
    in_robot = model.body_rootid[model.geom_bodyid] == anatomy.trunk
    solid = np.any([meets(model, geom) for geom in np.flatnonzero(in_robot).tolist()], 0) & ~in_robot
    if np.count_nonzero(solid) == 1 and model.geom_type[anatomy.floor_geom] == mujoco.mjtGeom.mjGEOM_PLANE:
        return []
    data = mujoco.MjData(model)
    data.qpos[:] = anatomy.pose
    position = data.qpos[anatomy.qpos_start :][:3]
    start = position + np.array([0, 0, CLEARANCE * anatomy.height])
    lines = [np.array([math.cos(angle), math.sin(angle), 0]) for angle in directions]
    for along in np.linspace(0, distance, min(MOST_PLACES, math.ceil(4 * distance / anatomy.size) + 1)):
        for line in lines:
            position[:] = start + along * line
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            for pair in data.contact.geom[data.contact.dist < 0]:
                if in_robot[pair].sum() == 1:
                    name = name_of(model, "geom", pair[~in_robot[pair]][0])
                    return [
                        f"Warning: the robot meets {name!r} after {along:.2g} m, and an episode may take it "
                        f"{distance:.3g} m. It cannot see obstacles, so move that away unless it is meant to be there."
                    ]
    return []
