"""MPPVE's real steps, as transitions for the model and as windows of k steps for the critic."""

from raywm.algorithms.mppve.settings import MPPVEExperiment
from raywm.algorithms.off_policy.collector import Collector
from raywm.data.replay import Replay
from raywm.data.windows import Windows
from raywm.stored import Tree
from raywm.worlds.real.description import RealWorld


class WindowCollector(Collector):
    def __init__(self, world: RealWorld, settings: MPPVEExperiment, layout: Windows) -> None:
        super().__init__(world, settings, layout)
        self._layout = layout
        # A resume imagines the kept fits' rollouts again, from windows that may have left the replay since.
        spare = settings.kept_fits * settings.refit_every + layout.steps
        self.windows = Replay(settings.replay_size, layout.traced_width, spare)

    def _store(self) -> None:
        super()._store()
        self.windows.add(self._layout.cut(self._to_learn(self._layout.steps), traced=True))

    def state(self) -> Tree:
        return super().state() | {"windows": self.windows.state()}

    def load(self, state: Tree) -> None:
        super().load(state)
        self.windows.load(state["windows"])
