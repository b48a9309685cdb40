"""Walking and standing for any legged model: the task behind `env.id: scene.xml`."""

import math
from typing import Any, Literal

import gymnasium as gym
import mujoco
import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from raywm.errors import InputError
from raywm.settings import Settings
from raywm.worlds.robots.actuators import require_actuators
from raywm.worlds.robots.anatomy import read_anatomy, require_floor_ahead
from raywm.worlds.robots.model import ModelSource, load_model
from raywm.worlds.robots.obstacles import obstacle_notice
from raywm.worlds.robots.parts import LEAST_HEIGHT, LEAST_UPRIGHT, Delay, Pushes
from raywm.worlds.robots.servos import close_position_loops, map_actions, settled_activations
from raywm.worlds.robots.sim import Sim
from raywm.worlds.robots.task import MujocoTask, parse_kwargs
from raywm.worlds.robots.urdf import is_urdf, load_scene

SPEED_TOLERANCE = 0.15
STEPS_PER_STRIDE = 20
LONGEST_PERIOD = 0.025  # Seconds between actions.
STRIDES_PER_TIME_SCALE = 0.44  # This gives 2.5 strides a second for legs of 0.3 m.
LONGEST_STRIDE = 1.8  # In leg lengths.

# The columns with which the measurements begin. The trunk's turning rates, the joints and the clock follow.
PITCH, ROLL, HEADING, HEIGHT, FORWARD, SIDEWAYS = range(6)
# Each measurement is made free of units, and is then weighted so. A search explores most along the largest inputs.
WEIGHTS = {"tilt": 4.0, "heading": 3.0, "height": 4.0, "velocity": 3.0, "turning": 2.0}
WEIGHTS |= {"angle": 1.5, "joint_rate": 0.3, "clock": 3.0}
ALIVE = 1.4
COSTS = {"tilt": 0.3, "heading": 0.5, "height": 0.3, "sideways": 0.3, "action": 0.05}
MOST_SPEED_COST = 1.3  # It is less than ALIVE, so staying up always pays more than falling.


class LeggedSettings(Settings):
    task: Literal["walk", "stand"] = "walk"
    """Walk along the world's x axis, or stay in place."""
    speed: float | None = None
    """Metres a second. Default: 1 for `walk`. A negative speed walks backward."""
    seconds: PositiveFloat = 20.0
    """The length of an episode."""
    keyframe: str | None = None
    """The standing pose. Default: `home`, or else the first keyframe, or else the model's own pose."""
    forward: Literal["auto", "x", "y", "-x", "-y"] = "auto"
    """The world axis that the robot faces in its file. It is turned to face x."""
    gait_frequency: PositiveFloat | None = None
    """Cycles a second of the clock that the policy sees. Default: from the legs' length and the speed."""
    frame_skip: PositiveInt | None = None
    """Physics steps for each action. Default: about 20 actions a cycle, and at least 40 a second."""
    action_range: PositiveFloat = 0.6
    """Radians that an action of 1 moves a leg joint's target from the standing pose."""
    stiffness: PositiveFloat | None = None
    """The gain of the servo around each torque motor, in N·m/rad. Default: from the robot's weight and size."""
    damping: NonNegativeFloat | None = None
    """That servo's damping, in N·m·s/rad."""
    sensor_noise: NonNegativeFloat = 0.0
    """The standard deviation of noise on each observation but the clock. Observations are of order 1."""
    action_delay: int = Field(0, ge=0, le=1000)
    """Steps before an action takes effect."""
    push: NonNegativeFloat = 0.0
    """Metres a second that a push adds to the trunk, in a random level direction."""
    push_every: PositiveFloat = 2.0
    """Seconds between pushes."""
    camera: str | None = None
    """One of the model's cameras, for videos. Default: one that follows the robot."""

    @property
    def target_speed(self) -> float:
        if self.task == "stand" and self.speed:
            raise InputError("has no meaning with task: stand. Remove it.", "env.kwargs.speed")
        if self.speed is None:
            return 1.0 if self.task == "walk" else 0.0
        return self.speed


