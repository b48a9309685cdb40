"""The joystick task with one more term in its reward, against stamping."""

from raywm.robots import Joystick, rewards


class Quiet(Joystick):
    model = "examples/pony.xml"
    weights = Joystick.weights | {"stamp": -0.1}

    def terms(self, sim):
        return super().terms(sim) | {"stamp": rewards.squares(sim.memory.foot_velocities[:, :, 2])}
