"""What a legged model's file implies: its trunk, its legs, how it stands, which way it faces, and how large it is."""

from dataclasses import dataclass

import mujoco
import numpy as np

from raywm.errors import InputError
from raywm.worlds.robots.actuators import SCALAR_JOINTS, driven_joint
from raywm.worlds.robots.model import KEY, find, home_keyframe

HEADINGS = {"x": 0.0, "y": np.pi / 2, "-x": np.pi, "-y": -np.pi / 2}
FOOT_SHARE = 0.15  # What lies in this lowest share of the trunk's height counts as a foot.
CLEARLY_LONGER = 1.15


@dataclass(frozen=True)
class Anatomy:
    trunk: int  # The body with the free joint.
    qpos_start: int  # Where the free joint begins in `qpos`.
    qvel_start: int
    joints: np.ndarray  # The robot's hinges and slides.
    leg_joints: np.ndarray  # Those between the trunk and a foot.
    legs: list[list[int]]  # For each body that stands on the floor, those from just below the trunk down to it.
    floor_geom: int
    floor: float  # Its height.
    keyframe: int | None
    pose: np.ndarray  # The `qpos` in which it stands on the floor and faces the world's x axis.
    height: float  # Of the trunk above the floor.
    size: float  # The length of a leg, or the height if that is more.
    mass: float
    gravity: float

    @property
    def time_scale(self) -> float:
        """A pendulum's √(L/g). Bodies of any size move alike in this unit (dynamic similarity)."""
        return float(np.sqrt(self.size / self.gravity))


def read_anatomy(
    model: mujoco.MjModel,
    keyframe: str | None,
    forward: str,
    free_joint: int | None = None,
    pose: np.ndarray | None = None,
) -> Anatomy:
    """`pose` takes the place of the keyframe's."""
    free_joint = find_free_joint(model) if free_joint is None else free_joint
    trunk = int(model.jnt_bodyid[free_joint])
    first = int(model.jnt_qposadr[free_joint])
    if model.opt.gravity[2] >= 0 or model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_GRAVITY:
        raise InputError("walking needs gravity along -z, and the model has none. Correct its <option>.", KEY)
    in_robot = model.body_rootid[model.jnt_bodyid] == trunk
    joints = np.flatnonzero(in_robot & np.isin(model.jnt_type, np.array(SCALAR_JOINTS, int)))
    key = find_keyframe(model, keyframe)

    if pose is None:
        pose = within_limits(model, model.qpos0 if key is None else model.key_qpos[key], joints)
    probe = FloorProbe(model, trunk, first, pose)
    floor, floor_geom = probe.put_down()
    height = max(probe.data.xipos[trunk, 2], probe.data.subtree_com[trunk, 2]) - floor
    legs = _legs(model, trunk, probe.bodies_touching(depth=FOOT_SHARE * height))
    hips = np.array([probe.data.xpos[_hip(leg, legs)] for leg in legs]).reshape(-1, 3)
    feet = np.array([probe.data.xipos[leg[-1]] for leg in legs]).reshape(-1, 3)
    size = np.linalg.norm(feet - hips, axis=1).max(initial=height)

    heading = _heading(probe.data.xmat[trunk].reshape(3, 3), hips) if forward == "auto" else HEADINGS[forward]
    probe.turn(-heading)
    probe.put_down()
    return Anatomy(
        trunk=trunk,
        qpos_start=first,
        qvel_start=int(model.jnt_dofadr[free_joint]),
        joints=joints,
        leg_joints=joints[np.isin(model.jnt_bodyid[joints], [body for leg in legs for body in leg])],
        legs=legs,
        floor_geom=floor_geom,
        floor=floor,
        keyframe=key,
        pose=probe.data.qpos.copy(),
        height=float(height),
        size=float(size),
        mass=float(model.body_subtreemass[trunk]),
        gravity=float(-model.opt.gravity[2]),
    )


def find_free_joint(model: mujoco.MjModel) -> int:
    """The robot's, since a scene may also hold loose objects."""
    free = np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_FREE)
    if not len(free):
        raise InputError(
            "the model has no free joint, so the robot cannot leave its place. Add <freejoint/> to its trunk, or "
            "write a raywm.MujocoTask for it.",
            KEY,
        )
    driven = [driven_joint(model, actuator) for actuator in range(model.nactuator)]
    roots = [model.body_rootid[model.jnt_bodyid[joint]] for joint in driven if joint is not None]
    bodies = model.jnt_bodyid[free]
    if roots and not np.isin(roots, bodies).any():
        raise InputError("the body that the actuators move has no free joint. Add <freejoint/> to its trunk.", KEY)
    return int(max(free, key=lambda joint: _importance(model, model.jnt_bodyid[joint], roots)))


def _importance(model: mujoco.MjModel, root: int, actuated_roots: list[int]) -> tuple[int, int]:
    return actuated_roots.count(root), int(np.count_nonzero(model.body_rootid == root))


def find_keyframe(model: mujoco.MjModel, name: str | None) -> int | None:
    if name is not None:
        return find(model, "key", name, "env.kwargs.keyframe")
    home = home_keyframe(model)
    return 0 if home is None and model.nkey else home


def within_limits(model: mujoco.MjModel, pose: np.ndarray, joints: np.ndarray) -> np.ndarray:
    """Many models have a knee whose range leaves out zero. Such a joint starts in the middle of its range."""
    pose = pose.copy()
    for joint in joints[model.jnt_limited[joints].astype(bool)]:
        low, high = model.jnt_range[joint]
        slack = 0.05 * (high - low)
        if not low - slack <= pose[model.jnt_qposadr[joint]] <= high + slack:
            pose[model.jnt_qposadr[joint]] = (low + high) / 2
    return pose


