"""What a model's actuators drive, and the ranges of their controls.

An actuator may have several controls, or none, and several outputs. MuJoCo numbers each of the three on its own.
"""

import mujoco
import numpy as np

from raywm.errors import InputError
from raywm.worlds.robots.model import KEY

SCALAR_JOINTS = (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)
_CONTROLLERS = (mujoco.mjtGain.mjGAIN_PID, mujoco.mjtGain.mjGAIN_DCMOTOR)


def controls_of(model: mujoco.MjModel, actuator: int) -> range:
    first = int(model.actuator_ctrladr[actuator])
    return range(first, first + int(model.actuator_ctrlnum[actuator]))


def gear_of(model: mujoco.MjModel, actuator: int) -> float:
    return float(model.actuator_gear[model.actuator_outadr[actuator], 0])


def driven_joint(model: mujoco.MjModel, actuator: int) -> int | None:
    """None for an actuator on a tendon, a site or a body."""
    # MuJoCo's enums do not count a NumPy integer as their equal, so `in` needs a plain one.
    transmission = int(model.actuator_trntype[actuator])
    target, reference_site = model.actuator_trnid[actuator]
    on_joint = transmission in (mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT)
    on_ball = transmission == mujoco.mjtTrn.mjTRN_SO3 and reference_site < 0
    return int(target) if on_joint or on_ball else None


def driven_scalar_joint(model: mujoco.MjModel, actuator: int) -> int | None:
    """The hinge or slide that an actuator drives, if it drives one."""
    joint = driven_joint(model, actuator)
    if joint is None or gear_of(model, actuator) == 0:
        return None
    return joint if int(model.jnt_type[joint]) in SCALAR_JOINTS else None


def has_setpoint(model: mujoco.MjModel, actuator: int) -> bool:
    """Its first control is the length to reach. A velocity and a force to add may follow."""
    has_controller = int(model.actuator_gaintype[actuator]) in _CONTROLLERS
    return has_controller and bool(model.actuator_ctrlspec[actuator] & int(mujoco.mjtCtrlInput.mjINPUT_POS))


def is_orientation_servo(model: mujoco.MjModel, actuator: int) -> bool:
    """Its controls are a rotation vector or a quaternion."""
    return bool(model.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_SO3)


def is_position_servo(model: mujoco.MjModel, actuator: int) -> bool:
    """It has a setpoint, or its force is gain · control − stiffness · length and its control is no rate."""
    if model.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_PID or has_setpoint(model, actuator):
        return has_setpoint(model, actuator)
    return bool(
        model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_AFFINE
        and model.actuator_dyntype[actuator] != mujoco.mjtDyn.mjDYN_INTEGRATOR
        and model.actuator_biasprm[actuator, 1] < 0
        and model.actuator_gainprm[actuator, 0] != 0
    )


def is_motor(model: mujoco.MjModel, actuator: int) -> bool:
    """Its force is gain · control."""
    return bool(
        model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_NONE
        and model.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_FIXED
        and model.actuator_dyntype[actuator] == mujoco.mjtDyn.mjDYN_NONE
        and model.actuator_gainprm[actuator, 0] != 0
    )


def control_per_angle(model: mujoco.MjModel, servo: int) -> float:
    """The control at which a position servo on a joint rests, for each radian of that joint."""
    if has_setpoint(model, servo):
        return gear_of(model, servo)
    return float(gear_of(model, servo) * -model.actuator_biasprm[servo, 1] / model.actuator_gainprm[servo, 0])


def control_at_zero(model: mujoco.MjModel, servo: int) -> float:
    """The control at which a position servo rests with its joint at zero."""
    if has_setpoint(model, servo):
        return 0.0
    return float(-model.actuator_biasprm[servo, 0] / model.actuator_gainprm[servo, 0])


def control_range(model: mujoco.MjModel, control: int) -> np.ndarray | None:  # [2]
    """Its `ctrlrange`, or else what a motor's force limit, a servo's joint range or a rotation implies."""
    if _has_range(model, control):
        return model.actuator_ctrlrange[control].copy()
    actuator = _actuator_of(model, control)
    if is_orientation_servo(model, actuator):
        is_quaternion = model.actuator_ctrlspec[actuator] == mujoco.mjtCtrlChart.mjCHART_QUAT
        return np.array([-1.0, 1.0]) * (1 if is_quaternion else np.pi)
    joint = driven_scalar_joint(model, actuator)
    if is_motor(model, actuator):
        gain = model.actuator_gainprm[actuator, 0]
        if model.actuator_forcelimited[actuator]:
            return np.sort(model.actuator_forcerange[actuator] / gain)
        if joint is not None and model.jnt_actfrclimited[joint]:
            return np.sort(model.jnt_actfrcrange[joint] / (gain * gear_of(model, actuator)))
    if is_position_servo(model, actuator) and joint is not None and model.jnt_limited[joint]:
        return np.sort(model.jnt_range[joint] * control_per_angle(model, actuator))
    return None


def control_ranges(model: mujoco.MjModel, controls: np.ndarray) -> np.ndarray:  # [len(controls), 2]
    ranges = [control_range(model, control) for control in controls]
    lacking = {_actuator_of(model, control) for control, ends in zip(controls, ranges, strict=True) if ends is None}
    if lacking:
        names = ", ".join(model.actuator(actuator).name or f"number {actuator}" for actuator in sorted(lacking))
        raise InputError(
            f"these actuators have no range, so their actions would have none: {names}. "
            'Give each a ctrlrange, such as ctrlrange="-1 1".',
            KEY,
        )
    return np.array(ranges).reshape(-1, 2)


def driven_controls(model: mujoco.MjModel) -> np.ndarray:
    """Those that actions set. What may follow a setpoint stays at zero, unless the model gives it a range."""
    is_driven = np.ones(model.nu, bool)
    for actuator in range(model.nactuator):
        if has_setpoint(model, actuator):
            for control in controls_of(model, actuator)[1:]:
                is_driven[control] = _has_range(model, control)
    return np.flatnonzero(is_driven)


def require_actuators(model: mujoco.MjModel) -> None:
    if not model.nu:
        raise InputError("the model has no actuator, so a policy can do nothing. Add an <actuator> section.", KEY)


def _has_range(model: mujoco.MjModel, control: int) -> bool:
    return bool(np.ptp(model.actuator_ctrlrange[control]) > 0)


def _actuator_of(model: mujoco.MjModel, control: int) -> int:
    return int(np.repeat(np.arange(model.nactuator), model.actuator_ctrlnum)[control])
