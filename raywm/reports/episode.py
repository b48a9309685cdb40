"""A test episode as a chart, for an environment that has no picture."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from raywm import seeds, user_code
from raywm.reports import figures
from raywm.reports.steps import Reporting, Transition
from raywm.rollouts.pool import one_thread
from raywm.runs.evaluation import Subject

MOST_STEPS = 1000
MOST_OBSERVATIONS = 6
MOST_ACTIONS = 4


def episode_chart(subject: Subject) -> Figure:
    """The first test episode, with a strip for each number that moves in it. Call it within `figures.style`."""
    start = seeds.episode(0, seeds.Purpose.TEST)
    steps: list[Transition] = []
    with subject.open_env() as env, user_code.inside(), one_thread():
        policy, task = subject.prepare(env, start)
        policy.play(Reporting(env, steps.append), start, task, lambda _: len(steps) == MOST_STEPS)
    observations = list(_strips("observation", [step.observation for step in steps]))
    moving = [(name, values) for name, values in observations if (values != values[0]).any()] or observations
    actions = list(_strips("action", [step.action for step in steps]))
    kinds = [moving[:MOST_OBSERVATIONS], actions[:MOST_ACTIONS], [("reward", np.array([s.reward for s in steps]))]]
    strips = [(*strip, colour) for kind, colour in zip(kinds, figures.COLOURS, strict=False) for strip in kind]

    figure = Figure((5.2, 0.6 + 0.7 * len(strips)))
    places = figure.subplots(len(strips), sharex=True)
    for axes, (name, values, colour) in zip(places, strips, strict=True):
        axes.stairs(values, baseline=None, color=colour, lw=1)
        axes.set_title(figures.printable(name, 60), loc="left", fontsize=8, pad=2)
    left_out = len(observations) + len(actions) + 1 - len(strips)
    places[-1].set_xlabel("step" + (f" ({left_out} more numbers are constant or not shown)" if left_out else ""))
    return figure


def _strips(name: str, values: list[Any]) -> Iterator[tuple[str, np.ndarray]]:
    """Each number of a space, by name, with its value at every step."""
    if isinstance(values[0], dict):
        for key in values[0]:
            yield from _strips(f"{name}.{key}", [each[key] for each in values])
    elif not isinstance(values[0], str):
        columns = np.array(values, float).reshape(len(values), -1).T
        for index, column in enumerate(columns):
            yield f"{name}[{index}]" if len(columns) > 1 else name, column
