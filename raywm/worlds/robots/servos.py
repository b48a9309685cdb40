"""How a legged robot's actions become controls. Each is an offset from the standing pose, whatever the actuator."""

from dataclasses import dataclass

import mujoco
import numpy as np

from raywm.worlds.robots.actuators import (
    control_at_zero,
    control_per_angle,
    control_range,
    control_ranges,
    controls_of,
    driven_controls,
    driven_joint,
    driven_scalar_joint,
    gear_of,
    is_motor,
    is_orientation_servo,
    is_position_servo,
)
from raywm.worlds.robots.anatomy import Anatomy

OTHER_JOINTS_SHARE = 0.3  # Arms, necks and tails get this share of the legs' range.
SLIDE_PER_RADIAN = 0.5  # A slide moves this many leg lengths where a hinge would turn by a radian.
SATURATION_ERROR = 0.2  # Radians. A motor's servo reaches its torque limit at no smaller error.


@dataclass(frozen=True)
class ActionMap:
    """ctrl[controls] = centre + reach · action."""

    controls: np.ndarray
    centre: np.ndarray
    reach: np.ndarray


def close_position_loops(
    model: mujoco.MjModel, anatomy: Anatomy, frequency: float, stiffness: float | None, damping: float | None
) -> None:
    """Turn each torque motor on a joint into a PD servo with the same torque limit, as a robot's motor drivers do.

    The loop is written into the model, so that MuJoCo runs it at every physics step.
    """
    for actuator in range(model.nactuator):
        joint = driven_scalar_joint(model, actuator)
        if joint is None or not is_motor(model, actuator):
            continue
        gear = gear_of(model, actuator)
        forces = force_range(model, actuator)
        default_kp = _stiffness(model, anatomy, joint, frequency, np.abs(forces * gear).max())
        kp = default_kp if stiffness is None else stiffness
        kd = _damping(model, anatomy, joint, kp) if damping is None else damping
        # The joint's torque is gear · force, and the actuator's length is gear · angle.
        model.actuator_biastype[actuator] = mujoco.mjtBias.mjBIAS_AFFINE
        model.actuator_gainprm[actuator, 0] = kp / gear
        model.actuator_biasprm[actuator, :3] = 0, -kp / gear**2, -kd / gear**2
        control = model.actuator_ctrladr[actuator]
        model.actuator_ctrllimited[control] = model.jnt_limited[joint]
        model.actuator_ctrlrange[control] = model.jnt_range[joint]
        if np.isfinite(forces).all():
            model.actuator_forcelimited[actuator] = True
            model.actuator_forcerange[actuator] = forces


def force_range(model: mujoco.MjModel, motor: int) -> np.ndarray:  # [2]
    forces = np.array([-np.inf, np.inf])
    control = model.actuator_ctrladr[motor]
    if model.actuator_ctrllimited[control]:
        forces = np.sort(model.actuator_ctrlrange[control] * model.actuator_gainprm[motor, 0])
    if model.actuator_forcelimited[motor]:
        forces = forces.clip(*model.actuator_forcerange[motor])
    return forces


def radian_of(model: mujoco.MjModel, anatomy: Anatomy, joint: int) -> float:
    """What stands for one radian in the joint's own unit."""
    return SLIDE_PER_RADIAN * anatomy.size if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_SLIDE else 1.0


def least_inertia(model: mujoco.MjModel, joint: int) -> float:
    """What the joint meets when all other joints give way."""
    return 1 / model.dof_invweight0[model.jnt_dofadr[joint]]


def _stiffness(model: mujoco.MjModel, anatomy: Anatomy, joint: int, frequency: float, most_torque: float) -> float:
    radian = radian_of(model, anatomy, joint)
    carries_the_weight = anatomy.mass * anatomy.gravity * anatomy.size / radian**2
    follows_the_gait = model.dof_M0[model.jnt_dofadr[joint]] * (2 * 2 * np.pi * frequency) ** 2
    within_its_strength = most_torque / (SATURATION_ERROR * radian)
    integrates_stably = least_inertia(model, joint) * (0.7 / model.opt.timestep) ** 2
    return float(min(max(carries_the_weight, follows_the_gait), within_its_strength, integrates_stably))