def _legs(model: mujoco.MjModel, trunk: int, touching: set[int]) -> list[list[int]]:
    """For each foot, the bodies from just below the trunk down to it."""
    paths = []
    for body in sorted(touching - {trunk}):
        path = [body]
        while model.body_parentid[path[0]] != trunk:
            path.insert(0, int(model.body_parentid[path[0]]))
        paths.append(path)
    return [path for path in paths if not any(path[-1] in other[:-1] for other in paths)]


def _hip(leg: list[int], legs: list[list[int]]) -> int:
    """The first body that no other leg shares."""
    return next(body for body in leg if sum(body in other for other in legs) == 1)


def _heading(trunk_axes: np.ndarray, hips: np.ndarray) -> float:
    """The angle from the world's x axis at which it faces: across two hips, and along more."""
    level_axis = trunk_axes[:, np.argmin(np.abs(trunk_axes[2]).round(3))]
    angle = (np.arctan2(level_axis[1], level_axis[0]) + np.pi / 4) % (np.pi / 2) - np.pi / 4
    if len(hips) < 2:
        return float(angle)
    along = np.ptp(hips[:, :2] @ [np.cos(angle), np.sin(angle)])
    across = np.ptp(hips[:, :2] @ [-np.sin(angle), np.cos(angle)])
    is_sideways = along > CLEARLY_LONGER * across if len(hips) == 2 else across > CLEARLY_LONGER * along
    return float(angle + np.pi / 2 * is_sideways)


class FloorProbe:
    """Moves a robot up and down to find its floor. MuJoCo's own collisions decide, so any kind of floor serves."""

    def __init__(self, model: mujoco.MjModel, trunk: int, qpos_start: int, pose: np.ndarray) -> None:
        self.data = mujoco.MjData(model)
        self.data.qpos[:] = pose
        self._model = model
        self._position = self.data.qpos[qpos_start : qpos_start + 3]
        self._orientation = self.data.qpos[qpos_start + 3 : qpos_start + 7]
        self._in_robot = model.body_rootid[model.geom_bodyid] == trunk
        self._fixed = model.body_dofnum[model.body_weldid[model.geom_bodyid]] == 0
        mujoco.mju_normalize4(self._orientation)
        mujoco.mj_kinematics(model, self.data)
        offsets = np.linalg.norm(self.data.geom_xpos - self._position, axis=1) + model.geom_rbound
        self._radius = offsets[self._in_robot].max(initial=0.01)

    def put_down(self) -> tuple[float, int]:
        """Leave the robot just touching the floor, and give the floor's height and geom."""
        step = self._radius / 20
        lowest = min(self._position[2], 0.0) - 20 * self._radius
        highest = self._position[2] + 20 * self._radius
        while len(self._contacts()) and self._position[2] < highest:
            self._position[2] += step
        while not len(self._contacts()):
            self._position[2] -= step
            if self._position[2] < lowest:
                raise InputError(
                    "the model has no floor that the robot can touch. Name the scene file that includes the robot, "
                    'or add <geom type="plane" size="0 0 1"/> to the worldbody. If it has one, check contype and '
                    "conaffinity.",
                    KEY,
                )
        deepest = min(self._contacts(), key=lambda contact: contact.dist)
        floor = deepest.pos[2] - deepest.dist / 2
        geom = next(int(geom) for geom in deepest.geom if self._fixed[geom])
        self._position[2] -= deepest.dist
        self._contacts()
        return float(floor), geom

    def bodies_touching(self, depth: float) -> set[int]:
        """The robot's bodies that would touch the floor if it sank this far."""
        self._position[2] -= depth
        geoms = [geom for contact in self._contacts() for geom in contact.geom if self._in_robot[geom]]
        self._position[2] += depth
        self._contacts()
        return set(self._model.geom_bodyid[geoms].tolist())

    def turn(self, angle: float) -> None:
        about_z = np.array([np.cos(angle / 2), 0, 0, np.sin(angle / 2)])
        mujoco.mju_mulQuat(self._orientation, about_z, self._orientation.copy())

    def _contacts(self) -> list[mujoco.MjContact]:
        """Those between the robot and what is fixed, where the robot now is."""
        mujoco.mj_fwdPosition(self._model, self.data)
        return [
            contact
            for contact in self.data.contact
            if contact.dist < 0 and self._in_robot[contact.geom].any() and self._fixed[contact.geom].any()
        ]


def require_floor_ahead(model: mujoco.MjModel, anatomy: Anatomy, distance: float) -> None:
    """A plane has no edge, but a floor made of a box or a height field has."""
    pose = anatomy.pose.copy()
    pose[anatomy.qpos_start] += distance
    try:
        FloorProbe(model, anatomy.trunk, anatomy.qpos_start, pose).put_down()
    except InputError:
        raise InputError(
            f"the floor ends before x = {pose[anatomy.qpos_start]:.3g} m, where an episode at this speed would. "
            'Make it larger, or use <geom type="plane" size="0 0 1"/>.',
            KEY,
        ) from None


def meets(model: mujoco.MjModel, geom: int) -> np.ndarray:  # [ngeom]
    """Which geoms can collide with this one, by their masks or as a listed pair."""
    masks = (model.geom_contype & model.geom_conaffinity[geom]) | (model.geom_conaffinity & model.geom_contype[geom])
    paired = [*model.pair_geom1[model.pair_geom2 == geom], *model.pair_geom2[model.pair_geom1 == geom]]
    return (masks != 0) | np.isin(np.arange(model.ngeom), paired)