class Legged(MujocoTask):
    derived = "none"
    starts_at_home = False  # `start` sets the whole state.
    reads_goals = True

    def __init__(self, model: ModelSource, /, render_mode: str | None = None, **kwargs: Any) -> None:
        self.settings = settings = parse_kwargs(LeggedSettings, kwargs)
        built = load_model(load_scene(model) if is_urdf(model) else model)
        require_actuators(built)
        self.anatomy = anatomy = read_anatomy(built, settings.keyframe, settings.forward)
        self.speed = settings.target_speed
        require_floor_ahead(built, anatomy, self.speed * settings.seconds)

        natural_frequency = STRIDES_PER_TIME_SCALE / anatomy.time_scale
        needed_frequency = abs(self.speed) / (LONGEST_STRIDE * anatomy.size)
        self.frequency = settings.gait_frequency or max(natural_frequency, needed_frequency)
        period = min(1 / (STEPS_PER_STRIDE * self.frequency), LONGEST_PERIOD)
        self.frame_skip = settings.frame_skip or max(1, round(period / built.opt.timestep))
        self.max_steps = math.ceil(round(settings.seconds / (self.frame_skip * built.opt.timestep), 6))
        self.camera = settings.camera
        self.followed_body = anatomy.trunk

        close_position_loops(built, anatomy, self.frequency, settings.stiffness, settings.damping)
        self.actions = map_actions(built, anatomy, settings.action_range)
        super().__init__(built, render_mode)
        self.action_space = gym.spaces.Box(-1, 1, self.actions.controls.shape, np.float32)
        self._activations = settled_activations(built, self.actions)
        self._unit_speed = anatomy.size / anatomy.time_scale
        self._delay = Delay(settings.action_delay)
        self._pushes = Pushes(anatomy, settings.push, max(1, round(settings.push_every / self.dt)))
        self._lay_out_measurements()

    def notes(self) -> list[str]:
        distance = self.speed * self.settings.seconds
        return obstacle_notice(self.model, self.anatomy, abs(distance), [0 if distance > 0 else math.pi])

    def _lay_out_measurements(self) -> None:
        """All is worked out here, so that a step takes few calls to NumPy."""
        anatomy = self.anatomy
        model = self.model
        position = anatomy.qpos_start
        self._quaternion = slice(position + 3, position + 7)
        self._attitude = _attitude_matrix(anatomy.pose[self._quaternion])
        angles = model.jnt_qposadr[anatomy.joints]
        trunk_rates = model.nq + anatomy.qvel_start + np.arange(6)
        joint_rates = model.nq + model.jnt_dofadr[anatomy.joints]
        attitude = model.nq + model.nv + np.arange(3)
        # Each group gives its columns in [qpos, qvel, attitude], its value at rest, and its unit over its weight.
        groups = [
            (attitude[:2], 0.0, WEIGHTS["tilt"]),
            (attitude[2:], 0.0, WEIGHTS["heading"]),
            ([position + 2], anatomy.pose[position + 2], WEIGHTS["height"] / anatomy.height),
            (trunk_rates[:3], 0.0, WEIGHTS["velocity"] / self._unit_speed),
            (trunk_rates[3:], 0.0, WEIGHTS["turning"] * anatomy.time_scale),
            (angles, anatomy.pose[angles], WEIGHTS["angle"]),
            (joint_rates, 0.0, WEIGHTS["joint_rate"] * anatomy.time_scale),
            ([0, 0], 0.0, 0.0),  # This is room for the clock.
        ]
        self._columns = np.concatenate([columns for columns, _, _ in groups])
        self._rest = np.concatenate([np.broadcast_to(rest, len(columns)) for columns, rest, _ in groups])
        self._scale = np.concatenate([np.full(len(columns), scale) for columns, _, scale in groups])

    def start(self, sim: Sim) -> None:
        anatomy = self.anatomy
        memory = sim.memory
        sim.qpos[:] = anatomy.pose
        sim.ctrl[:, self.actions.controls] = self.actions.centre
        sim.act[:, list(self._activations)] = list(self._activations.values())
        # Episodes start a little off course, so that even short ones teach the robot to steer.
        sim.qpos[:, self._quaternion] = _turned(anatomy.pose[self._quaternion], sim.uniform(-0.2, 0.2))
        velocity = slice(anatomy.qvel_start, anatomy.qvel_start + 2)
        sim.qvel[:, velocity] = sim.uniform(-0.03, 0.03, 2) * self._unit_speed
        sim.qvel[:, self.model.jnt_dofadr[anatomy.joints]] = sim.uniform(-0.1, 0.1, len(anatomy.joints))

        memory.target = np.array([self._target_of(task or {}) for task in sim.tasks])
        speed_unit = np.maximum(np.abs(memory.target), 0.25 * self._unit_speed)
        memory.wanted = np.zeros((len(sim), 6))
        memory.wanted[:, FORWARD] = memory.target
        memory.costs = np.empty((len(sim), 6))
        memory.costs[:, [PITCH, ROLL, HEADING]] = COSTS["tilt"], COSTS["tilt"], COSTS["heading"]
        memory.costs[:, HEIGHT] = COSTS["height"] / anatomy.height
        memory.costs[:, FORWARD] = 1 / speed_unit
        memory.costs[:, SIDEWAYS] = COSTS["sideways"] / speed_unit
        self._delay.start(sim, np.zeros(len(self.actions.controls), np.float32))
        self._pushes.start(sim)

    def _target_of(self, task: dict[str, float]) -> float:
        return task.get("velocity", self.speed * task.get("direction", 1))

    def control(self, sim: Sim, actions: np.ndarray) -> None:
        actions = self._delay(sim, np.minimum(np.maximum(actions, -1), 1))
        sim.ctrl[:, self.actions.controls] = self.actions.centre + self.actions.reach * actions
        self._pushes(sim)

    def measure(self, sim: Sim) -> None:
        quaternion = sim.qpos[:, self._quaternion]
        products = (quaternion[:, :, None] * quaternion[:, None, :]).reshape(-1, 1, 16)
        # One product for each row gives the same bits in a batch of any size.
        attitude = (products @ self._attitude)[:, 0]
        sim.memory.upright = attitude[:, 3]
        sim.memory.measured = np.concatenate([sim.qpos, sim.qvel, attitude], 1).take(self._columns, 1) - self._rest

    def reward(self, sim: Sim, actions: np.ndarray) -> np.ndarray:
        memory = sim.memory
        costs = np.abs(memory.measured[:, :6] - memory.wanted) * memory.costs
        action_cost = np.vecdot(actions, actions) * (COSTS["action"] / actions.shape[1])
        return ALIVE - np.minimum(costs.sum(1) + action_cost, MOST_SPEED_COST + 0.5)

    def ended(self, sim: Sim) -> np.ndarray:
        has_sunk = sim.memory.measured[:, HEIGHT] < (LEAST_HEIGHT - 1) * self.anatomy.height
        return has_sunk | (sim.memory.upright < LEAST_UPRIGHT)

    def observe(self, sim: Sim) -> np.ndarray:
        observations = sim.memory.measured * self._scale
        if self.settings.sensor_noise:
            observations += self.settings.sensor_noise * sim.normal(len(self._scale))
        phases = (2 * math.pi * self.frequency * self.dt * sim.ages).tolist()
        # NumPy's sine may give other bits in a longer array.
        observations[:, -2:] = [(math.sin(phase), math.cos(phase)) for phase in phases]
        observations[:, -2:] *= WEIGHTS["clock"]
        return observations

    def info(self, sim: Sim) -> dict[str, np.ndarray]:
        position = slice(self.anatomy.qpos_start, self.anatomy.qpos_start + 2)
        moved = sim.qpos[:, position] - self.anatomy.pose[position]
        speed = moved[:, 0] / (np.maximum(sim.ages, 1) * self.dt)
        target = sim.memory.target
        fell = self.ended(sim) | self.blew_up(sim)
        kept_pace = np.abs(speed - target) <= SPEED_TOLERANCE * np.abs(target)
        kept_place = np.hypot(*moved.T) <= self._room_to_stand(sim)
        return {
            "is_success": ~fell & np.where(target == 0, kept_place, kept_pace),
            "fell": fell,
            "speed": speed,
            "distance": moved[:, 0],
            "drift": np.abs(moved[:, 1]),
        }

    def _room_to_stand(self, sim: Sim) -> np.ndarray:
        """One leg's length, and as far again as the pushes so far would carry it in one time scale each."""
        pushes = np.ceil(sim.ages / self._pushes.every)
        return self.anatomy.size + pushes * self.settings.push * self.anatomy.time_scale


def _turned(quaternion: np.ndarray, angles: np.ndarray) -> np.ndarray:  # [B, 4]
    """The orientation, turned about the vertical by each angle."""
    w, x, y, z = quaternion
    return np.outer(np.cos(angles / 2), [w, x, y, z]) + np.outer(np.sin(angles / 2), [-z, -y, x, w])


def _attitude_matrix(standing: np.ndarray) -> np.ndarray:  # [16, 4]
    """From the products of a quaternion's parts to the sines of pitch, roll and heading, and the cosine of tilt.

    They are entries of the rotation away from the standing orientation, and each such entry is a quadratic form.
    """
    undo = np.zeros(4)
    mujoco.mju_negQuat(undo, standing)

    def entries(quaternion: np.ndarray) -> np.ndarray:
        relative = np.zeros(4)
        rotation = np.zeros(9)
        mujoco.mju_mulQuat(relative, quaternion, undo)
        mujoco.mju_quat2Mat(rotation, relative)
        return rotation[[6, 7, 3, 8]]

    # The polarisation identity recovers a quadratic form's matrix from its values.
    return np.array([(entries(a + b) - entries(a - b)) / 4 for a in np.eye(4) for b in np.eye(4)])