def _damping(model: mujoco.MjModel, anatomy: Anatomy, joint: int, stiffness: float) -> float:
    dof = model.jnt_dofadr[joint]
    for_the_swinging_limb = np.sqrt(stiffness * model.dof_M0[dof])  # This is half of the critical damping.
    for_the_carried_body = 0.15 * stiffness * anatomy.time_scale
    integrates_stably = 0.7 * least_inertia(model, joint) / model.opt.timestep
    wanted = max(for_the_swinging_limb, for_the_carried_body) - model.dof_damping[dof]
    return float(np.clip(wanted, 0, integrates_stably))


def map_actions(model: mujoco.MjModel, anatomy: Anatomy, action_range: float) -> ActionMap:
    """A servo on a joint swings about the standing pose. Any other actuator gets the whole of its control range."""
    controls: list[int] = []
    centre: list[float] = []
    reach: list[float] = []
    others: list[int] = []
    driven = driven_controls(model)
    for actuator in range(model.nactuator):
        own = controls_of(model, actuator)
        hinge = driven_scalar_joint(model, actuator)
        ball = driven_joint(model, actuator) if is_orientation_servo(model, actuator) else None
        if hinge is not None and is_position_servo(model, actuator):
            per_angle = control_per_angle(model, actuator)
            swing = swing_of(model, anatomy, hinge, action_range)
            limits = control_range(model, own[0])
            half_range = np.inf if limits is None else np.ptp(limits) / 2
            controls.append(own[0])
            centre.append(control_at_zero(model, actuator) + per_angle * anatomy.pose[model.jnt_qposadr[hinge]])
            reach.append(np.sign(per_angle) * min(abs(per_angle) * swing, half_range))
        elif ball is not None:
            standing = anatomy.pose[model.jnt_qposadr[ball] :][:4]
            is_quaternion = len(own) == 4  # Its parts change by half of the angle.
            controls += own
            centre.extend(standing if is_quaternion else _rotation_vector(standing))
            reach += [action_range / 2 if is_quaternion else action_range] * len(own)
        else:
            others += [control for control in own if control in driven]
    low, high = control_ranges(model, np.array(others, int)).T
    order = np.argsort(controls + others)
    return ActionMap(
        controls=np.array(controls + others)[order],
        centre=np.concatenate([centre, (low + high) / 2])[order],
        reach=np.concatenate([reach, (high - low) / 2])[order],
    )


def swing_of(model: mujoco.MjModel, anatomy: Anatomy, joint: int, action_range: float) -> float:
    swing = action_range * radian_of(model, anatomy, joint)
    is_other_limb = len(anatomy.leg_joints) and joint not in anatomy.leg_joints
    return swing * OTHER_JOINTS_SHARE if is_other_limb else swing


def _rotation_vector(quaternion: np.ndarray) -> np.ndarray:
    vector = np.zeros(3)
    mujoco.mju_quat2Vel(vector, quaternion, 1)
    return vector


def settled_activations(model: mujoco.MjModel, actions: ActionMap) -> dict[int, float]:
    """By their places in `act`, the activations that follow a control, as they are while the robot stands."""
    standing = dict(zip(actions.controls.tolist(), actions.centre.tolist(), strict=True))
    settled = {}
    for actuator in np.flatnonzero(model.actuator_actadr >= 0).tolist():
        own = controls_of(model, actuator)
        if int(model.actuator_dyntype[actuator]) in (mujoco.mjtDyn.mjDYN_PID, mujoco.mjtDyn.mjDYN_DCMOTOR):
            # Only a limit on the setpoint's slew follows it. The other states, such as an integral, start at zero.
            is_pid = model.actuator_dyntype[actuator] == mujoco.mjtDyn.mjDYN_PID
            if not (is_pid and model.actuator_dynprm[actuator, 1] > 0):
                continue
        settled[int(model.actuator_actadr[actuator])] = standing[own[0]]
    return settled
