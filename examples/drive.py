"""Steer a robot in plain MuJoCo with an exported joystick policy. It needs mujoco and onnxruntime, and no raywm.

python examples/drive.py scene.xml robot.onnx --command 0.5 0 0.3    # prints how it moved
python examples/drive.py scene.xml robot.onnx --view                 # arrow keys steer; 0 stops
"""

import argparse
import json
import time
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime

# GLFW's codes of the arrow keys, Page Up and Page Down, and the change of command that each makes.
KEYS = {265: (1, 0, 0), 264: (-1, 0, 0), 263: (0, 0, 1), 262: (0, 0, -1), 266: (0, 1, 0), 267: (0, -1, 0)}


def load_scene(path):
    """A URDF has no floor and no free joint, and its links may overlap."""
    spec = mujoco.MjSpec.from_file(path)
    if path.lower().endswith(".urdf"):
        folder = Path(path).absolute().parent
        for mesh in spec.meshes:  # MuJoCo cannot follow package://
            parts = Path(mesh.file).parts
            places = [base.joinpath(*parts[i:]) for i in range(len(parts)) for base in (folder, folder.parent)]
            mesh.file = next((str(place) for place in places if place.is_file()), mesh.file)
        for geom in spec.geoms:
            geom.conaffinity = 0
        if not any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in spec.joints):
            spec.worldbody.first_body().add_freejoint()
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
        spec.compiler.balanceinertia = True
    return spec.compile()


class Driver:
    """The loop that a real robot runs: read the sensors, call the graph, and hand the targets to the motors."""

    def __init__(self, scene, controller, delay=0):
        self.session = onnxruntime.InferenceSession(controller)
        self.robot = robot = json.loads(self.session.get_modelmeta().custom_metadata_map["raywm.robot"])
        self.model = model = load_scene(scene)
        self.data = mujoco.MjData(model)
        # A joint with no name goes by its number, as in "joint 3".
        names = [model.joint(joint).name or f"joint {joint}" for joint in range(model.njnt)]
        joints = [names.index(name) for name in robot["joints"]]
        self.angles, self.rates = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
        self.trunk = model.body_rootid[model.jnt_bodyid[joints[0]]]
        self.free = self.data.joint(model.body_jntadr[self.trunk])
        self.limits = np.array([ends or (-np.inf, np.inf) for ends in robot["torque_limits"]]).T
        # The motors below take the place of the file's actuators, and of the damping that stands for their drivers.
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION
        model.dof_damping[self.rates] = 0
        model.actuator_damping[:] = 0
        self.delay = delay
        self.reset()

    def reset(self):
        mujoco.mj_resetData(self.model, self.data)
        self.free.qpos = self.robot["trunk_pose"]
        self.data.qpos[self.angles] = self.robot["home"]
        self.state = np.zeros(self.session.get_inputs()[-1].shape[1])
        self.sent = [np.array(self.robot["home"])] * self.delay

    def axes(self, orientation=None):
        axes = np.zeros(9)
        mujoco.mju_quat2Mat(axes, self.free.qpos[3:] if orientation is None else orientation)
        return axes.reshape(3, 3)

    def step(self, command):
        data, robot = self.data, self.robot
        inputs = {
            "gyro": self.free.qvel[3:],
            "gravity": -self.axes()[2],
            "joint_positions": data.qpos[self.angles],
            "joint_velocities": data.qvel[self.rates],
            "command": command,
            "state": self.state,
        }
        batch = {name: np.float32([value]) for name, value in inputs.items()}
        (targets,), (self.state,) = self.session.run(["targets", "next_state"], batch)
        self.sent.append(targets)
        targets = self.sent.pop(0)
        for _ in range(round(robot["period"] / self.model.opt.timestep)):
            self.servo(targets)

    def servo(self, targets):
        data, robot = self.data, self.robot
        torques = robot["stiffness"] * (targets - data.qpos[self.angles]) - robot["damping"] * data.qvel[self.rates]
        data.qfrc_applied[self.rates] = torques.clip(*self.limits)
        mujoco.mj_step(self.model, data)

    def motion(self):
        """Forward speed, sideways speed, rate of turn, and the cosine of tilt. The controller sees none of them."""
        standing = self.axes(self.robot["trunk_pose"][3:])
        level = standing @ self.axes().T
        return np.array([*(level @ self.free.qvel[:3])[:2], (standing @ self.free.qvel[3:])[2], level[2, 2]])


def view(driver, command):
    import mujoco.viewer

    most = np.array(driver.robot["command_limits"])

    def press(key):
        command[:] = 0 if key == ord("0") else np.clip(command + most * KEYS.get(key, 0) / 4, -most, most)

    with mujoco.viewer.launch_passive(driver.model, driver.data, key_callback=press) as viewer:
        while viewer.is_running():
            due = time.monotonic() + driver.robot["period"]
            driver.step(command)
            viewer.cam.lookat = driver.free.qpos[:3]
            viewer.sync()
            time.sleep(max(0, due - time.monotonic()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scene", help="the MJCF or URDF file")
    parser.add_argument("controller", help="the ONNX file")
    parser.add_argument("--command", type=float, nargs=3, default=[0.5, 0, 0], metavar=("FORWARD", "LEFT", "TURN"))
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--delay", type=int, default=0, help="control steps before targets reach the motors")
    parser.add_argument("--view", action="store_true", help="open MuJoCo's viewer")
    given = parser.parse_args()
    driver = Driver(given.scene, given.controller, given.delay)
    command = np.array(given.command)
    if given.view:
        return view(driver, command)
    for second in range(1, given.seconds + 1):
        motions = []
        for _ in range(round(1 / driver.robot["period"])):
            driver.step(command)
            motions.append(driver.motion())
        forward, left, turn, _ = np.mean(motions, 0)
        print(f"{second:3} s: forward {forward:5.2f} m/s, left {left:5.2f} m/s, turn {turn:5.2f} rad/s")
        if motions[-1][3] < 0.5:
            raise SystemExit("It fell.")


if __name__ == "__main__":
    main()
