"""A legged robot as its hardware is: a trunk, feet, and a PD servo on each joint that has a motor."""

from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import mujoco
import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from raywm.errors import InputError, nearest
from raywm.settings import Settings
from raywm.worlds.robots.actuators import driven_scalar_joint, gear_of, is_motor, require_actuators
from raywm.worlds.robots.anatomy import Anatomy, find_free_joint
from raywm.worlds.robots.feet import Feet
from raywm.worlds.robots.model import KEY, ModelSource, find, load_model, name_of
from raywm.worlds.robots.servos import force_range, least_inertia, radian_of
from raywm.worlds.robots.sim import Sim
from raywm.worlds.robots.stance import find_stance
from raywm.worlds.robots.task import parse_kwargs
from raywm.worlds.robots.urdf import load_scene

Axis = Literal["auto", "x", "y", "z", "-x", "-y", "-z"]
SATURATION_ERROR = 0.6  # Radians. A servo reaches its torque limit at no smaller error.
DAMPING_TIME = 0.16  # Damping over stiffness, in the robot's time scale.


class RobotSettings(Settings):
    trunk: str | None = None
    """The body with the free joint. Default: the one that the motors move."""
    feet: tuple[str, ...] | None = None
    """Geoms or bodies. Default: those that the robot stands on."""
    keyframe: str | None = None
    """The standing pose. Default: `home`, the first keyframe or the file's own pose, with straight legs bent."""
    home: dict[str, float] = {}  # noqa: RUF012
    """Angles by joint name, laid over that pose."""
    up: Axis = "auto"
    """The file's axis that points up."""
    forward: Axis = "auto"
    """The file's axis that the robot faces."""
    stiffness: PositiveFloat | dict[str, PositiveFloat] | None = None
    """N·m/rad, for all joints or by name. Default: from the robot's weight and size, and the motor's strength."""
    damping: NonNegativeFloat | dict[str, NonNegativeFloat] | None = None
    """N·m·s/rad, likewise. It takes the place of the joint's own."""


@dataclass(frozen=True)
class Servos:
    """torque = stiffness · (target − angle) − damping · rate, within the limits. The targets are `sim.ctrl`."""

    names: list[str]
    joints: np.ndarray
    positions: np.ndarray  # Their columns in `qpos`,
    dofs: np.ndarray  # and in `qvel`.
    home: np.ndarray
    ranges: np.ndarray  # [2, J], of the targets
    stiffness: np.ndarray
    damping: np.ndarray
    limits: np.ndarray  # [2, J], of the torques

    def space(self, reach: float) -> gym.spaces.Box:
        """An action space of the targets within this of home."""
        low, high = np.clip([self.home - reach, self.home + reach], *self.ranges).astype(np.float32)
        return gym.spaces.Box(low, high)

    def angles(self, sim: Sim) -> np.ndarray:  # [B, J]
        return sim.qpos[:, self.positions]

    def rates(self, sim: Sim) -> np.ndarray:  # [B, J]
        return sim.qvel[:, self.dofs]

    def drive(self, sim: Sim, targets: np.ndarray) -> None:
        sim.ctrl[:] = targets

    def loads(self, sim: Sim) -> np.ndarray:  # [B, J]
        """The torque that each is asked for, as a share of its limit."""
        torques = self.stiffness * (sim.ctrl - self.angles(sim)) - self.damping * self.rates(sim)
        return np.maximum(torques / self.limits[0], torques / self.limits[1])


class Robot:
    """From an MJCF or URDF file. The keywords are those of `RobotSettings`."""

    def __init__(self, source: ModelSource, settings: RobotSettings | None = None, /, **keywords: Any) -> None:
        given = settings or parse_kwargs(RobotSettings, keywords)
        scene = load_scene(source)
        model = load_model(scene)
        require_actuators(model)
        free_joint = _free_joint(model, given.trunk)
        self.anatomy, self.pose_origin = find_stance(
            model, free_joint, given.keyframe, given.home, given.up, given.forward, given.feet
        )
        self.feet = Feet(model, self.anatomy, given.feet)
        self.servos = _choose_servos(model, self.anatomy, given)
        for name, leg in zip(self.feet.names, self.feet.legs, strict=True):
            if not np.isin(leg, self.servos.joints).any():
                raise InputError(f"the leg of {name} has no motor of its own. Add an actuator on its joints.", KEY)
        self.model = _with_servos(scene, model, self.servos)

    def stand(self, sim: Sim) -> None:
        """Put each episode's robot on the floor, in its home pose."""
        sim.qpos[:] = self.anatomy.pose
        sim.qvel[:] = 0
        self.servos.drive(sim, self.servos.home)


def _free_joint(model: mujoco.MjModel, trunk: str | None) -> int:
    if trunk is None:
        return find_free_joint(model)
    body = find(model, "body", trunk, "env.kwargs.trunk")
    free = np.flatnonzero((model.jnt_bodyid == body) & (model.jnt_type == mujoco.mjtJoint.mjJNT_FREE))
    if not len(free):
        raise InputError(f"{trunk!r} has no free joint. Name the body that has the robot's.", "env.kwargs.trunk")
    return int(free[0])


