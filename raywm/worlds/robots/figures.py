"""Whether a gait is fit for hardware: what an episode on the user's own model shows."""

import numpy as np

from raywm.worlds.robots.robot import Robot
from raywm.worlds.robots.sim import Sim

AT_LIMIT = 0.98
TRACKING = ("velocity_error", "forward_error", "sideways_error", "turn_error")


class Tracking:
    """The errors of one-second means. A stride's own sway is no error, so single steps would overstate them."""

    def __init__(self, period: float) -> None:
        self._window = round(1 / period)

    def start(self, sim: Sim) -> None:
        sim.memory.open_error = np.zeros((len(sim), 3))
        sim.memory.closed_errors = np.zeros((len(sim), len(TRACKING)))

    def add(self, sim: Sim, errors: np.ndarray) -> None:
        memory = sim.memory
        memory.open_error += errors
        closed = np.flatnonzero(sim.ages % self._window == 0)
        if len(closed):
            memory.closed_errors[closed] += _sizes(memory.open_error[closed])
            memory.open_error[closed] = 0

    def figures(self, sim: Sim) -> dict[str, np.ndarray]:
        means = (sim.memory.closed_errors + _sizes(sim.memory.open_error)) / np.maximum(sim.ages, 1)[:, None]
        return dict(zip(TRACKING, means.T, strict=True))


def _sizes(errors: np.ndarray) -> np.ndarray:
    return np.column_stack([np.hypot(errors[:, 0], errors[:, 1]), np.abs(errors)])


class Wear:
    """Slip, other parts on the floor, time at the torque limit and jerk. It needs `derived = "current"`."""

    def __init__(self, robot: Robot, period: float) -> None:
        model = robot.model
        self._robot = robot
        self._period = period
        self._in_robot = model.body_rootid[model.geom_bodyid] == robot.anatomy.trunk
        self._foot_of = np.full(model.ngeom, -1)
        for foot, geoms in enumerate(robot.feet.geoms):
            self._foot_of[geoms] = foot

    def start(self, sim: Sim) -> None:
        memory = sim.memory
        memory.feet_down = np.zeros((len(sim), len(self._robot.feet)), bool)
        memory.recent_rates = np.zeros((len(sim), 2, len(self._robot.servos.joints)))
        for name in ("slip_sum", "footfalls", "scrapes", "saturations", "jerk_sum"):
            setattr(memory, name, np.zeros(len(sim)))

    def add(self, sim: Sim, loads: np.ndarray) -> None:
        memory = sim.memory
        for row, data in enumerate(sim.each_data()):
            contacts = data.contact
            own = self._in_robot[contacts.geom]
            outer = np.flatnonzero((own.sum(1) == 1) & (contacts.exclude == 0))
            geoms = contacts.geom[outer][own[outer]]
            feet = self._foot_of[geoms]
            # MuJoCo gives each body's velocity at the robot's centre of mass.
            motions = data.cvel[sim.model.geom_bodyid[geoms]]
            arms = contacts.pos[outer] - data.subtree_com[self._robot.anatomy.trunk]
            along_x = motions[:, 3] + motions[:, 1] * arms[:, 2] - motions[:, 2] * arms[:, 1]
            along_y = motions[:, 4] + motions[:, 2] * arms[:, 0] - motions[:, 0] * arms[:, 2]
            belongs = feet == np.arange(len(self._robot.feet))[:, None]  # [F, contacts]
            counts = belongs.sum(1)
            memory.slip_sum[row] += (belongs @ np.hypot(along_x, along_y) / np.maximum(counts, 1)).sum()
            memory.feet_down[row] = counts > 0
            memory.scrapes[row] += (feet < 0).any()
        memory.footfalls += memory.feet_down.sum(1)
        memory.saturations += (loads >= AT_LIMIT).any(1)
        rates = self._robot.servos.rates(sim)
        last, before = memory.recent_rates.swapaxes(0, 1)
        memory.jerk_sum += np.square((rates - 2 * last + before) / self._period**2).mean(1)
        memory.recent_rates = np.stack([rates, last], 1)

    def figures(self, sim: Sim) -> dict[str, np.ndarray]:
        memory = sim.memory
        steps = np.maximum(sim.ages, 1)
        return {
            "foot_slip": memory.slip_sum / np.maximum(memory.footfalls, 1),
            "other_contact": memory.scrapes / steps,
            "torque_limit": memory.saturations / steps,
            "jerk": np.sqrt(memory.jerk_sum / steps),
            "feet_down": memory.feet_down,
        }
