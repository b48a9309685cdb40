"""A joystick policy as a robot's whole controller: from its sensors and a command to joint targets."""

import json

import numpy as np
import onnx

from raywm import __version__
from raywm.policies.policy import Policy
from raywm.reports.onnx.export import decide, metadata_of
from raywm.reports.onnx.graph import Graph
from raywm.worlds.robots.joystick import Joystick


def controller_to_onnx(policy: Policy, task: Joystick) -> onnx.ModelProto:
    """The state is a flag that it has begun, the clock's step, the last action, older frames, and any memory."""
    controller = task.controller
    joints = len(controller.reach)
    graph = Graph()
    readings = [graph.input(name, np.float32, [width]) for name, width in controller.widths.items()]
    most = controller.most_command.astype(np.float32)
    command = graph.clip(graph.input("command", np.float32, [3]), -most, most)
    older = controller.history - 1
    widths = [1, 1, joints, *[controller.frame_size] * older, *policy.network.kind.memory]
    begun, step, last_action, *rest = graph.split(graph.input("state", np.float32, [sum(widths)]), widths)

    newest = graph.join([*readings, last_action])
    frames = [newest, *(graph.op("Where", graph.op("Greater", begun, 0.0), old, newest) for old in rest[:older])]
    row = graph.op("Reshape", graph.cast(step, np.int64), [-1])
    clock = graph.op("Gather", controller.gait.clock.astype(np.float32), row)
    action, memory = decide(graph, policy, graph.join([*frames, command, clock]), np.float32, rest[older:])

    pattern = controller.gait.pattern.astype(np.float32)
    commanded = graph.op("MatMul", graph.op("Reshape", command, [-1, 1, 3]), graph.op("Gather", pattern[:, 1:], row))
    stride = graph.op("Add", graph.op("Gather", pattern[:, 0], row), graph.op("Reshape", commanded, [-1, joints]))
    targets = graph.op("Add", stride, graph.op("Mul", action, controller.reach.astype(np.float32)))
    graph.output("targets", graph.clip(targets, *controller.servos.ranges.astype(np.float32)), np.float32, [joints])

    next_step = graph.op("Mod", graph.op("Add", step, 1.0), float(controller.gait.steps), fmod=1)
    carried = [graph.op("Max", begun, 1.0), next_step, action, *frames[:older], *memory]
    graph.output("next_state", graph.join(carried), np.float32, [sum(widths)])
    return graph.model(__version__, metadata_of(policy) | {"raywm.robot": json.dumps(_robot(task))})


def _robot(task: Joystick) -> dict[str, object]:
    servos = task.robot.servos
    anatomy = task.robot.anatomy
    return {
        "joints": servos.names,
        "home": servos.home.tolist(),
        "stiffness": servos.stiffness.tolist(),
        "damping": servos.damping.tolist(),
        "period": task.controller.period,
        "torque_limits": [ends if np.isfinite(ends).all() else None for ends in servos.limits.T.tolist()],
        "trunk_pose": anatomy.pose[anatomy.qpos_start :][:7].tolist(),
        "command_limits": task.controller.most_command.tolist(),
    }