def _choose_servos(model: mujoco.MjModel, anatomy: Anatomy, given: RobotSettings) -> Servos:
    limit_of = _torque_limits(model, anatomy)
    joints = np.array(list(limit_of))
    names = [name_of(model, "joint", joint) for joint in joints]
    limits = np.array(list(limit_of.values())).T
    radians = np.array([radian_of(model, anatomy, joint) for joint in joints])
    # These keep the loop stable in the file's own time step, even where a simulator closes it explicitly.
    most_damping = 0.7 * np.array([least_inertia(model, joint) for joint in joints]) / model.opt.timestep
    most_stiffness = 0.7 * most_damping / model.opt.timestep

    carries_the_weight = anatomy.mass * anatomy.gravity * anatomy.size / radians**2
    within_its_strength = np.abs(limits).min(0) / (SATURATION_ERROR * radians)
    stiffness = np.minimum.reduce([carries_the_weight, within_its_strength, most_stiffness])
    stiffness = _overridden(stiffness, given.stiffness, names, "stiffness")
    damping = np.minimum(DAMPING_TIME * anatomy.time_scale * stiffness, most_damping)
    return Servos(
        names=names,
        joints=joints,
        positions=model.jnt_qposadr[joints],
        dofs=model.jnt_dofadr[joints],
        home=anatomy.pose[model.jnt_qposadr[joints]],
        ranges=np.where(model.jnt_limited[joints, None], model.jnt_range[joints], [-np.inf, np.inf]).T,
        stiffness=stiffness,
        damping=_overridden(damping, given.damping, names, "damping"),
        limits=limits,
    )


def _torque_limits(model: mujoco.MjModel, anatomy: Anatomy) -> dict[int, np.ndarray]:
    """For each joint of the robot that has a motor, in the actuators' order."""
    limits: dict[int, np.ndarray] = {}
    for actuator in range(model.nactuator):
        joint = driven_scalar_joint(model, actuator)
        name = name_of(model, "actuator", actuator)
        if joint is None:
            raise InputError(f"the actuator {name!r} drives no hinge or slide, and a servo needs one.", KEY)
        if joint not in anatomy.joints:
            continue
        forces = np.array([-np.inf, np.inf])
        if is_motor(model, actuator):
            forces = force_range(model, actuator)
        elif model.actuator_forcelimited[actuator]:
            forces = model.actuator_forcerange[actuator]
        torques = np.sort(forces * gear_of(model, actuator))
        if model.jnt_actfrclimited[joint]:
            torques = torques.clip(*model.jnt_actfrcrange[joint])
        if not torques[0] < 0 < torques[1]:
            raise InputError(f"the actuator {name!r} cannot push both ways, as a servo must. Widen its range.", KEY)
        limits.setdefault(joint, torques)
    if not limits:
        raise InputError("no actuator drives a joint of this robot.", KEY)
    return limits


def _overridden(chosen: np.ndarray, given: float | dict[str, float] | None, names: list[str], key: str) -> np.ndarray:
    """A chosen gain has two digits, so that it is what is printed."""
    by_name = given if isinstance(given, dict) else dict.fromkeys(() if given is None else names, given)
    for name in by_name.keys() - set(names):
        raise InputError(f"no motor drives a joint {name!r}. {nearest(name, names)}".strip(), f"env.kwargs.{key}")
    return np.array([by_name.get(name, float(f"{value:.2g}")) for name, value in zip(names, chosen, strict=True)])


def _with_servos(scene: mujoco.MjSpec, original: mujoco.MjModel, servos: Servos) -> mujoco.MjModel:
    """The scene, with the servos in place of its actuators. MuJoCo then closes their loops at every physics step."""
    joints = {joint.id: joint for joint in scene.joints}
    readers = [sensor for sensor in scene.sensors if sensor.objtype == mujoco.mjtObj.mjOBJ_ACTUATOR]
    for each in (*readers, *scene.keys, *scene.actuators):
        scene.delete(each)
    for actuator in np.flatnonzero(original.actuator_armature).tolist():
        rotor = original.actuator_armature[actuator] * gear_of(original, actuator) ** 2
        joints[original.actuator_trnid[actuator, 0]].armature += rotor
    blank = mujoco.MjSpec()  # The file's own defaults may hold a gear or a range.
    for index, joint in enumerate(servos.joints):
        joints[joint].name = servos.names[index]
        servo = scene.add_actuator(blank.default, name=servos.names[index], target=servos.names[index])
        servo.trntype = mujoco.mjtTrn.mjTRN_JOINT
        servo.set_to_position(kp=servos.stiffness[index], kv=servos.damping[index])
        if np.isfinite(servos.limits[:, index]).all():
            servo.forcerange = servos.limits[:, index]
            servo.forcelimited = mujoco.mjtLimited.mjLIMITED_TRUE
    model = load_model(scene)
    model.dof_damping[servos.dofs] = 0
    return model
