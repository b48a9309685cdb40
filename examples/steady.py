"""A task made of the parts of `raywm.robots`: stay level under pushes."""

import raywm
from raywm.robots import Delay, Pushes, Robot, Sensors, Trunk, rewards


class Steady(raywm.MujocoTask):
    def __init__(self):
        self.robot = robot = Robot("examples/pony.xml")
        super().__init__(robot.model)
        self.action_space = robot.servos.space(0.5)
        self.trunk, self.sensors = Trunk(robot.anatomy), Sensors(robot.servos)
        self.delay, self.pushes = Delay(1), Pushes(robot.anatomy, speed=0.5, every=100)

    def start(self, sim):
        self.robot.stand(sim)
        self.delay.start(sim, self.robot.servos.home)
        self.pushes.start(sim)

    def control(self, sim, actions):
        self.robot.servos.drive(sim, self.delay(sim, actions))
        self.pushes(sim)

    def measure(self, sim):
        self.trunk.measure(sim)

    def observe(self, sim):
        return self.sensors(sim)

    def reward(self, sim, actions):
        return rewards.near(sim.memory.up[:, :2], 0.1)

    def ended(self, sim):
        return self.trunk.fell(sim)
