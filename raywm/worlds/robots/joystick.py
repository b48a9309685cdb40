"""`task: joystick`: a legged robot follows commands of speed and turn, from its own sensors."""

import copy
import math
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np

from raywm.errors import InputError, nearest
from raywm.stored import Tree
from raywm.worlds.robots import rewards
from raywm.worlds.robots.anatomy import require_floor_ahead
from raywm.worlds.robots.controller import Controller
from raywm.worlds.robots.figures import Tracking, Wear
from raywm.worlds.robots.gait import Gait, style_of
from raywm.worlds.robots.joystick_settings import JoystickSettings, TrainingSettings
from raywm.worlds.robots.model import ModelSource, name_of
from raywm.worlds.robots.obstacles import obstacle_notice
from raywm.worlds.robots.parts import Commands, Delay, Pushes, Trunk
from raywm.worlds.robots.robot import Robot
from raywm.worlds.robots.sensors import Sensors
from raywm.worlds.robots.servos import swing_of
from raywm.worlds.robots.sim import Sim
from raywm.worlds.robots.simplify import scaled_fields, simplified
from raywm.worlds.robots.stance import AXES
from raywm.worlds.robots.task import MujocoTask, parse_kwargs

LONGEST_PERIOD = 0.02  # Seconds between actions.
FEWEST_STEPS = 14  # In a stride.
BRISK = 0.6  # A brisk pace, in leg lengths for each time scale. It is 1 m/s for legs of 0.3 m.
FREE = 0.7  # Feet that make less than this share of a step aside get no sideways commands.
NEAR_FLOOR = 0.015  # In leg lengths. A foot this low lands within the step, and so should already be still.
REVERSALS = 0.3  # The share of training's commands that undo the last. Falls come at these.
PPO: Tree = {
    "envs": 256,
    "block": 128,
    "segment_steps": 16,
    "lag": 1,
    "epochs": 3,
    "batch_size": 1024,
    "std": 0.3,
    "entropy": 0.003,
    "average": 0.95,
    "policy": {"hidden": [128, 64]},
    "critic": {"hidden": [128, 64]},
    "eval": {"every": 150, "episodes": 4},  # A step of the file costs ten of the training copy's.
}


