"""The pose from which a robot can step: upright, and with bent knees."""

from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from raywm.errors import InputError
from raywm.worlds.robots.actuators import SCALAR_JOINTS
from raywm.worlds.robots.anatomy import HEADINGS, Anatomy, find_keyframe, read_anatomy, within_limits
from raywm.worlds.robots.feet import ANKLE, Feet
from raywm.worlds.robots.model import find

AXES = {
    sign + name: axis * (-1 if sign else 1) for name, axis in zip("xyz", np.eye(3), strict=True) for sign in ("", "-")
}
DAMPING = 0.05  # Of inverse kinematics, in leg lengths. It bounds the joints' motion where a leg is nearly straight.
STRAIGHT = 0.3  # A leg is straight if it makes less than this share of a small lift.
LIMIT_MARGIN = 0.05  # Of a joint's range, that a bent pose keeps clear.


class Legs:
    """How the feet of a standing robot follow its joints."""

    def __init__(self, model: mujoco.MjModel, anatomy: Anatomy, feet: Feet) -> None:
        self._model = model
        self._anatomy = anatomy
        self._feet = feet
        self._data = mujoco.MjData(model)
        self._move(anatomy.pose)
        is_ankle = self._data.xanchor[:, 2] - anatomy.floor < ANKLE * anatomy.height
        # A leg with an ankle keeps its sole level. Turning it by a radian counts as this many metres.
        self._tilt_costs = [0.3 * anatomy.size * is_ankle[joints[2:]].any() for joints in feet.legs]
        self._standing = self._data.xmat[feet.bodies].reshape(-1, 3, 3).copy()

    def jacobian(self, foot: int) -> np.ndarray:  # [6, the leg's joints]
        """Of its position, and then of its rotation."""
        rows = np.zeros((6, self._model.nv))
        mujoco.mj_jac(self._model, self._data, rows[:3], rows[3:], self._position(foot), self._feet.bodies[foot])
        return rows[:, self._model.jnt_dofadr[self._feet.legs[foot]]]

    def inverse(self, foot: int) -> np.ndarray:  # [the leg's joints, 6]
        """The damped least-squares inverse (Wampler 1986)."""
        weights = np.repeat([1, self._tilt_costs[foot]], 3)
        jacobian = weights[:, None] * self.jacobian(foot)
        damping = (DAMPING * self._anatomy.size) ** 2 * np.eye(jacobian.shape[1])
        return np.linalg.solve(jacobian.T @ jacobian + damping, jacobian.T) * weights

    def freedom(self) -> np.ndarray:  # [3]
        """The share of a small step ahead, aside and up that the feet can make."""
        return np.mean([np.diag(self.jacobian(foot) @ self.inverse(foot))[:3] for foot in range(len(self._feet))], 0)

    def bent(self, rise: float) -> np.ndarray | None:
        """The pose in which each foot is this much nearer the trunk, if there is one within the joints' limits."""
        model = self._model
        pose = self._anatomy.pose.copy()
        goals = [self._position(foot) + rise * AXES["z"] for foot in range(len(self._feet))]
        # From a straight leg no direction is downhill, so it starts a little bent: a biped's knees ahead, others' back.
        nudges = (0.3 if len(self._feet) == 2 else -0.3) * self._data.xaxis[:, 1]
        for foot, joints in enumerate(self._feet.legs):
            angles = model.jnt_qposadr[joints]
            low, high = _ranges(model, joints, LIMIT_MARGIN)
            pose[angles] = np.clip(pose[angles] + nudges[joints], low, high)
            for _ in range(200):
                self._move(pose)
                error = np.concatenate([goals[foot] - self._position(foot), self._tilt(foot)])
                pose[angles] = np.clip(pose[angles] + (self.inverse(foot) @ error).clip(-0.1, 0.1), low, high)
            if np.linalg.norm(error[:3]) > rise / 2:
                return None
        return pose

    def _move(self, pose: np.ndarray) -> None:
        self._data.qpos[:] = pose
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_comPos(self._model, self._data)

    def _position(self, foot: int) -> np.ndarray:
        body = self._feet.bodies[foot]
        return self._data.xpos[body] + self._data.xmat[body].reshape(3, 3) @ self._feet.centres.offsets[foot]

    def _tilt(self, foot: int) -> np.ndarray:
        """The small rotation back to its standing orientation."""
        axes = self._data.xmat[self._feet.bodies[foot]].reshape(3, 3)
        return np.cross(axes.T, self._standing[foot].T).sum(0) / 2


