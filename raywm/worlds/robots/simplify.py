"""A model that is cheap to train on, and how each episode varies it."""

import copy

import mujoco
import numpy as np

from raywm.worlds.robots.robot import Robot

FOOT_BIT = 1 << 30  # Of the collision masks.
SOLVER_ITERATIONS = 10
MOST_IMPRATIO = 10  # More costs the solver time, and grips no better.
TYPICAL_RATE = 3.0  # Rad/s. Damping stands in for a joint's dry friction, and equals it at this rate.


def simplified(robot: Robot, timestep: float) -> mujoco.MjModel:
    """Only the feet collide, and not with the robot. The arrays keep their sizes.

    The feet keep their friction against twisting and rolling. A policy that never met it falls short of its commands.
    """
    model = copy.copy(robot.model)
    options = model.opt
    options.timestep = timestep
    options.integrator = mujoco.mjtIntegrator.mjINT_EULER
    options.solver = mujoco.mjtSolver.mjSOL_NEWTON
    options.impratio = min(options.impratio, MOST_IMPRATIO)
    options.iterations = options.ls_iterations = SOLVER_ITERATIONS
    options.tolerance = 1e-4
    options.noslip_iterations = 0
    options.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR | mujoco.mjtDisableBit.mjDSBL_MIDPHASE
    options.disableflags &= ~(int(mujoco.mjtDisableBit.mjDSBL_EULERDAMP) | int(mujoco.mjtDisableBit.mjDSBL_REFSAFE))

    in_robot = model.body_rootid[model.geom_bodyid] == robot.anatomy.trunk
    feet = np.concatenate(robot.feet.geoms)
    collides = (model.geom_contype | model.geom_conaffinity) != 0
    model.geom_contype[in_robot] = model.geom_conaffinity[in_robot] = 0
    model.geom_contype[feet] = FOOT_BIT * collides[feet]
    model.geom_conaffinity[collides & ~in_robot] |= FOOT_BIT
    for of_bodies, of_geoms in (
        (model.body_contype, model.geom_contype),
        (model.body_conaffinity, model.geom_conaffinity),
    ):
        of_bodies[:] = 0
        np.bitwise_or.at(of_bodies, model.geom_bodyid, of_geoms)

    # A joint's own damping is integrated implicitly, and so is stable in a long step even at the torque limit.
    model.actuator_biasprm[:, 2] = 0
    model.dof_damping[robot.servos.dofs] = robot.servos.damping
    model.dof_damping += model.dof_frictionloss / TYPICAL_RATE
    model.dof_frictionloss[:] = 0
    return model


def scaled_fields(
    model: mujoco.MjModel, mass: np.ndarray, friction: np.ndarray, strength: np.ndarray, damping: np.ndarray
) -> dict[str, np.ndarray]:
    """For `sim.scale_model`, from factors for each body [B, nbody], episode [B], motor [B, J] and dof [B, nv]."""
    fields = {"body_mass": mass, "body_inertia": mass[..., None], "dof_damping": damping}
    fields |= dict.fromkeys(["actuator_gainprm", "actuator_biasprm", "actuator_forcerange"], strength[..., None])
    return fields | dict.fromkeys(["geom_friction", "pair_friction"][: 1 + bool(model.npair)], friction[:, None, None])
