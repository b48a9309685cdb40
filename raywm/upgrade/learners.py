"""SAC, TD3, CEM-RL and MPPVE."""

from raywm.stored import Tree


def settings(values: Tree) -> None:
    pass


def state(stored: Tree, settings: Tree) -> None:
    pass
