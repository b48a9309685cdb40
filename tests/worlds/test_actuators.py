"""Actuators with several controls or outputs, and what a task reads after a step."""

import re

import mujoco
import numpy as np
import pytest

import raywm
from raywm.worlds.real.mujoco.entry import shipped_robots
from raywm.worlds.real.mujoco.world import MujocoWorld
from raywm.worlds.real.tasks import Ranges
from raywm.worlds.robots.legged import Legged
from raywm.worlds.settings import TaskSettings

QUADRUPED = shipped_robots()["raywm/quadruped.xml"].read_text()
CHAIN = """
<mujoco>
  <compiler angle="radian"/>
  <option gravity="0 0 0" integrator="implicitfast"/>
  <default><joint damping="1"/><geom size=".1" contype="0"/></default>
  <worldbody>
    <body><joint name="hip" range="-1 1"/><geom/></body>
    <body><joint name="neck" type="ball"/><geom/></body>
    <body><joint name="knee" range="-0.5 0.25"/><geom/></body>
  </worldbody>
  <actuator>
    <pid joint="hip" kp="20" gear="2" {pid}/>
    <orientation joint="neck" kp="20"/>
    <position joint="knee" kp="20" gear="3"/>
  </actuator>
</mujoco>
"""
SLIDER = """
<mujoco>
  <option gravity="0 0 0" timestep="0.01"><flag autoreset="{autoreset}"/></option>
  <worldbody>
    <body><joint name="x" type="slide" axis="1 0 0" stiffness="100"/><geom size=".1" mass="2"/><site name="s"/></body>
  </worldbody>
  <actuator><motor joint="x" ctrlrange="-5 5"/></actuator>
  <sensor><accelerometer name="acceleration" site="s"/></sensor>
</mujoco>
"""


class Plain(raywm.MujocoTask):
    def observe(self, sim):
        return sim.qpos

    def reward(self, sim, actions):
        return np.zeros(len(sim))


def test_actions_reach_the_controls_of_their_own_actuators():
    task = Plain(CHAIN.format(pid=""))
    np.testing.assert_allclose(task.action_space.high, [2, np.pi, np.pi, np.pi, 0.75], rtol=1e-6)
    task.reset(seed=0)
    for _ in range(200):
        pose, *_ = task.step(np.float32([1, 0, 0, 0.8, -0.9]))
    np.testing.assert_allclose(pose, [0.5, np.cos(0.4), 0, 0, np.sin(0.4), -0.3], atol=1e-3)


def test_a_velocity_input_with_a_range_is_an_action():
    assert Plain(CHAIN.format(pid='velrange="-7 7"')).action_space.high[:2].tolist() == [2, 7]


@pytest.mark.parametrize(("joint", "gears"), [("knee", [2, 1, 1, 1, 6]), ("neck", [2, 2, 2, 2, 3])])
def test_a_task_scales_the_gears_of_the_joint_that_it_names(joint, gears):
    ranges = Ranges(TaskSettings.parse({"gear": {joint: [1, 3]}}), Plain(CHAIN.format(pid="")).model)
    assert ranges.arrays({f"gear.{joint}": 2})["actuator_gear"][:, 0].tolist() == gears


def poses(robot, steps=40):
    robot.reset(seed=0)
    for _ in range(steps):
        robot.step(np.linspace(-0.2, 0.2, 12, dtype=np.float32))
    return robot.data.qpos


@pytest.mark.parametrize("extras", ["", 'input="pos vel ff"', 'slewmax="30" ki="0.01"'])
def test_a_robot_moves_with_pid_actuators_as_it_does_with_position_servos(extras):
    text = re.sub(r'\s+ctrl="[^"]*"', "", QUADRUPED)
    text = text.replace("<position name", f'<pid kp="45" kv="1" forcerange="-25 25" {extras} name')
    text = re.sub(r"<position kp[^>]*>", "", text)
    robot = Legged(text)
    assert robot.model.nu > 12 == robot.action_space.shape[0]
    np.testing.assert_allclose(poses(robot), poses(Legged(QUADRUPED)), atol=2e-3)


def test_motors_that_follow_an_orientation_servo_become_servos_on_their_own_joints():
    spec = mujoco.MjSpec.from_string(re.sub(r"<keyframe>.*</keyframe>", "", QUADRUPED, flags=re.S))
    tail = spec.worldbody.first_body().add_body(pos=[-0.3, 0, 0])
    tail.add_joint(name="tail", type=mujoco.mjtJoint.mjJNT_BALL)
    tail.add_geom(type=mujoco.mjtGeom.mjGEOM_SPHERE, size=[0.02, 0, 0], mass=0.05)
    actuators = '<orientation joint="tail" kp="1"/><motor joint="front_left_knee" gear="2" ctrlrange="-9 9"/>'
    text = re.sub(r"<actuator>.*</actuator>", f"<actuator>{actuators}</actuator>", spec.to_xml(), flags=re.S)
    robot = Legged(re.sub(r"<general [^>]*>", "", text))
    assert robot.actions.centre.tolist() == pytest.approx([0, 0, 0, -1.6])
    assert robot.model.actuator_ctrlrange[3].tolist() == [-2.6, -0.6]
    assert robot.model.actuator_forcerange[1].tolist() == [-9, 9]


class Senses(Plain):
    def observe(self, sim):
        return np.column_stack([sim.qpos, sim.sensor("acceleration")[:, 0], sim.qacc])


def first_steps(task, action):
    """Of the plain environment and of a batch: the observation, and whether it terminated."""
    task.reset(seed=0)
    plain = task.step(np.float32([action]))
    world = MujocoWorld(task, None, 100, {})
    world.reset(np.arange(1), np.arange(1))
    batched = world.step(np.float32([[action / 5]]))
    return [(plain[0], plain[2]), (batched[0][0], batched[2][0])]


def test_an_accelerometer_reads_the_state_after_the_step():
    for (position, sensed, acceleration), _ in first_steps(Senses(SLIDER.format(autoreset="enable")), 5):
        assert position > 0
        assert sensed == acceleration == pytest.approx((5 - 100 * position) / 2, rel=1e-12)


@pytest.mark.parametrize("autoreset", ["enable", "disable"])
@pytest.mark.parametrize("velocity", [np.nan, 1e12])
def test_an_unstable_state_ends_the_episode(autoreset, velocity):
    class Breaks(Plain):
        def control(self, sim, actions):
            sim.qvel[:] = velocity

    assert [terminated for _, terminated in first_steps(Breaks(SLIDER.format(autoreset=autoreset)), 0)] == [True, True]