class Joystick(MujocoTask):
    """To change the reward, extend `terms` and `weights`."""

    starts_at_home = False  # `start` sets the whole state.
    weights: ClassVar[dict[str, float]] = {
        "alive": 3.0,  # It keeps a stumbling robot's reward above 0, where the other terms still guide it.
        "lag": -2.0,  # The other terms of speed are flat far from the command.
        "speed": 1.5,
        "turn": 0.5,
        "mean_speed": 4.0,
        "mean_turn": 1.0,
        "gait": 0.7,
        "bounce": -0.5,
        "wobble": -0.02,
        "tilt": -8.0,
        "height": -2.0,
        "action": -0.3,
        "action_change": -0.3,
        "slip": -3.5,
        "strain": -1.0,
        "scrape": -1.5,
        "crowding": -3.0,
    }

    def __init__(self, model: ModelSource | None = None, /, render_mode: str | None = None, **kwargs: Any) -> None:
        self.settings: JoystickSettings = parse_kwargs(JoystickSettings, kwargs)
        settings = self.settings
        for name in settings.weights.keys() - self.weights.keys():
            raise InputError(f"the reward has no term {name!r}. {nearest(name, self.weights)}", "env.kwargs.weights")
        self._weights = self.weights | settings.weights
        self.robot = robot = Robot(self._declared_model() if model is None else model, settings)
        anatomy = robot.anatomy
        self._style = style = style_of(robot)
        self.suggested = {"ppo": PPO | {"gamma": style.gamma, "gae_lambda": style.gae_lambda}} | self.suggested
        frequency = settings.gait_frequency or style.frequency / anatomy.time_scale
        period = min(LONGEST_PERIOD, 1 / (FEWEST_STEPS * frequency))
        self.frame_skip = settings.frame_skip or max(1, round(period / robot.model.opt.timestep))
        self.camera = settings.camera
        self.followed_body = anatomy.trunk
        super().__init__(robot.model, render_mode)
        self.max_steps = math.ceil(round(settings.seconds / self.dt, 6))
        self.action_space = gym.spaces.Box(-1, 1, robot.servos.home.shape, np.float32)

        self._brisk = BRISK * anatomy.size / anatomy.time_scale
        self.trunk = Trunk(anatomy)
        self.sensors = Sensors(robot.servos, settings.sensor_noise)
        self.controller = self._choose_controller(frequency)
        for sign in (1, -1):
            require_floor_ahead(self.model, anatomy, sign * self._range())
        self.commands = Commands(self.controller.most_command.tolist(), self._steps(settings.command_every))
        self.delay = Delay(settings.action_delay)
        self.pushes = Pushes(anatomy, settings.push, self._steps(settings.push_every))
        self._tracking = Tracking(self.dt)
        self._wear: Wear | None = Wear(robot, self.dt)
        self._variation: TrainingSettings | None = None

    def _steps(self, seconds: float) -> int:
        return max(1, round(seconds / self.dt))

    def _range(self) -> float:
        """Metres from the start. Random commands cancel out, so it seldom strays further than two would take it."""
        settings = self.settings
        seconds = settings.seconds if settings.command else min(settings.seconds, 2 * settings.command_every)
        return seconds * math.hypot(*(settings.command or self.controller.most_command)[:2])

    def _choose_controller(self, frequency: float) -> Controller:
        settings = self.settings
        robot = self.robot
        style = self._style
        stride = 2 * max(2, round(0.5 / (frequency * self.dt)))
        lift = settings.lift or round(style.lift * robot.anatomy.size, 3)
        gait = Gait(robot, self.dt, stride, lift, settings.phases)
        speed = min(1.0, max(0.1, round(self._brisk * style.speed, 1)))
        speed = speed if settings.speed is None else settings.speed
        sideways = style.sideways * speed * (gait.freedom[1] > FREE) if settings.sideways is None else settings.sideways
        most = np.array([speed, sideways, settings.turn])
        if settings.command and (np.abs(settings.command) > most).any():
            raise InputError(f"is beyond the speed, sideways and turn of {most.tolist()}.", "env.kwargs.command")
        reach = [swing_of(self.model, robot.anatomy, joint, settings.action_range) for joint in robot.servos.joints]
        return Controller(robot.servos, gait, self.dt, self.sensors.widths, settings.history, most, np.array(reach))

    def training_copy(self) -> Self:
        training = self.settings.training_copy
        if not training:
            return self
        cheap = copy.copy(self)
        cheap.frame_skip = self._training_substeps(training)
        cheap.model = simplified(self.robot, self.dt / cheap.frame_skip)
        cheap.derived = "poses"
        every = self._steps(training.command_every)
        cheap.commands = Commands(self.commands.most, min(self.commands.every, every), REVERSALS)
        cheap.delay = Delay(max(training.action_delay, self.delay.steps), fewest=0)
        # Pushes come at another pace than commands, so that the two meet at every distance.
        between_pushes = min(self.pushes.every, max(1, 3 * every // 4))
        cheap.pushes = Pushes(self.robot.anatomy, self._training_push(training), between_pushes, varies=True)
        cheap._wear = None
        cheap._variation = training
        return cheap

    def _training_substeps(self, training: TrainingSettings) -> int:
        return max(1, round(self.dt / training.timestep)) if training.timestep else min(2, self.frame_skip)

    def _training_push(self, training: TrainingSettings) -> float:
        usual = round(self._brisk * self._style.push, 1)
        return max(usual if training.push is None else training.push, self.settings.push)

    def start(self, sim: Sim) -> None:
        memory = sim.memory
        servos = self.robot.servos
        if self._variation:
            self._vary(sim, self._variation)
        self.robot.stand(sim)
        sim.qvel[:, servos.dofs] = sim.uniform(-0.5, 0.5, len(servos.dofs))
        self.commands.start(sim)
        self.delay.start(sim, servos.home)
        self.pushes.start(sim)
        self._tracking.start(sim)
        if self._wear:
            self._wear.start(sim)
        memory.actions, memory.action_change, memory.loads = np.zeros((3, len(sim), len(servos.dofs)))
        memory.mean_error = np.zeros((len(sim), 3))

    def _vary(self, sim: Sim, spreads: TrainingSettings) -> None:
        model = self.model
        mass = 1 + spreads.mass * sim.uniform(-1, 1, model.nbody)
        friction = 1 + spreads.friction * sim.uniform(-1, 1)
        strength = 1 + spreads.strength * sim.uniform(-1, 1, model.nu)
        damping = 1 + spreads.damping * sim.uniform(-1, 1, model.nv)
        sim.scale_model(scaled_fields(model, mass, friction, strength, damping))

    def control(self, sim: Sim, actions: np.ndarray) -> None:
        memory = sim.memory
        actions = np.clip(actions, -1, 1, dtype=np.float64)
        memory.action_change = actions - memory.actions
        memory.actions = actions
        self.robot.servos.drive(sim, self.delay(sim, self.controller.targets(actions, memory.command, sim.ages)))
        self.pushes(sim)
        memory.loads = self.robot.servos.loads(sim)  # A torque is often greatest as its target jumps.

    def measure(self, sim: Sim) -> None:
        memory = sim.memory
        feet = self.robot.feet
        has_stepped = sim.ages.any()
        self.trunk.measure(sim)
        positions = feet.positions(sim)
        memory.foot_velocities = (positions - (memory.foot_positions if has_stepped else positions)) / self.dt
        memory.foot_positions = positions
        memory.foot_heights = feet.heights(sim)
        memory.loads = np.maximum(memory.loads, self.robot.servos.loads(sim))
        memory.error = np.column_stack([memory.velocity[:, :2], memory.spin[:, 2]]) - memory.command
        frame = np.concatenate([self.sensors(sim), memory.actions], 1)
        if has_stepped:
            memory.frames = np.concatenate([frame, memory.frames[:, : -frame.shape[1]]], 1)
            memory.mean_error += (memory.error - memory.mean_error) * 2 / self.controller.gait.steps
            self._tracking.add(sim, memory.error)
            if self._wear:
                self._wear.add(sim, memory.loads)
        else:
            memory.frames = np.tile(frame, self.controller.history)
        self.commands.update(sim)
        if self.settings.command:
            memory.command[:] = self.settings.command

    def terms(self, sim: Sim) -> dict[str, np.ndarray]:
        """The parts of the reward, by name. Speeds are shares of a brisk pace, so that any size is alike."""
        memory = sim.memory
        anatomy = self.robot.anatomy
        feet = self.robot.feet
        gait = self.controller.gait
        brisk = self._brisk
        joints = memory.actions.shape[1]
        lifted = (np.maximum(memory.foot_heights, 0) - gait.heights[sim.ages % gait.steps]) / gait.lift
        clearances = memory.foot_heights - NEAR_FLOOR * anatomy.size
        return {
            "alive": np.ones(len(sim)),
            "lag": np.sqrt(rewards.squares(memory.error[:, :2])) / brisk,
            "speed": rewards.near(memory.error[:, :2], 0.4 * brisk),
            "turn": rewards.near(memory.error[:, 2], 0.5),
            "mean_speed": rewards.exact(memory.mean_error[:, :2], 0.2 * brisk),
            "mean_turn": rewards.exact(memory.mean_error[:, 2], 0.25),
            "gait": rewards.near(lifted, 0.6 * math.sqrt(len(feet))),
            "bounce": np.square(memory.velocity[:, 2] / brisk),
            "wobble": rewards.squares(memory.spin[:, :2]),
            "tilt": rewards.squares(memory.up[:, :2]),
            "height": np.square(memory.sag / anatomy.height),
            "action": rewards.squares(memory.actions) / joints,
            "action_change": rewards.squares(memory.action_change) / joints,
            "slip": rewards.slip(memory.foot_velocities, clearances) / brisk,
            "strain": rewards.beyond(memory.loads, 0.7),
            "scrape": rewards.beyond(-feet.low_parts.heights(sim) / (0.02 * anatomy.height), -1),
            "crowding": rewards.crowding(memory.foot_positions, feet.home),
        }

    def reward(self, sim: Sim, actions: np.ndarray) -> np.ndarray:
        """It is never negative, or falling would pay."""
        return np.maximum(sum(self._weights.get(name, 1.0) * term for name, term in self.terms(sim).items()), 0)

    def ended(self, sim: Sim) -> np.ndarray:
        return self.trunk.fell(sim)

    def observe(self, sim: Sim) -> dict[str, np.ndarray]:
        memory = sim.memory
        observed = {"onboard": self.controller.inputs(memory.frames, memory.command, sim.ages)}
        if self.settings.privileged:
            true = [memory.velocity, memory.spin, memory.up[:, :2], memory.sag, memory.mean_error, memory.foot_heights]
            observed["privileged"] = np.column_stack(true)
        return observed

    def info(self, sim: Sim) -> dict[str, np.ndarray]:
        fell = {"fell": self.ended(sim) | self.blew_up(sim)}
        return fell | self._tracking.figures(sim) | (self._wear.figures(sim) if self._wear else {})

    def arrows(self, sim: Sim) -> list[tuple[np.ndarray, np.ndarray]]:
        """Above the robot, the command's velocity. A turn is an arrow across its nose."""
        anatomy = self.robot.anatomy
        forward, sideways, turn = sim.memory.command[0]
        nose = sim.xmat[0, anatomy.trunk].reshape(3, 3) @ self.trunk.standing_axes[0]
        heading = math.atan2(nose[1], nose[0])
        ahead, left = np.array([[math.cos(heading), math.sin(heading), 0], [-math.sin(heading), math.cos(heading), 0]])
        top = sim.geom_xpos[0, self.model.body_rootid[self.model.geom_bodyid] == anatomy.trunk, 2].max()
        tail = np.append(sim.xpos[0, anatomy.trunk, :2], top + 0.5 * anatomy.size)
        tip = tail + (forward * ahead + sideways * left) * 1.5 * anatomy.size / self._brisk
        front = tail + 0.8 * anatomy.size * ahead
        return [(tail, tip), (front, front + turn * left * anatomy.size)]

    def notes(self) -> list[str]:
        robot = self.robot
        anatomy = robot.anatomy
        servos = robot.servos
        gait = self.controller.gait
        speed, sideways, turn = self.controller.most_command
        facing = max(AXES, key=lambda name: AXES[name] @ self.trunk.standing_axes[0])
        lines = {
            "trunk": f"{name_of(self.model, 'body', anatomy.trunk)}, facing its {facing} axis. "
            f"The robot has {anatomy.mass:.3g} kg and legs of {anatomy.size:.2g} m.",
            "feet": ", ".join(robot.feet.names),
            "phases": _listed(gait.phases),
            "stride": f"gait_frequency {1 / (gait.steps * self.dt):.3g} a second, lift {gait.lift:g} m",
            "joints": ", ".join(servos.names),
            "home": f"{_listed(servos.home)} ({robot.pose_origin})",
            "stiffness": _listed(servos.stiffness),
            "damping": _listed(servos.damping),
            "torque limit": _listed(servos.limits[1]),
            "commands": f"speed {speed:g} m/s, sideways {sideways:g} m/s, turn {turn:g} rad/s",
            "control": f"{1 / self.dt:.3g} actions a second (frame_skip {self.frame_skip})",
        }
        if training := self.settings.training_copy:
            timestep = self.dt / self._training_substeps(training)
            lines["training"] = (
                f"timestep {timestep:.3g} s, push {self._training_push(training):g} m/s, only feet collide"
            )
        notice = obstacle_notice(self.model, anatomy, self._range(), np.arange(16) * math.pi / 8)
        return [f"{name:<13}{text}" for name, text in lines.items()] + notice


def _listed(values: np.ndarray) -> str:
    """One number stands for a list that has no other."""
    texts = [f"{value + 0:.3g}" for value in values.round(3)]
    return texts[0] if len(set(texts)) == 1 else ", ".join(texts)