def find_stance(
    model: mujoco.MjModel,
    free_joint: int,
    keyframe: str | None,
    home: Mapping[str, float],
    up: str,
    forward: str,
    feet: Sequence[str] | None,
) -> tuple[Anatomy, str]:
    """The robot as it stands, and where that pose comes from."""
    key = find_keyframe(model, keyframe)
    pose = (model.qpos0 if key is None else model.key_qpos[key]).copy()
    origin = "the file's pose" if key is None else f"the keyframe {model.key(key).name or key}"
    for name, angle in home.items():
        pose[model.jnt_qposadr[_joint_at(model, name, angle)]] = angle
    if up == "auto":
        up = _up(model, model.jnt_bodyid[free_joint], pose) if key is None else "z"
    heading = _turn_up(pose[model.jnt_qposadr[free_joint] + 3 :][:4], up, forward)
    origin += "" if up == "z" else f", with {up} up"

    anatomy = read_anatomy(model, keyframe, heading, free_joint, pose)
    if home:
        origin += ", with your angles"
    elif not keyframe and len(anatomy.legs) > 1:
        found = Feet(model, anatomy, feet)
        legs = Legs(model, anatomy, found)
        rise = (0.08 if len(found) == 2 else 0.28) * anatomy.height
        bent = legs.bent(rise) if legs.freedom()[2] < STRAIGHT else None
        if bent is not None:
            return read_anatomy(model, keyframe, "x", free_joint, bent), f"{origin}, with its straight legs bent"
    return read_anatomy(model, keyframe, heading, free_joint, within_limits(model, pose, anatomy.joints)), origin


def _joint_at(model: mujoco.MjModel, name: str, angle: float) -> int:
    joint = find(model, "joint", name, "env.kwargs.home")
    if int(model.jnt_type[joint]) not in SCALAR_JOINTS:
        raise InputError(f"{name!r} is neither a hinge nor a slide.", "env.kwargs.home")
    low, high = model.jnt_range[joint]
    if model.jnt_limited[joint] and not low <= angle <= high:
        raise InputError(f"{angle:g} is outside the range of {name!r}, {low:.3g} to {high:.3g}.", "env.kwargs.home")
    return joint


def _ranges(model: mujoco.MjModel, joints: np.ndarray, margin: float) -> np.ndarray:  # [2, J]
    ranges = model.jnt_range[joints] + np.ptp(model.jnt_range[joints], axis=1)[:, None] * [margin, -margin]
    return np.where(model.jnt_limited[joints, None], ranges, [-np.inf, np.inf]).T


def _up(model: mujoco.MjModel, trunk: int, pose: np.ndarray) -> str:
    """It is z, unless the limbs clearly hang along another axis, as they do in a file that has y up."""
    data = mujoco.MjData(model)
    data.qpos[:] = pose
    mujoco.mj_kinematics(model, data)
    moving = model.body_weldid[model.body_rootid == trunk]
    ends = np.setdiff1d(moving, model.body_weldid[model.body_parentid[moving]])
    reaches = data.xipos[trunk] - data.xipos[ends]
    up = max(AXES, key=lambda name: AXES[name] @ reaches.mean(0))
    is_clear = AXES[up] @ reaches.mean(0) > 0.4 * np.linalg.norm(reaches, axis=1).mean()
    return up if is_clear else "z"


def _turn_up(orientation: np.ndarray, up: str, forward: str) -> str:
    """Turn the trunk so that `up` is along z, and give the axis along which `forward` then lies."""
    turn = np.zeros(4)
    mujoco.mju_quatZ2Vec(turn, AXES[up])
    mujoco.mju_negQuat(turn, turn.copy())
    mujoco.mju_mulQuat(orientation, turn, orientation.copy())
    if forward == "auto":
        return forward
    if AXES[forward] @ AXES[up]:
        raise InputError(f"must be level, and the robot's {up} is up.", "env.kwargs.forward")
    ahead = np.zeros(3)
    mujoco.mju_rotVecQuat(ahead, AXES[forward], turn)
    return max(HEADINGS, key=lambda name: AXES[name] @ ahead)
