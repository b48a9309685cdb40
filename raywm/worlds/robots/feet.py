"""A robot's feet, and the other parts that hang near the floor, as a few points on its bodies."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from raywm.errors import InputError
from raywm.worlds.robots.anatomy import Anatomy, meets
from raywm.worlds.robots.model import KEY, find, name_of
from raywm.worlds.robots.sim import Sim

SOLE = 0.03  # A sole is what lies within this share of the robot's height of a foot's lowest point.
ANKLE = 0.3  # Limbs that branch below this share of the height are toes of one foot.
LOW = 0.6  # Other parts below this share of the height may come to touch the floor.
DIAGONALS = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
Ball = tuple[int, np.ndarray, float]  # A geom, the centre in the world, and the radius, which is 0 for a corner.


@dataclass(frozen=True)
class Points:
    bodies: np.ndarray  # [P]
    offsets: np.ndarray  # [P, 3], in their bodies' frames
    levels: np.ndarray  # [P], the z at which each touches the floor

    def positions(self, sim: Sim) -> np.ndarray:  # [B, P, 3]
        axes = sim.xmat[:, self.bodies].reshape(len(sim), -1, 3, 3)
        return sim.xpos[:, self.bodies] + np.einsum("bpij,pj->bpi", axes, self.offsets)

    def heights(self, sim: Sim) -> np.ndarray:  # [B, P]
        rise = np.einsum("bpj,pj->bp", sim.xmat[:, self.bodies, 6:], self.offsets)
        return sim.xpos[:, self.bodies, 2] + rise - self.levels


class Feet:
    """`names` are geoms or bodies. By default, the feet are what the robot stands on."""

    def __init__(self, model: mujoco.MjModel, anatomy: Anatomy, names: Sequence[str] | None = None) -> None:
        self._model = model
        self._anatomy = anatomy
        self._data = mujoco.MjData(model)
        self._data.qpos[:] = anatomy.pose
        mujoco.mj_kinematics(model, self._data)
        self._solid = meets(model, anatomy.floor_geom) & (model.body_rootid[model.geom_bodyid] == anatomy.trunk)

        soles = [self._sole(geoms) for geoms in (map(self._named, names) if names else self._standing_on())]
        self.geoms = [np.unique([geom for geom, _, _ in sole]) for sole in soles]
        self.bodies = np.array([model.geom_bodyid[geoms[0]] for geoms in self.geoms], int)
        self.names = list(names or map(self._name, self.geoms))
        self._require_legs()
        self.legs = self._own_joints()
        corners = [_corners(sole) for sole in soles]
        self._corners = self._points([ball for each in corners for ball in each])
        self._first_corners = np.cumsum([0, *map(len, corners)])[:-1]
        centres = np.array([np.mean([centre for _, centre, _ in each], 0) for each in corners])
        self.centres = self._points([(geoms[0], at, 0.0) for geoms, at in zip(self.geoms, centres, strict=True)])
        self.home = centres - self._data.xpos[anatomy.trunk]  # [F, 3], with x ahead and y to the left
        self.low_parts = self._points(self._low_parts())

    def __len__(self) -> int:
        return len(self.geoms)

    def positions(self, sim: Sim) -> np.ndarray:  # [B, F, 3]
        return self.centres.positions(sim)

    def heights(self, sim: Sim) -> np.ndarray:  # [B, F]
        """Of each foot's lowest point above a level floor."""
        return np.minimum.reduceat(self._corners.heights(sim), self._first_corners, 1)

    def _standing_on(self) -> list[np.ndarray]:
        anatomy = self._anatomy
        is_high = self._data.xpos[:, 2] - anatomy.floor > ANKLE * anatomy.height
        limbs: dict[int, list[int]] = {}
        for leg in anatomy.legs:
            knee = next((body for body in reversed(leg) if is_high[body]), leg[0])
            limbs.setdefault(knee, []).extend(leg[leg.index(knee) :])
        return [np.flatnonzero(self._solid & np.isin(self._model.geom_bodyid, bodies)) for bodies in limbs.values()]

    def _named(self, name: str) -> np.ndarray:
        model = self._model
        is_geom = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, name) >= 0
        index = find(model, "geom" if is_geom else "body", name, "env.kwargs.feet")
        geoms = np.flatnonzero(self._solid & ((np.arange(model.ngeom) if is_geom else model.geom_bodyid) == index))
        if not len(geoms):
            raise InputError(f"{name!r} is no part of the robot that can touch the floor.", "env.kwargs.feet")
        return geoms

    def _name(self, geoms: np.ndarray) -> str:
        own = self._model.geom(int(geoms[0])).name if len(geoms) == 1 else ""
        return own or name_of(self._model, "body", self._model.geom_bodyid[geoms[0]])

    def _require_legs(self) -> None:
        if len(self) < 2:
            found = ", ".join(self.names) or "its trunk"
            raise InputError(
                f"the robot needs two feet or more, and in its pose it stands on {found}. "
                "Give it a `home` keyframe in which it stands, or set env.kwargs.home, up or feet. "
                "Each foot needs a geom that collides with the floor.",
                KEY,
            )

    def _own_joints(self) -> list[np.ndarray]:
        """For each foot, the joints that move it and no other."""
        model = self._model
        joints = self._anatomy.joints
        moves = np.array([np.isin(model.jnt_bodyid[joints], _ancestry(model, body)) for body in self.bodies])
        return [joints[own & (moves.sum(0) == 1)] for own in moves]

    def _sole(self, geoms: np.ndarray) -> list[Ball]:
        balls = [ball for geom in geoms for ball in self._outline(geom)]
        highest = min(map(_bottom, balls)) + SOLE * self._anatomy.height
        return [ball for ball in balls if _bottom(ball) <= highest]

    def _low_parts(self) -> list[Ball]:
        """The lowest point of each body, apart from the feet. The trunk's is always among them."""
        anatomy = self._anatomy
        others = np.setdiff1d(np.flatnonzero(self._solid), np.concatenate(self.geoms))
        lowest: dict[int, Ball] = {}
        for ball in sorted((min(self._outline(geom), key=_bottom) for geom in others), key=_bottom):
            lowest.setdefault(self._model.geom_bodyid[ball[0]], ball)
        return [ball for ball in lowest.values() if _bottom(ball) - anatomy.floor < LOW * anatomy.height]

    def _outline(self, geom: int) -> list[Ball]:
        """Balls and corners that span a geom."""
        model = self._model
        kind = mujoco.mjtGeom(model.geom_type[geom])
        size = model.geom_size[geom]
        radius = 0.0
        if kind in (mujoco.mjtGeom.mjGEOM_SPHERE, mujoco.mjtGeom.mjGEOM_CAPSULE):
            radius = size[0]
            offsets = np.outer([-1, 1], [0, 0, size[1] * (kind == mujoco.mjtGeom.mjGEOM_CAPSULE)])
        elif kind == mujoco.mjtGeom.mjGEOM_CYLINDER:
            angles = np.arange(16) * np.pi / 8
            offsets = np.array([(np.cos(a), np.sin(a), end) for a in angles for end in (-1, 1)]) * size[[0, 0, 1]]
        elif kind == mujoco.mjtGeom.mjGEOM_MESH:
            mesh = model.geom_dataid[geom]
            offsets = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        elif kind == mujoco.mjtGeom.mjGEOM_ELLIPSOID:
            radius = size.min()
            offsets = np.concatenate([np.diag(size - radius), np.diag(radius - size)])
        else:
            offsets = np.array(list(itertools.product((-1, 1), repeat=3))) * size
        centres = self._data.geom_xpos[geom] + offsets @ self._data.geom_xmat[geom].reshape(3, 3).T
        is_low = centres[:, 2] <= centres[:, 2].min() + SOLE * self._anatomy.height
        return [(int(geom), centre, float(radius)) for centre in centres[is_low]]

    def _points(self, balls: list[Ball]) -> Points:
        bodies = np.array([self._model.geom_bodyid[geom] for geom, _, _ in balls], int)
        arms = np.array([centre for _, centre, _ in balls]).reshape(-1, 3) - self._data.xpos[bodies]
        offsets = np.einsum("pij,pi->pj", self._data.xmat[bodies].reshape(-1, 3, 3), arms)
        return Points(bodies, offsets, self._anatomy.floor + np.array([radius for _, _, radius in balls]))


def _bottom(ball: Ball) -> float:
    _, centre, radius = ball
    return centre[2] - radius


def _corners(sole: list[Ball]) -> list[Ball]:
    """The lowest, and the furthest out along each diagonal. Height counts against one, so a ball stays a point."""
    places = np.array([centre[:2] for _, centre, _ in sole])
    bottoms = np.array(list(map(_bottom, sole)))
    chosen = (places @ DIAGONALS.T - 5 * bottoms[:, None]).argmax(0)
    return [sole[index] for index in sorted({*chosen.tolist(), int(bottoms.round(4).argmin())})]


def _ancestry(model: mujoco.MjModel, body: int) -> list[int]:
    return [body, *_ancestry(model, model.body_parentid[body])] if body else []
