"""Bringing what earlier releases stored to today's form. No other module knows an older format.

Each function changes a stored tree in place, and leaves one that is already in today's form as it is.
"""

from raywm.stored import Tree
from raywm.upgrade import evolution, learners


def experiment(values: Tree) -> Tree:
    """The settings that a trial recorded. One that is newer than the trial gets the value that the trial ran with."""
    evolution.settings(values)
    learners.settings(values)
    return values


def algorithm_state(state: Tree, settings: Tree) -> Tree:
    """What `Algorithm.state` gave, under these settings in today's form."""
    evolution.state(state, settings)
    learners.state(state, settings)
    return state
