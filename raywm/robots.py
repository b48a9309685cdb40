"""The parts of `task: joystick`, for a legged task of your own."""

from raywm.worlds.robots import rewards
from raywm.worlds.robots.joystick import Joystick
from raywm.worlds.robots.parts import Commands, Delay, Pushes, Trunk
from raywm.worlds.robots.robot import Robot, Servos
from raywm.worlds.robots.sensors import Sensors

__all__ = ["Commands", "Delay", "Joystick", "Pushes", "Robot", "Sensors", "Servos", "Trunk", "rewards"]
