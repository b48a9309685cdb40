"""Whether a joystick policy's gait is fit for hardware: its figures in words, and a diagram of its footfalls."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from raywm import seeds, user_code
from raywm.policies.policy import Policy
from raywm.rollouts.pool import one_thread
from raywm.runs.evaluation import Subject

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DIAGRAM_SECONDS = (1, 4)


class Measure(NamedTuple):
    label: str
    unit: str
    most: float = math.inf  # A gait that is fit for hardware stays at or under this.

    def shown(self, value: float) -> str:
        if self.unit.startswith("%"):
            return f"{100 * value:.3g}{self.unit}"
        return f"{value:,.0f} {self.unit}" if value >= 1000 else f"{value:.3g} {self.unit}"


MEASURES = {
    "fell": Measure("Falls", "% of episodes", 0),
    "velocity_error": Measure("Error of velocity", "m/s", 0.15),
    "forward_error": Measure("Error of forward speed", "m/s"),
    "sideways_error": Measure("Error of sideways speed", "m/s"),
    "turn_error": Measure("Error of turn", "rad/s", 0.25),
    "foot_slip": Measure("Foot slip", "m/s", 0.15),
    "other_contact": Measure("Other parts on the floor", "% of the time", 0.001),
    "torque_limit": Measure("A motor at its torque limit", "% of the time", 0.02),
    "jerk": Measure("Jerk of the joints", "rad/s³"),
}


def is_joystick(policy: Policy) -> bool:
    return "onboard" in getattr(policy.observation_space, "spaces", ())


def has_gait(info: Mapping[str, float]) -> bool:
    return MEASURES.keys() <= info.keys()


def verdict(info: Mapping[str, float]) -> str:
    over = [
        f"{measure.label.lower()} (over {measure.shown(measure.most)})"
        for name, measure in MEASURES.items()
        if info[name] > measure.most
    ]
    return f"Not fit for hardware: {', '.join(over)}." if over else "The gait passes every check for hardware."


def footfalls(subject: Subject) -> "Figure":
    """When each foot is on the floor, in the first test episode. Call it within `figures.style`."""
    from matplotlib.figure import Figure

    from raywm.reports import figures

    start = seeds.episode(0, seeds.Purpose.TEST)
    down = []
    with subject.open_env() as env, user_code.inside(), one_thread():
        task = env.unwrapped
        names, period = task.robot.feet.names, task.dt  # type: ignore[attr-defined]
        policy, member = subject.prepare(env, start)

        def watch(_: object) -> bool:
            down.append(policy.last_info.get("feet_down", np.zeros(len(names), bool)))
            return len(down) * period > DIAGRAM_SECONDS[1]

        policy.play(env, start, member, watch)
    figure = Figure((5.2, 0.9 + 0.3 * len(names)))
    axes = figure.add_subplot()
    times = period * np.arange(len(down))
    for foot, touches in enumerate(np.transpose(down)):
        axes.fill_between(times, foot - 0.35, foot + 0.35, touches, step="mid", color=figures.COLOURS[0], lw=0)
    axes.set_yticks(range(len(names)), [figures.printable(name, 30) for name in names])
    axes.set_xlim(DIAGRAM_SECONDS[0] if times[-1] > 2 * DIAGRAM_SECONDS[0] else 0, max(times[-1], period))
    axes.invert_yaxis()
    axes.set_xlabel("seconds (a bar is a foot on the floor)")
    return figure
